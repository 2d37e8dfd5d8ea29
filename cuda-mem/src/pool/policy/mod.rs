//! What the pool does when the fast path misses.
//!
//! [`handle_miss`] is the whole sequence, and its steps are numbered as in `docs/pool.md`. The
//! files beside this one say how far a step searches and how much memory it takes.

mod consolidation;
mod growth;
mod reuse;

use cuda_driver::Stream;
use cuda_sys::Result;

use super::backing::{Outcome, Request};
use super::inner::SharedPool;
use super::shards::Allocation;
use crate::nesting::unless_nested;
use crate::registry;

/// The device's memory divided by this is the most that the pool holds only to avoid waits.
const WAIT_AVOIDANCE_DIVISOR: u64 = 8;

/// Finds a block of `size` bytes for `stream`. `requested` is the size before padding, for the
/// error.
#[inline(never)]
pub(super) fn handle_miss(
    pool: &SharedPool,
    stream: &Stream,
    size: u64,
    requested: usize,
) -> Result<Allocation> {
    // 1. The stream's own memory, including blocks that other streams have since finished with.
    if let Some(block) = pool.shards.finish_frees_and_allocate(stream, size)? {
        return Ok(block);
    }
    let mut may_trim_other_pools = true;
    loop {
        let mut state = pool.shards.lock_state();
        let outcome = 'this_pool: {
            // 2. Memory that other streams have finished with.
            let mut shard = state.shard_index(stream)?;
            if let Some(block) = reuse::take_ready(&mut state, shard, size)? {
                return Ok(block);
            }

            // The next steps need the backing. A thread that has it may be adding or putting back
            // what this request needs, so step 2 is repeated after waiting for that thread.
            let mut backing = match pool.backing.try_lock() {
                Some(backing) => backing,
                None => {
                    let Some(backing) = state.unlocked(|| pool.backing.lock()) else {
                        // This thread has it, so the request comes from the pool's own upstream.
                        break 'this_pool Outcome::Exhausted { lacking: 0 };
                    };
                    shard = state.shard_index(stream)?;
                    if let Some(block) = reuse::take_ready(&mut state, shard, size)? {
                        return Ok(block);
                    }
                    backing
                }
            };
            if size > state.limit - state.live() {
                break 'this_pool Outcome::AtLimit;
            }
            let request = Request { stream, shard, size };

            // 3. New memory. Where step 4 could serve the request, this draws on an allowance.
            let allowance = pool.device.properties().total_memory as u64 / WAIT_AVOIDANCE_DIVISOR;
            let only_avoids_wait = pool.may_wait && state.largest_run() >= size;
            let held_before = state.held;
            if (!only_avoids_wait || state.held_to_avoid_waits + size <= allowance)
                && let Outcome::Allocated(block) = growth::grow(&mut state, &mut backing, &request)?
            {
                if only_avoids_wait {
                    state.held_to_avoid_waits += state.held - held_before;
                }
                return Ok(block);
            }

            // If step 2 stood back in favour of growth that did not happen, it gets its turn now.
            if reuse::prefers_growth(&state, size) {
                state.recent_small_reuses = 0;
                if let Some(block) = reuse::take_ready(&mut state, shard, size)? {
                    return Ok(block);
                }
            }

            // 4. Memory that other streams are still using. A pool that may not wait repeats step 2
            // instead, with no bound on its search.
            let block = if pool.may_wait {
                reuse::take_busy(&mut state, shard, size)
            } else {
                reuse::take_ready_exhaustively(&mut state, shard, size)?
            };
            if let Some(block) = block {
                return Ok(block);
            }

            // 5. Scattered free memory made into one block, with new memory if that is needed.
            consolidation::consolidate(&mut state, &mut backing, &request, pool.may_wait)?
        };
        let (is_at_limit, lacking) = match outcome {
            Outcome::Allocated(block) => return Ok(block),
            Outcome::AtLimit => (true, 0),
            Outcome::Exhausted { lacking } => (false, lacking),
        };

        // Remember a failure only if it lasts until something is freed. That is not so if the pool
        // may not wait and the request fits under the limit, because the request may then succeed
        // once some stream has finished its work.
        let shortage = state.shortage(requested);
        if is_at_limit && (pool.may_wait || size > state.limit - state.live()) {
            pool.shards.last_failure.record(size, &shortage);
        }
        drop(state);

        // 6. What the other pools of a full device have free.
        if lacking > 0
            && may_trim_other_pools
            && registry::make_room(&pool.device, lacking, Some(pool))
        {
            may_trim_other_pools = false;
            continue;
        }

        // 7. The pressure callback, unless this request comes from that callback.
        if let Some(on_pressure) = &pool.on_pressure
            && unless_nested(pool, || on_pressure(&shortage)) == Some(true)
        {
            may_trim_other_pools = true;
            continue;
        }
        return Err(shortage.into());
    }
}
