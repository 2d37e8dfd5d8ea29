//! Operations on shared slices: making them, and using disjoint views of one on two streams.

use cuda_core::{Buffer, Error, SharedSlice, Stream};

use crate::container::Container;
use crate::failure::Outcome;
use crate::memory::Slot;
use crate::model::Span;
use crate::program::Program;

/// Turns a container into a shared slice, which all other operations then use like any container.
pub(super) fn share(program: &mut Program) -> Outcome {
    let position = program.rng.in_range(..program.memory.slots.len());
    let mut slot = program.memory.slots.remove(position);
    program.note(format_args!("{:?}", slot.id));
    slot.container = match slot.container {
        Container::Buffer(buffer) => {
            let signed = buffer.into_cast::<i8>().map_err(Error::from)?;
            Container::Shared(signed.into_shared().map_err(Error::from)?.cast()?)
        }
        Container::Plain(plain) => Container::Shared(plain.into_shared()),
        Container::Pinned(pinned) => Container::Shared(pinned.into_shared()),
        other => other,
    };
    program.memory.slots.insert(position, slot);
    Ok(())
}

/// Writes two parts of a shared slice on two streams, with no order between the parts.
pub(super) fn write_disjoint_parts(program: &mut Program) -> Outcome {
    let is_suitable = |slot: &Slot| {
        matches!(slot.container, Container::Shared(_))
            && slot.container.len() >= 2
            && !slot.is_pageable()
    };
    let Some(id) = program.memory.choose(&mut program.rng, is_suitable) else { return Ok(()) };
    let Container::Shared(plain) = program.memory.container(id) else {
        unreachable!("a shared slice was chosen")
    };
    let mut plain = plain.clone();
    let whole =
        program.memory.choose_span_in(&mut program.rng, id, program.world.kernels.max_bytes);
    let first = whole.first(whole.len / 2);
    let second = Span { id, start: whole.start + first.len, len: whole.len - first.len };

    // A plain read or write orders these parts after those of an earlier call, which may overlap.
    let stream = program.stream();
    let mut byte = Buffer::uninit(&stream, 1)?;
    byte.copy_from(&stream, &plain.slice(..1)?)?;
    if program.rng.one_in(2) {
        plain.slice_mut(..1)?.copy_from(&stream, &byte)?;
    }

    // SAFETY: the parts do not overlap, and all work on one part goes on one stream.
    let disjoint = unsafe { plain.assume_disjoint() };
    let streams = program.own_streams();
    for _ in 0..program.rng.in_range(1..5) {
        let index = program.rng.in_range(..2);
        let part = [first, second][index];
        if part.len > 0 {
            write_part(program, &streams[index], disjoint.slice(part.range())?, part)?;
        }
    }
    Ok(())
}

/// Writes `view`, which is `part` of its container, with an upload or a kernel, and maybe in a
/// step.
fn write_part(
    program: &mut Program,
    stream: &Stream,
    mut view: SharedSlice<u8>,
    part: Span,
) -> Outcome {
    let kernels = program.world.kernels;
    let params = kernels.plain_params(&mut program.rng);
    let upload = program.rng.one_in(2).then(|| program.rng.data().generate(part.len));
    let is_step = program.rng.one_in(3);
    program.note(format_args!("{part:?}: upload {}, step {is_step}, {params:?}", upload.is_some()));
    let mut queue = |stream: &Stream| match &upload {
        Some(bytes) => view.copy_from_slice(stream, bytes),
        None => kernels.launch(stream, &params, &mut view, None),
    };
    if is_step { program.steps.run(stream, queue) } else { queue(stream) }?;
    match &upload {
        Some(bytes) => program.memory.model.set(part, bytes),
        None => params.apply(program.memory.model.get_mut(part), None),
    }
    Ok(())
}
