//! Steps 3 and 5 of a miss: how much new memory the pool takes, and when it makes a block out of
//! its spare units instead.
//!
//! `ceiling.rs` defines *ceiling*, and `pool/mod.rs` defines *miss*, *spare*, *unit*, *ready* and
//! *busy*.

use std::thread;
use std::time::{Duration, Instant};

use cuda_driver::{ShortageKind, ext};
use cuda_sys::Result;

use super::ceiling::{self, peak_demand};
use super::reuse::prefers_growth;
use crate::pool::backing::{BackingGuard, Growth, Mapped, Outcome, Refusal, Request, Slabs};
use crate::pool::inner::PoolInner;
use crate::pool::shards::{ReadinessQuery, Span, StateGuard, is_small};

/// The device's memory divided by this is the most that the pool holds only to avoid waits.
const WAIT_AVOIDANCE_DIVISOR: u64 = 8;

/// A mapped pool rounds its growth up to a step: a page, or at most its size divided by this.
const STEP_DIVISOR: u64 = 8;

/// A chunk may be this large however small the pool is. Smaller chunks cost much bandwidth.
const MIN_FAST_CHUNK: u64 = 8 << 20;
/// A chunk is larger only if the pool or the block has this many of them.
const CHUNKS_PER_POOL: u64 = 64;
const CHUNKS_PER_BLOCK: u64 = 16;
/// Near a limit, chunks shrink so that the room holds this many of them.
const CHUNKS_PER_ROOM: u64 = 256;
/// They shrink no further once the pool holds this many.
const CHUNKS_PER_FULL_POOL: u64 = 512;

/// A pool of slabs doubles when it grows, but by no less and no more than these sizes.
const MIN_SLAB_STEP: u64 = 2 << 20;
const MAX_SLAB_STEP: u64 = 256 << 20;
/// How long a pool of slabs waits for the streams to become idle, so that it can give slabs back.
const MAX_WAIT_FOR_IDLE: Duration = Duration::from_millis(100);

/// Whether the pool may grow by `size` bytes even if busy memory could serve the request. `room` is
/// how much it can grow.
#[inline]
pub(super) fn may_avoid_wait(
    pool: &PoolInner,
    state: &mut StateGuard,
    size: u64,
    room: u64,
) -> bool {
    let allowance = pool.device.properties().total_memory as u64 / WAIT_AVOIDANCE_DIVISOR;
    size <= room && state.held + size <= peak_demand(state, size) + allowance
}

/// Step 3: serves a request by growing the pool. The block includes no memory that other streams
/// are using.
pub(super) fn grow(
    pool: &PoolInner,
    state: &mut StateGuard,
    backing: &mut BackingGuard,
    request: &Request,
) -> Result<Outcome> {
    match backing {
        BackingGuard::Mapped(mapped) => {
            let ceiling = ceiling::of_mapped_pool(state, request.size);
            let mut query = state.new_query(Some(request.shard));
            query.keeps_small_blocks_apart = true;
            map_block(state, mapped, request, query, ceiling)
        }
        BackingGuard::Slabs { slabs, .. } => {
            let ceiling = ceiling::of_slabs(state, request.size);
            release_slabs_above(pool, state, slabs, request, ceiling)?;
            add_slab(state, slabs, request, ceiling)
        }
    }
}

/// Step 5: serves a request from spare units, and grows the pool by no more than they lack. Units
/// that are ready are tried first. `refusal` is why step 3 has failed.
pub(super) fn consolidate(
    state: &mut StateGuard,
    backing: &mut BackingGuard,
    request: &Request,
    may_wait: bool,
    refusal: Refusal,
) -> Result<Outcome> {
    match backing {
        BackingGuard::Mapped(mapped) => {
            let ready = state.new_query(Some(request.shard));
            match map_block(state, mapped, request, ready, 0)? {
                Err(_) if may_wait => {
                    map_block(state, mapped, request, ReadinessQuery::accept_busy(), 0)
                }
                outcome => Ok(outcome),
            }
        }
        BackingGuard::Slabs { slabs, .. } => {
            exchange_slabs(state, slabs, request, may_wait, refusal)
        }
    }
}

/// Maps a block where it needs the least memory, because it can start in spare memory that `query`
/// accepts. The rest is new memory if the pool then stays under `ceiling` and its limits. Otherwise
/// spare chunks that `query` accepts are moved there, and only what they lack is new.
fn map_block(
    state: &mut StateGuard,
    mapped: &mut Mapped,
    request: &Request,
    mut query: ReadinessQuery,
    ceiling: u64,
) -> Result<Outcome> {
    if request.size > mapped.device_size {
        return Ok(Err(Refusal::NoRoom { kind: ShortageKind::Device, lacking: request.size }));
    }
    let site = mapped.best_site(state, request.size, &mut query)?;
    let room = state.room().min(mapped.room_in_budget());
    let max_chunk_size = mapped.chunk_size(max_chunk_size(state, request.size, site.missing, room));
    let size_so_far =
        if is_small(request.size) { state.heaps.get(request.shard).size() } else { state.held };
    let step = mapped.chunk_size((size_so_far + site.missing) / STEP_DIVISOR).min(max_chunk_size);

    // A pool that prefers growth takes a step even if the site has enough without one.
    let wanted = site.missing.max(prefers_growth(state, request.size, room).into());
    if wanted <= room && state.held + wanted + step <= ceiling {
        let growth = Growth { min: wanted, step, max_chunk_size };
        return mapped.allocate_at(state, request, site, &[], growth);
    }
    let min_moved = site.missing.saturating_sub(room);
    let head = site.head.as_ref();
    let Some(chunks) = state.pick_spare_units(&mut query, head, min_moved, site.missing)? else {
        if room == state.room() {
            return Ok(Err(Refusal::AtLimit));
        }
        let lacking = min_moved.saturating_sub(state.spare_bytes_and_work().0).max(1);
        return Ok(Err(Refusal::NoRoom { kind: ShortageKind::Budget, lacking }));
    };
    let min = site.missing.saturating_sub(chunks.iter().map(Span::size).sum());
    let step = mapped.page_size();
    mapped.allocate_at(state, request, site, &chunks, Growth { min, step, max_chunk_size })
}

/// Returns the size of the chunks for a block of `size` bytes that needs `missing` more. One live
/// byte keeps a chunk from moving, so chunks are small beside the pool and beside its `room`.
///
/// Going by the room and not the limit gives a higher limit the same small chunks at its end. So a
/// program that fits under one limit does not fail under the next because its chunks have doubled.
fn max_chunk_size(state: &StateGuard, size: u64, missing: u64, room: u64) -> u64 {
    let held = state.held + missing;
    let by_size = (held / CHUNKS_PER_POOL).max(size / CHUNKS_PER_BLOCK).max(MIN_FAST_CHUNK);
    by_size.min((room / CHUNKS_PER_ROOM).max(held / CHUNKS_PER_FULL_POOL))
}

/// Gives ready spare slabs back to the upstream, as far as a slab for the request would take the
/// pool above `ceiling`.
///
/// Most upstreams wait for the whole device when they free, and the device's work may in turn be
/// waiting for this thread. So the slabs stay if the streams do not soon become idle, unless the
/// pool already holds all that it may hold to avoid waits.
fn release_slabs_above(
    pool: &PoolInner,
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
    if (!may_avoid_wait(pool, state, request.size, u64::MAX) || state.unlocked(wait_until_idle))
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
fn add_slab(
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
fn exchange_slabs(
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
