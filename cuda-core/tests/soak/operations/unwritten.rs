//! Operations on memory whose values depend on captured work that has not been launched. Reading
//! such memory must give the right value or an error, and never a value that was not written.

use std::{panic, slice, thread};

use cuda_core::{Buffer, ErrorKind, Graph, Result, Stream};

use super::containers::install;
use super::steps::expect_intended_failure;
use crate::container::{Limits, NewContainer};
use crate::failure::{Outcome, allow_error, compare, expect_error};
use crate::program::Program;
use crate::random::MIB;
use crate::work::{Queue, Setting, Work};

/// Checks that `read` gave either the expected bytes or a capture error.
#[track_caller]
fn expect_bytes_or_error(what: &str, read: Result<Vec<u8>>, expected: &[u8]) -> Outcome {
    match allow_error(ErrorKind::Capture, read)? {
        Some(found) => compare(what, &found, expected),
        None => Ok(()),
    }
}

/// A step or capture makes a buffer, lets another thread read it, moves it out, and then fails.
pub(super) fn escape(program: &mut Program) -> Outcome {
    let len = program.rng.size(MIB);
    let bytes = program.rng.data().generate(len);
    let failing_work = program.chooser(Setting::Captured).failing_work();
    let is_step = program.rng.one_in(2);
    let [stream, side_stream] = program.own_streams();
    let shared_stream = &program.world.streams[0];
    program.note(format_args!("{len} bytes, in a step: {is_step}"));
    program.note_works(slice::from_ref(&failing_work));

    let mut escaped = None;
    let mut queue =
        Queue { world: program.world, memory: &mut program.memory, side_stream: &side_stream };
    let body = |stream: &Stream| {
        let buffer = Buffer::from_slice(stream, &bytes)?;
        let read = thread::scope(|scope| scope.spawn(|| buffer.to_vec(shared_stream)).join());
        escaped = Some((buffer, read.unwrap_or_else(|payload| panic::resume_unwind(payload))));
        queue.submit(stream, &failing_work)
    };
    expect_intended_failure(Limits::NONE, || {
        if is_step {
            program.steps.run(&stream, body)
        } else {
            Graph::capture(&stream, body).map(drop)
        }
    })?;
    let (mut buffer, early_read) =
        escaped.expect("the capture fails only after storing the buffer");
    expect_bytes_or_error("a buffer of an open capture", early_read, &bytes)?;
    expect_bytes_or_error("a buffer of a failed capture", buffer.to_vec(&side_stream), &bytes)?;

    // Once the buffer has been overwritten, it is an ordinary buffer.
    let mut bytes = program.rng.data().generate(len);
    if program.rng.one_in(2) {
        buffer.copy_from_slice(&stream, &bytes)?;
    } else {
        bytes = vec![bytes[0]; len];
        buffer.fill(&stream, bytes[0])?;
    }
    install(program, NewContainer::from_buffer(buffer, bytes))
}

/// Grows a container in a capture. The growth takes effect with the graph's first replay, and is
/// undone if the graph is dropped without one.
pub(super) fn grow_in_graph(program: &mut Program) -> Outcome {
    let Some(work) = program.chooser(Setting::Captured).growth() else { return Ok(()) };
    let Work::Grow { added, .. } = work else { unreachable!("growth was chosen") };
    let [stream, side_stream] = program.own_streams();
    program.note_works(slice::from_ref(&work));
    let limits = program.memory.slot(added.id).limits;
    let mut queue =
        Queue { world: program.world, memory: &mut program.memory, side_stream: &side_stream };
    let captured = Graph::capture(&stream, |stream| queue.submit(stream, &work));
    let Some((graph, ())) = limits.allow_out_of_memory(captured)? else { return Ok(()) };

    let read = program.memory.slot(added.id).container.to_vec(&side_stream);
    expect_error(ErrorKind::Capture, "reading growth that has not been replayed", read)?;
    let executable = graph.instantiate()?;
    if program.rng.one_in(2) {
        program.note("the graph is replayed");
        executable.launch(&side_stream)?;
        work.apply(&mut program.memory.model);
    }
    drop((graph, executable));
    program.memory.check_lengths()?;
    program.memory.check(&stream, program.memory.model.whole(added.id))
}

/// A capture drops a temporary and then allocates its input, which may get the temporary's memory.
/// Writing the input before the replay must either fail or be seen by the replay.
pub(super) fn input_from_arena(program: &mut Program) -> Outcome {
    let len = program.rng.size(MIB);
    let bytes = program.rng.data().generate(len);
    let has_temporary = !program.rng.one_in(3);
    let [stream, side_stream] = program.own_streams();
    program.note(format_args!("{len} bytes, after a temporary: {has_temporary}"));
    let mut output = Buffer::<u8>::zeros(&stream, len)?;
    let (graph, mut input) = Graph::capture(&stream, |stream| {
        if has_temporary {
            output.copy_from(stream, &Buffer::zeros(stream, len)?)?;
        }
        let input = Buffer::uninit(stream, len)?;
        output.copy_from(stream, &input)?;
        Ok(input)
    })?;
    if allow_error(ErrorKind::Capture, input.copy_from_slice(&side_stream, &bytes))?.is_none() {
        return Ok(());
    }
    graph.instantiate()?.launch(&stream)?;
    compare("the copy of an input", &output.to_vec(&side_stream)?, &bytes)
}
