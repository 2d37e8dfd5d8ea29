//! Steps 2 and 4 of a miss: where to look for a block in the free memory of other streams.
//!
//! Except for `take_ready_exhaustively`, the searches are bounded, so that their cost does not grow
//! with the pool. Memory that they overlook costs growth or a wait, and never a failure. The model
//! test compiles this file under loom.
//!
//! `pool/mod.rs` defines *miss*, *shard*, *run*, *span*, *ready* and *busy*.

use std::mem;

use cuda_sys::Result;

use crate::pool::heap::Side;
use crate::pool::shards::{Allocation, ReadinessQuery, Span, StateGuard, work_on};

/// The most runs from the run index that a search for ready memory looks at.
const MAX_READY_SEARCH_RUNS: usize = 16;
/// The most runs that a search for busy memory looks at.
const MAX_BUSY_SEARCH_RUNS: usize = 32;

/// How many times a search lets the driver answer "busy" before it stops asking.
const QUERY_BUDGET: u32 = 8;
/// The budget of a stream that has a fit of its own, and only wants to avoid splitting it.
const QUERY_BUDGET_WITH_OWN_FIT: u32 = 1;

/// A request below this size is served from a run of twice this size if the search finds one, and
/// leaves this much to the stream that was filling the run. Otherwise two streams would take the
/// run from each other at every allocation.
const MARGIN: u64 = 1 << 20;

/// A block is large if it has at least the pool's size divided by this, and `MIN_LARGE_SIZE`.
const LARGE_SIZE_DIVISOR: u64 = 128;
const MIN_LARGE_SIZE: u64 = 4 << 20;

/// After a large block has moved between streams, each of them avoids splitting large free blocks
/// for this many misses. Streams that pass memory to each other, and each split their own large
/// blocks without looking at the whole pool, hold up to twice as much.
const AVOID_SPLITTING_MISSES: u32 = 64;

/// This many cross-stream reuses of small blocks cost about as much as growing once.
const SMALL_REUSES_PER_GROWTH: u64 = 128;
/// The pool prefers growth until it holds its peak of live bytes plus that peak divided by this.
const SLACK_DIVISOR: u64 = 4;
/// Replaces `SLACK_DIVISOR` while threads compete for the pool state.
const CONTENDED_SLACK_DIVISOR: u64 = 2;

