//! What a library tells us about its captures and graphs.

use std::mem;

use cuda_core::Result;

use super::devices;
use super::graphs::{PoolId, PoolKey};
use super::reclaim::{free_deferred, serve};
use super::state::{check_process, lock, state};
use super::streams::{Handle, check_not_captured};

/// Prepares for a capture that this thread is about to begin, and counts its graph as a user of the
/// pool `id`. If the capture's first stream is given as `origin`, other threads can allocate in the
/// capture too.
///
/// # Safety
///
/// `origin` must stay a live stream until the capture has ended.
pub(crate) unsafe fn begin_capture(
    ordinal: usize,
    id: PoolId,
    origin: Option<Handle>,
) -> Result<()> {
    check_process()?;
    let device = &serve(ordinal)?.device;
    // PyTorch also calls this in the middle of a capture, for the body of a conditional node.
    let is_nested = origin.is_some_and(|origin| check_not_captured(device, origin).is_err());
    let pool = state().graphs.retain(ordinal, id);
    if !is_nested {
        // If the capture runs short of memory, it is too late to wait for the devices.
        free_deferred();
        reuse_set_aside(pool);
    }
    let announcement = device.announce_capture().inspect_err(|_| release_pool(ordinal, id))?;
    state().graphs.begin(device, pool, origin, announcement);
    Ok(())
}

/// Waits for the devices if `pool` has parts set aside, and makes those available.
fn reuse_set_aside(pool: PoolKey) {
    let parts = mem::take(&mut state().graphs.pool(pool).set_aside);
    let are_idle = !parts.is_empty() && devices::synchronize_all().is_ok();
    let mut state = state();
    let pool = state.graphs.pool(pool);
    if are_idle {
        parts.into_iter().for_each(|part| pool.free(part));
    } else {
        pool.set_aside.extend(parts);
    }
}

/// Notes that a capture into the pool `id` has ended.
pub(crate) fn end_capture(ordinal: usize, id: PoolId) {
    if check_process().is_ok() {
        // The stream is no longer captured, so `state` would take the capture for a failed one.
        lock().graphs.end(ordinal, id);
    }
}

/// Notes that one of the graphs of the pool `id` will not be launched again.
pub(crate) fn release_pool(ordinal: usize, id: PoolId) {
    if check_process().is_ok() {
        state().graphs.release(ordinal, id);
    }
}
