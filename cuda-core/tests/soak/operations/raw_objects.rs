//! Operations that give a buffer away as an address, and that wrap raw kernels and graphs.

use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, Graph};

use super::containers::install;
use crate::container::NewContainer;
use crate::failure::Outcome;
use crate::memory::REACHABLE;
use crate::program::Program;
use crate::random::MIB;

/// Gives a new buffer away, fills part of it with a raw call, and takes it back.
pub(super) fn give_buffer_away(program: &mut Program) -> Outcome {
    let len = program.rng.size(MIB);
    let mut bytes = program.rng.data().generate(len);
    let (filled, value) = (program.rng.size(len), program.rng.byte());
    program.note(format_args!("{len} bytes, of which {filled} become {value}"));
    let buffer = Buffer::from_slice(&program.stream(), &bytes)?;

    let stream = program.stream();
    let address = buffer.into_raw(&stream).map_err(cuda_core::Error::from)?;
    // SAFETY: the buffer has at least that many bytes, and comes back on this stream.
    let fill = |raw, ()| unsafe { sys::cuMemsetD8Async(address, value, filled, raw) };
    stream.with_raw((), fill)??;
    // SAFETY: the only work on the address is on this stream.
    let buffer = unsafe { Buffer::from_raw(&stream, address) }?;
    bytes[..filled].fill(value);
    install(program, NewContainer::from_buffer(buffer, bytes))
}

/// Launches a kernel through its raw handle, and drops the wrapper while the kernel runs.
pub(super) fn launch_raw_kernel(program: &mut Program) -> Outcome {
    let stream = program.stream();
    let kernels = program.world.kernels;
    let span = program.memory.choose_span(&mut program.rng, REACHABLE, kernels.max_bytes);
    let params = kernels.plain_params(&mut program.rng);
    program.note(format_args!("{span:?} with {params:?}"));
    kernels.launch_from_raw(&stream, &params, &mut program.memory.view_mut(span)?)?;
    params.apply(program.memory.model.get_mut(span), None);
    Ok(())
}

/// Adopts a graph through its raw handle, replays it, and drops it while it runs.
pub(super) fn adopt_graph(program: &mut Program) -> Outcome {
    let ([own_stream, _], other_stream) = (program.own_streams(), program.stream());
    let (device, kernels) = (program.world.device, program.world.kernels);
    let span = program.memory.choose_span(&mut program.rng, REACHABLE, kernels.max_bytes);
    let params = kernels.plain_params(&mut program.rng);
    let is_in_step = program.rng.one_in(2);
    program.note(format_args!("{span:?} with {params:?}, in a step: {is_in_step}"));

    let mut view = program.memory.view_mut(span)?;
    let mut original = Graph::new(device)?;
    original.add(kernels.task(&params, &mut view, None)?, &[])?;
    // SAFETY: the graph writes only the view, and its kernel stays loaded for the whole run.
    let graph = unsafe { Graph::adopt(device, original.as_raw(), &mut view, ()) }?;
    drop(original);
    if is_in_step {
        program.steps.run(&own_stream, |stream| graph.embed(stream))?;
    } else {
        graph.instantiate()?.launch(&other_stream)?;
    }
    params.apply(program.memory.model.get_mut(span), None);
    Ok(())
}
