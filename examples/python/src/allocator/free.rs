//! Freeing an allocation after the work of all its streams.

use cuda_core::{Device, Pending, Result};

use super::devices::{self, Served};
use super::graphs::Input;
use super::reclaim::serve;
use super::state::{Allocation, Home, Source, check_process, state};
use super::streams::{self, Handle, StreamId, Streams, check_not_captured};

/// Notes that another stream uses the allocation at `address`. Any other address is ignored.
///
/// # Safety
///
/// `handle` must stay a live stream until the allocation has been freed.
pub(crate) unsafe fn record_stream(address: u64, handle: Handle) {
    if check_process().is_ok()
        && let Some(allocation) = state().live.get_mut(&address)
        // The same default handle can mean the stream of another device.
        && (handle != allocation.handle || streams::is_default(handle))
        && !allocation.users.contains(&handle)
    {
        allocation.users.push(handle);
    }
}

/// Frees the allocation at `address` after the work that its streams have now. Does not wait for
/// that work. Any other address is ignored.
///
/// # Safety
///
/// All other work on the allocation must be ordered before that work, except for the replays of
/// graphs whose pools have not been released.
pub(crate) unsafe fn free(address: u64) {
    // SAFETY: the caller's promise is the same.
    unsafe { free_after(address, None) }
}

/// As [`free`], with `handle` in place of the stream that the memory was allocated on.
///
/// # Safety
///
/// That of [`free`], and `handle` must be a live stream.
pub(crate) unsafe fn free_on(address: u64, handle: Handle) {
    // SAFETY: the caller's promise is the same.
    unsafe { free_after(address, Some(handle)) }
}

/// # Safety
///
/// That of [`free_on`] if there is a `last_stream`, and otherwise that of [`free`].
unsafe fn free_after(address: u64, last_stream: Option<Handle>) {
    if check_process().is_err() {
        return;
    }
    let mut state = state();
    let Some(Allocation { source, device, handle, mut users }) = state.live.remove(&address) else {
        return;
    };
    users.extend(last_stream);
    let (mut block, home, allocated) = match source {
        Source::Resource { block, home, allocated } => (block, home, allocated),
        Source::Graph { pool, part, allocated } => {
            let mut readers = state.graphs.readers(device, allocated, users.iter().copied());
            readers.retain(|&reader| reader != pool);
            if !readers.is_empty() {
                return state.graphs.keep_as_input(&readers, Input::Part(pool, part));
            }
            let pool = state.graphs.pool(pool);
            if users.iter().all(|&user| user == handle) {
                pool.free(part);
            } else {
                pool.set_aside.push(part);
            }
            return;
        }
    };
    let live_home = (last_stream.is_none() && matches!(home, Home::Live(_))).then_some(handle);
    let readers = state.graphs.readers(device, allocated, users.iter().copied().chain(live_home));
    if !readers.is_empty() {
        return state.graphs.keep_as_input(&readers, Input::Block(block));
    }

    let pending = &mut block.block.pending;
    let streams = &mut state.streams;
    let noted = users.iter().try_for_each(|&user| add_work_of(streams, device, user, pending));
    let noted = noted.and_then(|()| match &home {
        _ if last_stream.is_some() => Ok(None),
        Home::Unknown(id) => Ok(Some(*id)),
        Home::Live(stream) => {
            check_not_captured(device, handle)?;
            stream.add_work_to(pending).map(|()| None)
        }
    });
    match noted {
        Ok(None) => {
            drop(state);
            // SAFETY: the work of each of the block's streams has been added.
            unsafe { block.free() }
        }
        Ok(Some(missing)) => state.deferred.push(block, Some(missing)),
        Err(_) => state.deferred.push(block, None),
    }
}

/// Adds the work of a stream to `pending`. The stream need not belong to `device`.
fn add_work_of(
    streams: &mut Streams,
    device: &Device,
    handle: Handle,
    pending: &mut Pending,
) -> Result<()> {
    check_not_captured(device, handle)?;
    // A default handle does not say which device it is meant for.
    let candidates = if streams::is_default(handle) {
        devices::all()
    } else {
        vec![serve(streams::ordinal_of(device, handle)?)?]
    };
    candidates.iter().try_for_each(|Served { device, .. }| {
        streams.borrowed(device, handle, StreamId::of(device, handle)?)?.add_work_to(pending)
    })
}
