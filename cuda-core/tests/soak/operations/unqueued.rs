//! Memory whose values depend on captured work that has not been queued. Reading it must give the
//! right value or an error, and never a value that was not written.

use std::{panic, slice, thread};

use cuda_core::{Buffer, ErrorKind, Graph, Result, Stream};

use super::containers::install;
use super::steps::expect_mishap;
use crate::container::{Filled, Limits};
use crate::dice::MIB;
use crate::failure::{Outcome, allow_error, compare, expect_error};
use crate::program::Program;
use crate::work::{Queue, Setting, Work};

#[track_caller]
fn right_or_refused(what: &str, read: Result<Vec<u8>>, expected: &[u8]) -> Outcome {
    match allow_error(ErrorKind::Capture, read)? {
        Some(found) => compare(what, &found, expected),
        None => Ok(()),
    }
}

/// A step or capture makes a buffer, lets another thread read it, stores it outside, and fails.
pub(super) fn escape(program: &mut Program) -> Outcome {
    let len = program.dice.size(MIB);
    let bytes = program.dice.noise().bytes(len);
    let mishap = program.chooser(Setting::Captured).mishap();
    let is_step = program.dice.one_in(2);
    let [stream, side] = program.own_streams();
    let shared_stream = &program.world.streams[0];
    program.note(format_args!("{len} bytes, in a step: {is_step}"));
    program.note_works(slice::from_ref(&mishap));

    let mut escaped = None;
    let mut queue = Queue { world: program.world, memory: &mut program.memory, side: &side };
    let body = |stream: &Stream| {
        let buffer = Buffer::from_slice(stream, &bytes)?;
        let read = thread::scope(|scope| scope.spawn(|| buffer.to_vec(shared_stream)).join());
        escaped = Some((buffer, read.unwrap_or_else(|payload| panic::resume_unwind(payload))));
        queue.one(stream, &mishap)
    };
    expect_mishap(Limits::NONE, || {
        if is_step {
            program.steps.run(&stream, body)
        } else {
            Graph::capture(&stream, body).map(drop)
        }
    })?;
    let (mut buffer, early_read) = escaped.expect("the mishap comes after the buffer is stored");
    right_or_refused("a buffer of an open capture", early_read, &bytes)?;
    right_or_refused("a buffer of a failed capture", buffer.to_vec(&side), &bytes)?;

    // Once it has been overwritten, it is an ordinary buffer.
    let mut bytes = program.dice.noise().bytes(len);
    if program.dice.one_in(2) {
        buffer.copy_from_slice(&stream, &bytes)?;
    } else {
        bytes = vec![bytes[0]; len];
        buffer.fill(&stream, bytes[0])?;
    }
    install(program, Filled::from_buffer(buffer, bytes))
}

/// Growth in a graph takes effect with its first replay, and is undone if there is none.
pub(super) fn grow_in_graph(program: &mut Program) -> Outcome {
    let Some(work) = program.chooser(Setting::Captured).growth() else { return Ok(()) };
    let Work::Grow { added, .. } = work else { unreachable!("growth was chosen") };
    let [stream, side] = program.own_streams();
    program.note_works(slice::from_ref(&work));
    let limits = program.memory.slot(added.id).limits;
    let mut queue = Queue { world: program.world, memory: &mut program.memory, side: &side };
    let captured = Graph::capture(&stream, |stream| queue.one(stream, &work));
    let Some((graph, ())) = limits.allow(captured)? else { return Ok(()) };

    let read = program.memory.slot(added.id).container.to_vec(&side);
    expect_error(ErrorKind::Capture, "reading growth that has not been replayed", read)?;
    let executable = graph.instantiate()?;
    if program.dice.one_in(2) {
        program.note("the graph is replayed");
        executable.launch(&side)?;
        work.apply(&mut program.memory.model);
    }
    drop((graph, executable));
    program.memory.check_lengths()?;
    program.memory.check(&stream, program.memory.model.whole(added.id))
}

/// A capture drops a temporary and then allocates its input, which may get the same bytes.
pub(super) fn input_from_arena(program: &mut Program) -> Outcome {
    let len = program.dice.size(MIB);
    let bytes = program.dice.noise().bytes(len);
    let has_temporary = !program.dice.one_in(3);
    let [stream, side] = program.own_streams();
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
    if allow_error(ErrorKind::Capture, input.copy_from_slice(&side, &bytes))?.is_none() {
        return Ok(());
    }
    graph.instantiate()?.launch(&stream)?;
    compare("the copy of an input", &output.to_vec(&side)?, &bytes)
}
