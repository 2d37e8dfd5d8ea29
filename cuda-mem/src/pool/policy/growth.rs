//! Step 3 of a miss: how much new memory the pool takes.

use std::mem;

use cuda_sys::Result;

use super::reuse::prefers_growth;
use crate::pool::backing::{Backing, Growth, Mapped, Outcome, Request, Slabs};
use crate::pool::shards::StateGuard;

/// A mapped pool rounds its growth up to a step: a page, or at most its size divided by this.
const STEP_DIVISOR: u64 = 8;
/// A chunk has at most the limit divided by this, because one live byte keeps a chunk from moving.
/// It has a whole page however low the limit is.
const CHUNK_DIVISOR: u64 = 256;

/// A pool of slabs doubles when it grows, but by no less and no more than these sizes.
const MIN_SLAB_STEP: u64 = 2 << 20;
const MAX_SLAB_STEP: u64 = 256 << 20;

/// Serves a request by growing the pool. The block includes no memory that other streams are using.
pub(super) fn grow(
    state: &mut StateGuard,
    backing: &mut Backing,
    request: &Request,
) -> Result<Outcome> {
    match backing {
        Backing::Mapped(mapped) => map_more(state, mapped, request),
        Backing::Slabs(slabs) => add_slab(state, slabs, request),
    }
}

pub(super) fn max_chunk_size(state: &StateGuard, mapped: &Mapped) -> u64 {
    mapped.chunk_size(state.limit / CHUNK_DIVISOR)
}

/// Maps new memory where the block needs the least of it, because the block can start in spare
/// memory that no other stream is using.
fn map_more(state: &mut StateGuard, mapped: &mut Mapped, request: &Request) -> Result<Outcome> {
    if state.room() == 0 || request.size > mapped.device_size {
        return Ok(Outcome::AtLimit);
    }
    let mut query = state.new_query(Some(request.shard));
    let site = mapped.best_site(state, request.size, 0, &mut query)?;
    if site.missing > state.room() {
        return Ok(Outcome::AtLimit);
    }
    // A pool that prefers growth takes a step even if the site has enough without one.
    let min = if prefers_growth(state, request.size) { site.missing.max(1) } else { site.missing };
    let max_chunk_size = max_chunk_size(state, mapped);
    let step = mapped.chunk_size((state.held + min) / STEP_DIVISOR).min(max_chunk_size);
    mapped.allocate_at(state, request, site, &[], Growth { min, step, max_chunk_size })
}

/// Adds a slab that doubles the pool or, failing that, one that holds just the block.
fn add_slab(state: &mut StateGuard, slabs: &mut Slabs, request: &Request) -> Result<Outcome> {
    let size = request.size;
    if size > state.room() {
        return Ok(Outcome::AtLimit);
    }
    // The step holds a whole number of such blocks. More of them are likely to follow, and a
    // remainder would count against the limit without being of use to them.
    let step = state.held.clamp(MIN_SLAB_STEP, MAX_SLAB_STEP).min(state.room()) / size * size;
    // The initial slab has exactly the size that the user asked for.
    let is_initial = mem::take(&mut slabs.next_is_initial);
    if !is_initial
        && step > size
        && let Outcome::Allocated(block) = slabs.allocate_in_new_slab(state, request, step)?
    {
        return Ok(Outcome::Allocated(block));
    }
    slabs.allocate_in_new_slab(state, request, size)
}
