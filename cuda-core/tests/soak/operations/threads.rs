//! Operations on memory that several threads use.

use std::sync::PoisonError;
use std::{mem, panic, thread};

use cuda_core::Result;

use crate::failure::{Outcome, compare};
use crate::memory::{ANY, REACHABLE};
use crate::program::Program;
use crate::random::MAX_SIZE;
use crate::work::{Chooser, Kind, Queue, Setting};

/// Queues random work that writes to one of the buffers that all threads share.
pub(super) fn write_shared(program: &mut Program) -> Outcome {
    let world = program.world;
    let stream = program.stream();
    let index = program.rng.in_range(..world.buffers.len());
    program.note(format_args!("in the next line, #0 is shared buffer {index}"));
    let memory = &mut *world.buffers[index].write().unwrap_or_else(PoisonError::into_inner);
    let rng = &mut program.rng;
    let kind = rng.pick(&[Kind::Fill, Kind::Upload, Kind::Copy, Kind::Launch]);
    let work =
        Chooser { rng, memory, kernels: world.kernels, setting: Setting::Eager }.of_kind(kind);
    program.note(format_args!("{work:?}"));
    Queue { world, memory, side_stream: &stream }.submit(&stream, &work)?;
    work.apply(&mut memory.model);
    Ok(())
}

/// Queues a copy from a shared buffer, which other threads may overwrite as soon as it is queued.
pub(super) fn read_shared(program: &mut Program) -> Outcome {
    let world = program.world;
    let stream = program.stream();
    let index = program.rng.in_range(..world.buffers.len());
    let shared = world.buffers[index].read().unwrap_or_else(PoisonError::into_inner);
    let whole = shared.model.whole(shared.slots[0].id);
    let to = program.memory.choose_span(&mut program.rng, ANY, whole.len);
    let from = shared.place(&mut program.rng, whole.id, to.len);
    program.note(format_args!("{:?} of shared buffer {index} into {to:?}", from.range()));
    program.memory.view_mut(to)?.copy_from(&stream, &*shared.view(from)?)?;
    program.memory.model.set(to, shared.model.get(from));
    Ok(())
}

/// Runs `first` on a new thread and `second` on this thread, at the same time.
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

/// Launches a kernel on each half of a span, from two threads at once.
pub(super) fn write_halves(program: &mut Program) -> Outcome {
    let kernels = program.world.kernels;
    let span = program.memory.choose_span(&mut program.rng, REACHABLE, kernels.max_bytes);
    let first = program.stream();
    let second = program.stream();
    let params = kernels.plain_params(&mut program.rng);
    program.note(format_args!("{span:?}, {params:?}"));
    let mut view = program.memory.view_mut(span)?;
    let (mut left, mut right) = view.split_at_mut(span.len / 2)?;
    on_two_threads(
        || kernels.launch(&first, &params, &mut left, None),
        || kernels.launch(&second, &params, &mut right, None),
    )?;
    // Forgetting a view leaks nothing, so every program may do it.
    #[allow(clippy::forget_non_drop, reason = "this must still work if views get a destructor")]
    mem::forget((left, right));
    params.apply(program.memory.model.get_mut(span), None);
    Ok(())
}

/// Downloads one span on two threads at once.
pub(super) fn read_twice(program: &mut Program) -> Outcome {
    let span = program.memory.choose_span(&mut program.rng, ANY, MAX_SIZE);
    let first = program.stream();
    let second = program.stream();
    program.note(format_args!("{span:?}"));
    let view = program.memory.view(span)?;
    let copies = on_two_threads(|| view.to_vec(&first), || view.to_vec(&second))?;
    for copy in &copies {
        compare(span, copy, program.memory.model.get(span))?;
    }
    Ok(())
}
