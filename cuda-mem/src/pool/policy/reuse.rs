//! Steps 2 and 4 of a miss: taking a block from the free memory of other streams. `search.rs` says
//! where ready memory is looked for. The model test compiles this file under loom.
//!
//! `pool/mod.rs` defines *miss*, *shard*, *run*, *span*, *ready* and *busy*.

use std::mem;
use std::time::{Duration, Instant};

use cuda_sys::Result;

use super::search::{
    kept_for_small_blocks, min_large_size, prefers_growth, search_for_small, search_pool,
    search_sample,
};
use crate::pool::heap::Extent;
use crate::pool::shards::{Allocation, Shard, Span, StateGuard, is_small};

/// The most runs that a search for busy memory looks at.
const MAX_BUSY_SEARCH_RUNS: usize = 8;
/// How long a search that has ended in a wait is not repeated. Asking the driver about the same
/// busy streams for each block would cost more than the waits do.
const SEARCH_PAUSE: Duration = Duration::from_micros(100);

/// How many times a search lets the driver answer "busy" before it stops asking.
const QUERY_BUDGET: u32 = 8;
/// The budget of a stream that has a fit of its own, and only wants to avoid splitting it.
const QUERY_BUDGET_WITH_OWN_FIT: u32 = 1;

/// After a large block has moved between streams, each of them avoids splitting large free blocks
/// for this many misses. Streams that pass memory to each other, and each split their own large
/// blocks without looking at the whole pool, hold up to twice as much.
const AVOID_SPLITTING_MISSES: u32 = 64;

/// Tries the fast path's allocation again. It also misses when the shard has merely been collected.
#[inline]
pub(crate) fn take_own(state: &mut StateGuard, shard: u32, size: u64) -> Option<Allocation> {
    // Threads that compete for the pool state lose more by searching it than they gain.
    if state.was_contended {
        state.shard(shard).allow_splitting();
    }
    let block = state.shard(shard).allocate(size)?;
    state.lend_shard(shard);
    Some(block)
}

/// Allocates a block that is ready for `shard`, if a short search finds one and the pool does not
/// [prefer growth](prefers_growth). `room` is how much the pool can grow.
pub(crate) fn take_ready(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
    room: u64,
) -> Result<Option<Allocation>> {
    let mut query = state.new_query(Some(shard));
    query.kept_for_small_blocks = kept_for_small_blocks(state, size, room);
    query.budget = QUERY_BUDGET;
    let span = match state.heaps.get(shard).best_fit(size) {
        // The shard has a fit that it did not take. That is the fallback if no other is found.
        Some(own_fit) => {
            query.budget = QUERY_BUDGET_WITH_OWN_FIT;
            let is_same_kind = |other: &Shard| other.is_for_small_blocks == is_small(size);
            let found = search_sample(state, shard, size, is_same_kind, &mut query)?;
            found
                .or_else(|| Some(Span { first: own_fit, range: state.heaps.node(own_fit).range() }))
        }
        None if is_small(size) => search_for_small(state, shard, size, room, &mut query)?,
        None if prefers_growth(state, size, room) => None,
        None => search_pool(state, shard, size, &mut query)?,
    };
    Ok(span.map(|span| allocate_in_span(state, shard, span, size)))
}

/// Allocates a block that is ready for `shard`, if there is one anywhere in the pool.
pub(super) fn take_ready_exhaustively(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
) -> Result<Option<Allocation>> {
    let mut query = state.new_query(Some(shard));
    state.update_runs();
    let span = state.find_ready_span(state.heaps.runs(size), size, &mut query)?;
    Ok(span.map(|span| allocate_in_span(state, shard, span, size)))
}

/// Does [`take_ready`], and then [`take_busy`]. For a moment after that has ended in a wait, it
/// takes the first place that fits instead, unless the request is smaller.
#[inline]
pub(super) fn take_ready_or_busy(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
    room: u64,
) -> Result<Option<Allocation>> {
    if let Some((time, min_size)) = state.last_wait
        && size >= min_size
        && time.elapsed() < SEARCH_PAUSE
    {
        return Ok(take_least_busy(state, shard, size, 1));
    }
    state.last_wait = None;
    if let Some(block) = take_ready(state, shard, size, room)? {
        return Ok(Some(block));
    }
    let waits_before = state.waits;
    let block = take_busy(state, shard, size);
    if state.waits > waits_before {
        state.last_wait = Some((Instant::now(), size));
    }
    Ok(block)
}

/// Allocates a block for `shard` in any run that is large enough, with as few waits as a short
/// search finds.
pub(crate) fn take_busy(state: &mut StateGuard, shard: u32, size: u64) -> Option<Allocation> {
    take_least_busy(state, shard, size, MAX_BUSY_SEARCH_RUNS)
}

/// Among the first `max_runs` runs that are large enough, takes the place that has the fewest busy
/// pieces to wait for.
fn take_least_busy(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
    max_runs: usize,
) -> Option<Allocation> {
    state.collect_shards();
    let stream = state.heaps.get(shard).stream;
    let mut sample = mem::take(&mut state.sample);
    state.heaps.sample_free_nodes(size, shard, |_| true, true, &mut sample);
    let mut best =
        least_busy(state, state.heaps.sampled_runs(&sample, size).take(max_runs), size, stream);
    state.sample = sample;
    if best.is_none() {
        state.update_runs();
        best = least_busy(state, state.heaps.runs(size).take(max_runs), size, stream);
    }

    let (busy, span) = best?;
    state.waits += u64::from(busy > 0);
    let (node, work) = state.move_to_shard(shard, &span, |_| {});
    let block = state.heaps.get_mut(shard).hand_out_start(node, size, work);
    state.lend_shard(shard);
    Some(block)
}

/// Returns the span of `size` bytes in `runs` that has the fewest busy pieces, and their number.
#[inline]
fn least_busy(
    state: &StateGuard,
    runs: impl Iterator<Item = Extent>,
    size: u64,
    stream: u64,
) -> Option<(usize, Span)> {
    let mut best: Option<(usize, Span)> = None;
    for (busy, span) in runs.filter_map(|run| state.least_busy_span(run, size, stream)) {
        if best.as_ref().is_none_or(|(fewest, _)| busy < *fewest) {
            best = Some((busy, span));
        }
        // Step 2 found nothing ready, so one wait is as good as it is likely to get.
        if busy <= 1 {
            break;
        }
    }
    best
}

/// Gives a ready span to `shard`, and allocates a block at its start. The shard gets the whole
/// span, so that the block merges with the rest of it when it is freed.
fn allocate_in_span(state: &mut StateGuard, shard: u32, span: Span, size: u64) -> Allocation {
    let min_large_size = min_large_size(state);
    let is_large = size >= min_large_size;
    let stream = state.heaps.get(shard).stream;
    let mut is_cross_stream = false;
    let (node, work) = state.move_to_shard(shard, &span, |source| {
        if source.stream != stream {
            is_cross_stream = true;
            if is_large {
                source.avoid_splitting(min_large_size, AVOID_SPLITTING_MISSES);
            }
        }
    });
    if is_cross_stream {
        state.cross_stream_reuses += 1;
        state.recent_small_reuses += u64::from(!is_large);
    }

    let target = state.heaps.get_mut(shard);
    if is_cross_stream && is_large {
        target.avoid_splitting(min_large_size, AVOID_SPLITTING_MISSES);
    } else {
        target.count_miss();
    }
    let block = target.hand_out_start(node, size, work);
    state.lend_shard(shard);
    block
}
