//! Operations that run a step, or that make a step or a capture fail halfway.

use std::panic::{self, AssertUnwindSafe};

use cuda_core::{Buffer, Graph, Result, Stream};

use super::containers::install;
use crate::container::{Container, Limits, NewContainer};
use crate::failure::{Failure, Outcome, compare};
use crate::memory::REACHABLE;
use crate::program::Program;
use crate::random::MIB;
use crate::work::{INTENDED, IntendedPanic, Kind, Queue, Setting, Work};

/// Chooses a step's work, which may grow a container. Also returns the limits of that container.
fn choose_step(program: &mut Program, grows: bool) -> (Vec<Work>, Limits) {
    let index = program.rng.in_range(..program.step_templates.len());
    if program.rng.one_in(10) {
        program.step_templates[index] = program.chooser(Setting::Captured).template();
    }
    let template = program.step_templates[index].clone();
    let mut works = program.chooser(Setting::Captured).of_kinds(&template);
    let growth = if grows { program.chooser(Setting::Captured).growth() } else { None };
    let Some(growth) = growth else {
        return (works, Limits::NONE);
    };
    let slot = program.memory.slot(growth.containers()[0]);
    // A buffer cannot move once the capture has work on it, so it grows first.
    let position = match slot.container {
        Container::Buffer(_) => 0,
        _ => program.rng.in_range(..=works.len()),
    };
    works.insert(position, growth);
    (works, slot.limits)
}

pub(super) fn step(program: &mut Program) -> Outcome {
    let grows = program.rng.one_in(6);
    let (works, limits) = choose_step(program, grows);
    let has_result = program.rng.one_in(5);
    let source = has_result.then(|| program.memory.choose_span(&mut program.rng, REACHABLE, MIB));
    let [stream, side_stream] = program.own_streams();
    program.note_works(&works);
    program.note(format_args!("with the result {source:?}"));

    // Real steps often repeat exactly, and the driver skips an update that changes nothing.
    let repeats = if !grows && program.rng.one_in(4) { program.rng.in_range(1..=2) } else { 0 };
    for _ in 0..repeats {
        program.note("the step runs once more");
        let mut queue =
            Queue { world: program.world, memory: &mut program.memory, side_stream: &side_stream };
        program.steps.run(&stream, |stream| queue.submit_all(stream, &works))?;
        Work::apply_all(&works, &mut program.memory.model);
    }

    let mut queue =
        Queue { world: program.world, memory: &mut program.memory, side_stream: &side_stream };
    let outcome = program.steps.run(&stream, |stream| {
        queue.submit_all(stream, &works)?;
        let Some(source) = source else { return Ok(None) };
        let mut result = Buffer::uninit(stream, source.len)?;
        result.copy_from(stream, &*queue.memory.view(source)?)?;
        Ok(Some(result))
    });
    let Some(result) = limits.allow_out_of_memory(outcome)? else {
        program.note("the step ran out of memory");
        return Ok(());
    };
    Work::apply_all(&works, &mut program.memory.model);

    let Some((result, source)) = result.zip(source) else { return Ok(()) };
    let expected = program.memory.model.get(source).to_vec();
    if program.rng.one_in(2) {
        return compare("a step's result", &result.to_vec(&program.stream())?, &expected);
    }
    // The result becomes a container of the program's, and must keep its values through later
    // steps.
    program.notice_moves();
    install(program, NewContainer::from_buffer(result, expected))
}

/// Runs one long step many times, with new arguments for most of its launches. That is often enough
/// for the library to start changing them on the device.
pub(super) fn long_loop(program: &mut Program) -> Outcome {
    use Kind::*;
    let mut template = vec![Launch; program.rng.in_range(56..=64)];
    for _ in 0..program.rng.in_range(..=8) {
        let others = [
            LaunchWithOptions,
            ForeignLaunch,
            ThroughTemporary,
            Fill,
            Copy,
            Upload,
            Batch,
            Callback,
            Fork,
        ];
        let position = program.rng.in_range(..template.len());
        template.insert(position, program.rng.pick(&others));
    }
    let mut works = program.chooser(Setting::Captured).of_kinds(&template);
    for _ in 0..program.rng.in_range(14..=18) {
        for work in &mut works {
            match work {
                _ if program.rng.one_in(8) => {}
                Work::Launch { params, .. }
                | Work::ForeignLaunch { params, .. }
                | Work::ThroughTemporary { params, .. } => {
                    params.vary(&mut program.rng);
                }
                Work::Batch { .. } => *work = program.chooser(Setting::Captured).of_kind(Batch),
                _ => {}
            }
        }
        let [stream, side_stream] = program.own_streams();
        program.note_works(&works);
        let mut queue =
            Queue { world: program.world, memory: &mut program.memory, side_stream: &side_stream };
        program.steps.run(&stream, |stream| queue.submit_all(stream, &works))?;
        Work::apply_all(&works, &mut program.memory.model);
        // Later rounds could overwrite a wrong value.
        if program.rng.one_in(4) {
            for slot in &program.memory.slots {
                program.memory.check(&stream, program.memory.model.whole(slot.id))?;
            }
        }
        // The library loads its own kernels only while the device is idle.
        if program.may_synchronize && program.rng.one_in(3) {
            stream.synchronize()?;
        }
    }
    Ok(())
}

/// Makes a step or a capture fail. None of its work may run and any growth must be undone, so the
/// model does not change.
pub(super) fn fail(program: &mut Program) -> Outcome {
    let grows = !program.rng.one_in(3);
    let (mut works, limits) = choose_step(program, grows);
    let position = program.rng.in_range(1..=works.len());
    works.insert(position, program.chooser(Setting::Captured).failing_work());
    let [stream, side_stream] = program.own_streams();
    let way = program.rng.pick(&["step", "step", "capture", "capture in the shared arena"]);
    program.note(way);
    program.note_works(&works);

    let mut queue =
        Queue { world: program.world, memory: &mut program.memory, side_stream: &side_stream };
    let body = |stream: &Stream| queue.submit_all(stream, &works);
    expect_intended_failure(limits, || match way {
        "step" => program.steps.run(&stream, body),
        "capture" => Graph::capture(&stream, body).map(drop),
        _ => Graph::capture_in(&stream, &program.shared_arena, body).map(drop),
    })
}

/// Checks that `call` ends with the error or the panic of a [`Work::Fail`].
pub(super) fn expect_intended_failure(
    limits: Limits,
    call: impl FnOnce() -> Result<()>,
) -> Outcome {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => Err(Failure::new("a step or capture that must fail has succeeded")),
        Ok(Err(error)) if error.to_string().contains(INTENDED) => Ok(()),
        Ok(error) => limits.allow_out_of_memory(error).map(drop),
        Err(payload) if payload.is::<IntendedPanic>() => Ok(()),
        Err(payload) => panic::resume_unwind(payload),
    }
}
