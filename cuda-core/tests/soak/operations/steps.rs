//! Steps, and steps and captures that fail half way.

use std::panic::{self, AssertUnwindSafe};

use cuda_core::{Buffer, Graph, Result, Stream};

use super::containers::install;
use crate::container::{Container, Filled, Limits};
use crate::dice::MIB;
use crate::failure::{Failure, Outcome, compare};
use crate::memory::REACHABLE;
use crate::program::Program;
use crate::work::{INTENDED, IntendedPanic, Queue, Setting, Work};

/// Chooses a step's work, which may grow a container. Also returns the limits of that container.
fn choose_step(program: &mut Program, grows: bool) -> (Vec<Work>, Limits) {
    let index = program.dice.within(..program.step_shapes.len());
    if program.dice.one_in(10) {
        program.step_shapes[index] = program.chooser(Setting::Captured).shape();
    }
    let shape = program.step_shapes[index].clone();
    let mut works = program.chooser(Setting::Captured).all_of(&shape);
    let Some(growth) = grows.then(|| program.chooser(Setting::Captured).growth()).flatten() else {
        return (works, Limits::NONE);
    };
    let slot = program.memory.slot(growth.containers()[0]);
    // A buffer cannot move once the capture has work on it, so it grows first.
    let position = match slot.container {
        Container::Buffer(_) => 0,
        _ => program.dice.within(..=works.len()),
    };
    works.insert(position, growth);
    (works, slot.limits)
}

pub(super) fn step(program: &mut Program) -> Outcome {
    let grows = program.dice.one_in(6);
    let (works, limits) = choose_step(program, grows);
    let has_result = program.dice.one_in(5);
    let source = has_result.then(|| program.memory.choose_span(&mut program.dice, REACHABLE, MIB));
    let [stream, side] = program.own_streams();
    program.note_works(&works);
    program.note(format_args!("with the result {source:?}"));

    // Real steps often repeat exactly, and the driver skips a change that changes nothing.
    let repeats = if !grows && program.dice.one_in(4) { program.dice.within(1..=2) } else { 0 };
    for _ in 0..repeats {
        program.note("the step runs once more");
        let mut queue = Queue { world: program.world, memory: &mut program.memory, side: &side };
        program.steps.run(&stream, |stream| queue.all(stream, &works))?;
        works.iter().for_each(|work| work.apply(&mut program.memory.model));
    }

    let mut queue = Queue { world: program.world, memory: &mut program.memory, side: &side };
    let outcome = program.steps.run(&stream, |stream| {
        queue.all(stream, &works)?;
        let Some(source) = source else { return Ok(None) };
        let mut result = Buffer::uninit(stream, source.len)?;
        result.copy_from(stream, &*queue.memory.view(source)?)?;
        Ok(Some(result))
    });
    let Some(result) = limits.allow(outcome)? else {
        program.note("the step ran out of memory");
        return Ok(());
    };
    works.iter().for_each(|work| work.apply(&mut program.memory.model));

    let Some((result, source)) = result.zip(source) else { return Ok(()) };
    let expected = program.memory.model.get(source).to_vec();
    if program.dice.one_in(2) {
        return compare("a step's result", &result.to_vec(&program.stream())?, &expected);
    }
    // It becomes one of the program's containers, and must keep its values through later steps.
    program.notice_moves();
    install(program, Filled::from_buffer(result, expected))
}

/// None of the work may run, and any growth must be undone. So the model stays as it is.
pub(super) fn fail(program: &mut Program) -> Outcome {
    let grows = !program.dice.one_in(3);
    let (mut works, limits) = choose_step(program, grows);
    let position = program.dice.within(1..=works.len());
    works.insert(position, program.chooser(Setting::Captured).mishap());
    let [stream, side] = program.own_streams();
    let way = program.dice.pick(&["step", "step", "capture", "capture in the shared arena"]);
    program.note(way);
    program.note_works(&works);

    let mut queue = Queue { world: program.world, memory: &mut program.memory, side: &side };
    let body = |stream: &Stream| queue.all(stream, &works);
    expect_mishap(limits, || match way {
        "step" => program.steps.run(&stream, body),
        "capture" => Graph::capture(&stream, body).map(drop),
        _ => Graph::capture_in(&stream, &program.shared_arena, body).map(drop),
    })
}

/// Checks that `call` ends with the error or the panic of a [`Work::Fail`].
pub(super) fn expect_mishap(limits: Limits, call: impl FnOnce() -> Result<()>) -> Outcome {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => Err(Failure::new("a step or capture that must fail has succeeded")),
        Ok(Err(error)) if error.to_string().contains(INTENDED) => Ok(()),
        Ok(error) => limits.allow(error).map(drop),
        Err(payload) if payload.is::<IntendedPanic>() => Ok(()),
        Err(payload) => panic::resume_unwind(payload),
    }
}
