//! How a pool of slabs grows, and when it gives its spare slabs back to the upstream first.
//!
//! `ceiling.rs` defines *ceiling*, and `pool/mod.rs` defines *spare*, *ready* and *slab*.

use std::thread;
use std::time::{Duration, Instant};

use cuda_driver::ext;
use cuda_sys::Result;

use super::ceiling;
use crate::pool::backing::{Outcome, Refusal, Request, Slabs};
use crate::pool::shards::{ReadinessQuery, StateGuard, is_small};

/// A pool of slabs doubles when it grows, but by no less and no more than these sizes.
const MIN_SLAB_STEP: u64 = 2 << 20;
const MAX_SLAB_STEP: u64 = 256 << 20;
/// How long a pool of slabs waits for the streams to become idle, so that it can give slabs back.
const MAX_WAIT_FOR_IDLE: Duration = Duration::from_millis(100);

/// Gives ready spare slabs back to the upstream, as far as a slab for the request would take the
/// pool above `ceiling`.
///
/// Most upstreams wait for the whole device when they free, and the device's work may in turn be
/// waiting for this thread. So the slabs stay if the streams do not soon become idle, unless the
/// pool already holds all that it may hold to avoid waits.
pub(super) fn release_slabs_above(
    state: &mut StateGuard,
    slabs: &Slabs,
    request: &Request,
    ceiling: u64,
) -> Result<()> {
    let excess = state.held.saturating_add(request.size).saturating_sub(ceiling);
    let pick = |state: &mut StateGuard| {
        let mut query = state.new_query(Some(request.shard));
        state.pick_spare_units(&mut query, None, 1, excess)
    };
    if excess == 0 || pick(state)?.is_none() || ext::reclaim::is_signal_awaited() {
        return Ok(());
    }
    let device_size = request.stream.device().properties().total_memory as u64;
    let may_keep = ceiling::may_avoid_wait(state, request.size, device_size);
    if (!may_keep || state.unlocked(wait_until_idle))
        && let Some(units) = pick(state)?
    {
        slabs.release(state, &units);
    }
    Ok(())
}

/// Returns whether all streams have become idle within [`MAX_WAIT_FOR_IDLE`].
fn wait_until_idle() -> bool {
    let deadline = Instant::now() + MAX_WAIT_FOR_IDLE;
    while !ext::reclaim::are_all_streams_idle() {
        if Instant::now() >= deadline {
            return false;
        }
        thread::sleep(MAX_WAIT_FOR_IDLE / 1000);
    }
    true
}

/// Adds a slab that doubles the pool as far as `ceiling` allows or, failing that, one that holds
/// just the block.
pub(super) fn add_slab(
    state: &mut StateGuard,
    slabs: &Slabs,
    request: &Request,
    ceiling: u64,
) -> Result<Outcome> {
    let size = request.size;
    if size > state.room() {
        return Ok(Err(Refusal::AtLimit));
    }
    let size_so_far = if is_small(size) { state.shard(request.shard).size() } else { state.held };
    let step =
        size_so_far.min(ceiling.saturating_sub(state.held)).clamp(MIN_SLAB_STEP, MAX_SLAB_STEP);
    // The step holds a whole number of such blocks. More of them are likely to follow, and a
    // remainder would count against the limit without being of use to them.
    let step = step.min(state.room()) / size * size;
    // The initial slab has exactly the size that the user asked for.
    let is_initial = state.has_initial_size && state.peak_held == 0;
    if !is_initial
        && step > size
        && let Ok(block) = slabs.allocate_in_new_slab(state, request, step)?
    {
        return Ok(Ok(block));
    }
    slabs.allocate_in_new_slab(state, request, size)
}

/// Gives spare slabs back to the upstream, and asks it for one slab of the block's size.
pub(super) fn exchange_slabs(
    state: &mut StateGuard,
    slabs: &Slabs,
    request: &Request,
    may_wait: bool,
    mut refusal: Refusal,
) -> Result<Outcome> {
    loop {
        let over_limit = request.size.saturating_sub(state.room());
        let (min, wanted) = match &refusal {
            _ if over_limit > 0 => (over_limit, over_limit),
            // The upstream has run out, so it gets every spare slab. That can block, so it gets
            // none if its own figures say that they would not be enough.
            Refusal::Upstream(error) => {
                let room =
                    error.shortage().map_or(usize::MAX, |it| it.limit.saturating_sub(it.live));
                (request.size.saturating_sub(room as u64).max(1), u64::MAX)
            }
            // Another thread has made room under the limit since step 3.
            _ => (0, 0),
        };
        let mut query = state.new_query(Some(request.shard));
        let mut units = state.pick_spare_units(&mut query, None, min, wanted)?;
        if units.is_none() && may_wait {
            let mut query = ReadinessQuery::accept_busy();
            units = state.pick_spare_units(&mut query, None, min, wanted)?;
        }
        match units {
            Some(units) => slabs.release(state, &units),
            None if over_limit > 0 => return Ok(Err(Refusal::AtLimit)),
            None => return Ok(Err(refusal)),
        }
        match slabs.allocate_in_new_slab(state, request, request.size)? {
            Ok(block) => return Ok(Ok(block)),
            Err(again) => refusal = again,
        }
    }
}
