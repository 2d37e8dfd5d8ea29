//! Where step 2 of a miss looks for ready memory, and when it leaves the request to growth.
//!
//! The searches are bounded, so that their cost does not grow with the pool. Memory that they
//! overlook costs growth or a wait, and never a failure. The model test compiles this file under
//! loom.
//!
//! `pool/mod.rs` defines *miss*, *shard*, *run*, *span* and *ready*.

use std::mem;

use cuda_sys::Result;

use super::ceiling;
use crate::pool::shards::{ReadinessQuery, SMALL_PAGE, Shard, Span, StateGuard, is_small};

/// The most runs from the run index that a search for ready memory looks at.
const MAX_READY_SEARCH_RUNS: usize = 16;

/// A block is large if it has at least the pool's size divided by this, and `MIN_LARGE_SIZE`.
const LARGE_SIZE_DIVISOR: u64 = 32;
const MIN_LARGE_SIZE: u64 = 4 << 20;

/// This many cross-stream reuses of small blocks cost about as much as growing once.
const SMALL_REUSES_PER_GROWTH: u64 = 128;
/// The pool prefers growth until it holds its peak of live bytes plus that peak divided by this.
const SLACK_DIVISOR: u64 = 4;
/// Replaces `SLACK_DIVISOR` while threads compete for the pool state.
const CONTENDED_SLACK_DIVISOR: u64 = 2;

/// Whether small blocks have moved between streams so often that a little more memory is cheaper.
pub(super) fn prefers_growth(state: &StateGuard, size: u64, room: u64) -> bool {
    let divisor = if state.was_contended { CONTENDED_SLACK_DIVISOR } else { SLACK_DIVISOR };
    state.recent_small_reuses >= SMALL_REUSES_PER_GROWTH
        && size < min_large_size(state)
        && size <= room
        && state.held < state.peak_demand + state.peak_demand / divisor
}

pub(super) fn min_large_size(state: &StateGuard) -> u64 {
    (state.held / LARGE_SIZE_DIVISOR).max(MIN_LARGE_SIZE)
}

/// Returns the size below which a request leaves the spare memory of small blocks to those.
///
/// A larger block leaves all of it while the pool can grow freely. Otherwise the two kinds could
/// take one page from each other at every allocation. It always leaves them the rest of a page.
#[inline]
pub(super) fn kept_for_small_blocks(state: &mut StateGuard, size: u64, room: u64) -> u64 {
    if is_small(size) {
        0
    } else if size <= room && state.held + size <= ceiling::lowest(state, size) {
        u64::MAX
    } else {
        SMALL_PAGE
    }
}

/// Looks for a ready span for a small block: a whole page, or else a gap among other small blocks.
/// The page may come from the larger blocks' memory only in a pool that should not grow, and a gap
/// among those will do only if it cannot.
pub(super) fn search_for_small(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
    room: u64,
    query: &mut ReadinessQuery,
) -> Result<Option<Span>> {
    let is_for_small_blocks = |other: &Shard| other.is_for_small_blocks;
    // The ceiling for slabs is never the lower one, so this errs towards reuse for those.
    let should_grow = room >= SMALL_PAGE
        && !state.has_initial_size
        && state.held + SMALL_PAGE <= ceiling::of_mapped_pool(state, size);
    // Any span of two pages has an aligned page in it.
    for min_size in [2 * SMALL_PAGE, SMALL_PAGE] {
        let mut span = search_sample(state, shard, min_size, is_for_small_blocks, query)?;
        if span.is_none() && !should_grow {
            span = search_pool(state, shard, min_size, query)?;
        }
        if let Some(span) = span
            && let Some(page) = state.first_aligned(&span, SMALL_PAGE)
        {
            // The block can start in what the shard has left of the page below.
            let range = span.range.start..page.range.end;
            return Ok(Some(if span.first.heap == shard { Span { range, ..span } } else { page }));
        }
    }
    if prefers_growth(state, size, room) {
        return Ok(None);
    }
    match search_sample(state, shard, size, is_for_small_blocks, query)? {
        None if room < SMALL_PAGE => search_pool(state, shard, size, query),
        span => Ok(span),
    }
}

/// Looks for a ready span, first in a sample, which is cheap, and then through the run index.
pub(super) fn search_pool(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
    query: &mut ReadinessQuery,
) -> Result<Option<Span>> {
    if let Some(span) = search_sample(state, shard, size, |_| true, query)? {
        return Ok(Some(span));
    }
    let largest_size = state.largest_run();
    if largest_size < size {
        return Ok(None);
    }
    let best_fits = state.heaps.runs(size).take(MAX_READY_SEARCH_RUNS);
    // Memory that no stream has used yet is usually in the largest run.
    let largest = state.heaps.runs(largest_size).take(1);
    state.find_ready_span(best_fits.chain(largest), size, query)
}

/// Looks for a ready span of `size` bytes in a sample of the runs in the shards that `accepts`
/// selects.
#[inline]
pub(super) fn search_sample(
    state: &mut StateGuard,
    shard: u32,
    size: u64,
    accepts: impl Fn(&Shard) -> bool,
    query: &mut ReadinessQuery,
) -> Result<Option<Span>> {
    let mut sample = mem::take(&mut state.sample);
    let mut span = Ok(None);
    // No place wastes less than an exact fit, so the others matter only if that one is busy.
    for stops_at_exact_fit in [true, false] {
        state.heaps.sample_free_nodes(size, shard, &accepts, stops_at_exact_fit, &mut sample);
        span = state.find_ready_span(state.heaps.sampled_runs(&sample, size), size, query);
        if !matches!((&span, &sample[..]), (Ok(None), [only]) if only.size == size) {
            break;
        }
    }
    state.sample = sample;
    span
}