/// Allocates a block that is ready for `shard`, if a short search finds one. It does not search if
/// the shard has no fit of its own and the pool [prefers growth](prefers_growth).
pub(crate) fn take_ready(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
) -> Result<Option<Allocation>> {
    // Threads that compete for the pool state lose more by searching it than they gain.
    if state.was_contended {
        state.shard(shard).allow_splitting();
    }
    // The fast path also misses when the shard has merely been collected.
    if let Some(block) = state.shard(shard).allocate(size) {
        state.lend_shard(shard);
        return Ok(Some(block));
    }
    let span = match state.heaps.get(shard).best_fit(size) {
        // The shard has a fit that it did not take. That is the fallback if no other is found.
        Some(own_fit) => {
            let mut query = state.new_query(Some(shard));
            query.budget = QUERY_BUDGET_WITH_OWN_FIT;
            let found = search_sample(state, shard, size, size, &mut query)?;
            found
                .or_else(|| Some(Span { first: own_fit, range: state.heaps.node(own_fit).range() }))
        }
        None if prefers_growth(state, size) => None,
        None => search_pool(state, shard, size)?,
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

/// Allocates a block for `shard` in any run that is large enough. Among the runs that it looks at,
/// it takes the place that has the fewest busy pieces to wait for.
pub(crate) fn take_busy(state: &mut StateGuard, shard: u32, size: u64) -> Option<Allocation> {
    state.update_runs();
    let stream = state.heaps.get(shard).stream;
    let mut sample = mem::take(&mut state.sample);
    state.heaps.sample_free_nodes(size, shard, &mut sample);
    let runs = state.heaps.sampled_runs(&sample, size).chain(state.heaps.runs(size));
    let mut best: Option<(usize, Span)> = None;
    for run in runs.take(MAX_BUSY_SEARCH_RUNS) {
        let Some((busy, span)) = state.least_busy_span(run, size, stream) else { continue };
        if best.as_ref().is_none_or(|(fewest, _)| busy < *fewest) {
            best = Some((busy, span));
        }
        // Step 2 found nothing ready, so one wait is as good as it is likely to get.
        if busy <= 1 {
            break;
        }
    }
    state.sample = sample;

    let (busy, span) = best?;
    if busy > 0 {
        state.waits += 1;
    }
    let pending = work_on(&state.extract(&span));
    Some(state.add_block(shard, span.range, pending))
}

/// Whether small blocks have moved between streams so often that a little more memory is cheaper.
pub(super) fn prefers_growth(state: &StateGuard, size: u64) -> bool {
    let divisor = if state.was_contended { CONTENDED_SLACK_DIVISOR } else { SLACK_DIVISOR };
    state.recent_small_reuses >= SMALL_REUSES_PER_GROWTH
        && size < min_large_size(state)
        && size <= state.room()
        && state.held < state.peak_live + state.peak_live / divisor
}

fn min_large_size(state: &StateGuard) -> u64 {
    (state.held / LARGE_SIZE_DIVISOR).max(MIN_LARGE_SIZE)
}

/// Looks for a ready span, first in samples, which are cheap, and then through the run index.
fn search_pool(state: &mut StateGuard, shard: u32, size: u64) -> Result<Option<Span>> {
    let mut query = state.new_query(Some(shard));
    query.budget = QUERY_BUDGET;
    if size < MARGIN
        && let Some(span) = search_sample(state, shard, 2 * MARGIN, size, &mut query)?
    {
        return Ok(Some(span));
    }
    if let Some(span) = search_sample(state, shard, size, size, &mut query)? {
        return Ok(Some(span));
    }
    let largest_size = state.largest_run();
    if largest_size < size {
        return Ok(None);
    }
    let best_fits = state.heaps.runs(size).take(MAX_READY_SEARCH_RUNS);
    // Memory that no stream has used yet is usually in the largest run.
    let largest = state.heaps.runs(largest_size).take(1);
    state.find_ready_span(best_fits.chain(largest), size, &mut query)
}

/// Looks for a ready span of `size` bytes in a sample of the runs that have at least
/// `min_run_size`.
fn search_sample(
    state: &mut StateGuard,
    shard: u32,
    min_run_size: u64,
    size: u64,
    query: &mut ReadinessQuery,
) -> Result<Option<Span>> {
    let mut sample = mem::take(&mut state.sample);
    state.heaps.sample_free_nodes(min_run_size, shard, &mut sample);
    let span = state.find_ready_span(state.heaps.sampled_runs(&sample, min_run_size), size, query);
    state.sample = sample;
    span
}

/// Gives a ready span to `shard`, and allocates a block at its start. The shard gets the whole
/// span, so that the block merges with the rest of it when it is freed.
fn allocate_in_span(state: &mut StateGuard, shard: u32, mut span: Span, size: u64) -> Allocation {
    if should_leave_margin(state, shard, &span, size) {
        span.range.start += MARGIN;
    }
    let min_large_size = min_large_size(state);
    let is_large = size >= min_large_size;
    let mut is_cross_stream = false;
    let node = state.move_to_shard(shard, &span, |source| {
        is_cross_stream = true;
        if is_large {
            source.avoid_splitting(min_large_size, AVOID_SPLITTING_MISSES);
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
    let block = target.allocate_in(node, size);
    state.lend_shard(shard);
    block
}

/// Whether the start of `span` is where another stream has been allocating, and can be left to it.
fn should_leave_margin(state: &StateGuard, shard: u32, span: &Span, size: u64) -> bool {
    let owner = span.first.heap;
    size < MARGIN
        && span.size() >= 2 * MARGIN
        && owner != shard
        && span.range.start + MARGIN < state.heaps.node(span.first).end()
        && state.heaps.neighbour(span.first, Side::Below).is_some_and(|below| below.heap == owner)
}
