//! How a pool of slabs grows, and when it gives its spare slabs back to the upstream first.
//!
//! `ceiling.rs` defines *ceiling*, and `pool/mod.rs` defines *spare*, *ready* and *slab*.

use cuda_driver::ext;
use cuda_sys::Result;

use crate::pool::backing::{Outcome, Refusal, Request, Slabs};
use crate::pool::shards::{ReadinessQuery, StateGuard, is_small};

/// A pool of slabs doubles when it grows, but by no less and no more than these sizes.
const MIN_SLAB_STEP: u64 = 2 << 20;
const MAX_SLAB_STEP: u64 = 256 << 20;
/// On a busy device, a pool of slabs may hold this many times its ceiling before it gives any back.
const CEILINGS_WHILE_BUSY: u64 = 2;

/// Gives ready spare slabs back to the upstream, as far as a slab for the request would take the
/// pool above `ceiling`.
///
/// Most upstreams wait for the whole device when they free. So the pool holds more before it does
/// this on a busy device, and never does it while the device may be waiting for this thread's
/// signal.
pub(super) fn release_slabs_above(
    state: &mut StateGuard,
    slabs: &Slabs,
    request: &Request,
    ceiling: u64,
) -> Result<()> {
    let size_after = state.held.saturating_add(request.size);
    let should_release = size_after > ceiling
        && (size_after / CEILINGS_WHILE_BUSY > ceiling || ext::reclaim::are_all_streams_idle())
        && !ext::reclaim::is_signal_awaited();
    if should_release {
        let mut query = state.new_query(Some(request.shard));
        if let Some(units) = state.pick_spare_units(&mut query, None, 1, size_after - ceiling)? {
            slabs.release(state, &units);
        }
    }
    Ok(())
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
