//! Memory that several threads use.

use std::sync::PoisonError;
use std::{mem, panic, thread};

use cuda_core::Result;

use crate::dice::MAX_SIZE;
use crate::failure::{Outcome, compare};
use crate::memory::{ANY, REACHABLE};
use crate::program::Program;
use crate::work::{Chooser, Kind, Queue, Setting};

pub(super) fn write_shared(program: &mut Program) -> Outcome {
    let (world, stream) = (program.world, program.stream());
    let index = program.dice.within(..world.buffers.len());
    program.note(format_args!("in the next line, #0 is shared buffer {index}"));
    let memory = &mut *world.buffers[index].write().unwrap_or_else(PoisonError::into_inner);
    let dice = &mut program.dice;
    let kind = dice.pick(&[Kind::Fill, Kind::Upload, Kind::Copy, Kind::Launch]);
    let work =
        Chooser { dice, memory, kernels: world.kernels, setting: Setting::Eager }.of_kind(kind);
    program.note(format_args!("{work:?}"));
    Queue { world, memory, side: &stream }.one(&stream, &work)?;
    work.apply(&mut memory.model);
    Ok(())
}

/// Queues a copy from a shared buffer, which other threads may overwrite as soon as it is queued.
pub(super) fn read_shared(program: &mut Program) -> Outcome {
    let (world, stream) = (program.world, program.stream());
    let index = program.dice.within(..world.buffers.len());
    let shared = world.buffers[index].read().unwrap_or_else(PoisonError::into_inner);
    let whole = shared.model.whole(shared.slots[0].id);
    let to = program.memory.choose_span(&mut program.dice, ANY, whole.len);
    let from = shared.place(&mut program.dice, whole.id, to.len);
    program.note(format_args!("{:?} of shared buffer {index} into {to:?}", from.range()));
    program.memory.view_mut(to)?.copy_from(&stream, &*shared.view(from)?)?;
    program.memory.model.set(to, shared.model.get(from));
    Ok(())
}

fn on_two_threads<T: Send>(
    first: impl FnOnce() -> Result<T> + Send,
    second: impl FnOnce() -> Result<T>,
) -> Result<[T; 2]> {
    thread::scope(|scope| {
        let other = scope.spawn(first);
        let second = second();
        Ok([other.join().unwrap_or_else(|payload| panic::resume_unwind(payload))?, second?])
    })
}

pub(super) fn write_halves(program: &mut Program) -> Outcome {
    let kernels = program.world.kernels;
    let span = program.memory.choose_span(&mut program.dice, REACHABLE, kernels.max_bytes);
    let (first, second) = (program.stream(), program.stream());
    let call = kernels.plain_call(&mut program.dice);
    program.note(format_args!("{span:?}, {call:?}"));
    let mut view = program.memory.view_mut(span)?;
    let (mut left, mut right) = view.split_at_mut(span.len / 2)?;
    on_two_threads(
        || kernels.launch(&first, &call, &mut left, None),
        || kernels.launch(&second, &call, &mut right, None),
    )?;
    // Forgetting a view leaks nothing, so every program may do it.
    #[allow(clippy::forget_non_drop, reason = "it must stay right if a view gets a destructor")]
    mem::forget((left, right));
    call.apply(program.memory.model.get_mut(span), None);
    Ok(())
}

pub(super) fn read_twice(program: &mut Program) -> Outcome {
    let span = program.memory.choose_span(&mut program.dice, ANY, MAX_SIZE);
    let (first, second) = (program.stream(), program.stream());
    program.note(format_args!("{span:?}"));
    let view = program.memory.view(span)?;
    let copies = on_two_threads(|| view.to_vec(&first), || view.to_vec(&second))?;
    copies.iter().try_for_each(|copy| compare(span, copy, program.memory.model.get(span)))
}
