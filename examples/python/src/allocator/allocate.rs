//! Allocating for a stream or for a capture.

use std::alloc::Layout;

use cuda_core::{Device, Pending, PointerInfo, Result, Stream};

use super::deferred::{OwnedBlock, layout_for};
use super::devices::Served;
use super::reclaim::serve;
use super::state::{Allocation, Home, Source, check_process, state};
use super::streams::{Handle, Promise, StreamId, capture_of};

/// Allocates `size` bytes that are ready for use on a stream, and returns their address. That is 0
/// if `size` is.
///
/// # Safety
///
/// `handle` must be a live stream, and `promise` must hold for it.
pub(crate) unsafe fn allocate(
    ordinal: usize,
    handle: Handle,
    promise: Promise,
    size: usize,
) -> Result<u64> {
    check_process()?;
    if size == 0 {
        return Ok(0);
    }
    let layout = layout_for(size)?;
    let served = serve(ordinal)?;
    let device = &served.device;
    let (address, source) = match capture_of(device, handle)? {
        None => allocate_on_stream(device, handle, promise, layout)?,
        Some(capture) => allocate_in_capture(served, handle, capture, layout.pad_to_align())?,
    };
    state().live.insert(address, Allocation { source, device, handle, users: Vec::new() });
    Ok(address)
}

fn allocate_on_stream(
    device: &Device,
    handle: Handle,
    promise: Promise,
    layout: Layout,
) -> Result<(u64, Source)> {
    let mut state = state();
    let allocated = state.graphs.now();
    let (stream, id) = if promise == Promise::Kept {
        // Another library may wrap this stream. The id costs a driver call, and is seldom needed.
        let id = state.deferred.awaits_a_stream().then(|| StreamId::of(device, handle));
        (state.streams.kept(device, handle)?, id.transpose()?)
    } else {
        let id = StreamId::of(device, handle)?;
        (state.streams.borrowed(device, handle, id)?, Some(id))
    };
    let mut completed = Vec::new();
    for mut block in id.map(|id| state.deferred.take_for(id)).unwrap_or_default() {
        match stream.add_work_to(&mut block.block.pending) {
            Ok(()) => completed.push(block),
            Err(_) => state.deferred.push(block, None),
        }
    }
    drop(state);
    for block in completed {
        // SAFETY: the block lacked only the work of this stream, which has been added.
        unsafe { block.free() };
    }

    let block = allocate_ready(&stream, layout, |pending| stream.wait_for(pending))?;
    let home = match id {
        Some(id) if promise == Promise::Nothing => Home::Unknown(id),
        _ => Home::Live(stream),
    };
    Ok((block.block.address, Source::Resource { block, home, allocated }))
}

fn allocate_in_capture(
    served: &Served,
    handle: Handle,
    capture: u64,
    layout: Layout,
) -> Result<(u64, Source)> {
    let (pool, allocated, reused) = {
        let graphs = &mut state().graphs;
        let pool = graphs.pool_for(&served.device, capture)?;
        (pool, graphs.now(), graphs.pool(pool).reuse(handle, layout.size() as u64))
    };
    let part = match reused {
        Some(part) => part,
        None => {
            // The graph may be replayed on any stream, so the host waits for the previous owner.
            let block = allocate_ready(served.own_stream()?, layout, Pending::wait)?;
            let address = block.block.address;
            let info = PointerInfo::of(address).ok().flatten();
            let is_first = info.is_none_or(|info| info.range().start == address);
            state().graphs.pool(pool).grow(handle, block, is_first)
        }
    };
    Ok((part.range.start, Source::Graph { pool, part, allocated }))
}

/// Allocates a block, and passes the work of its previous owner to `wait`.
fn allocate_ready(
    stream: &Stream,
    layout: Layout,
    wait: impl FnOnce(&Pending) -> Result<()>,
) -> Result<OwnedBlock> {
    let block = OwnedBlock::allocate(stream, layout)?;
    if let Err(error) = wait(&block.block.pending) {
        // SAFETY: we have queued no work on the block.
        unsafe { block.free() };
        return Err(error);
    }
    Ok(block)
}
