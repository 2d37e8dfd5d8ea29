//! What the pool does when the fast path misses.
//!
//! [`handle_miss`] is the whole sequence, and its steps are numbered as in `docs/pool.md`. The
//! files beside this one say how far a step searches and how much memory it takes.

mod ceiling;
mod growth;
mod growth_of_chunks;
mod growth_of_slabs;
mod refusal;
mod reuse;
mod search;

use cuda_driver::{Stream, ext};
use cuda_sys::Result;

use super::backing::{Refusal, Request};
use super::inner::SharedPool;
use super::shards::Allocation;
use crate::budget::RoomSearch;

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
    let device_size = pool.device.properties().total_memory as u64;
    let mut has_tried_without_waiting = false;
    let mut room_search = RoomSearch::new(pool.account, Some(pool));
    loop {
        let mut state = pool.shards.lock_state();
        let mut shard = state.shard_index(stream, size)?;
        if let Some(block) = reuse::take_own(&mut state, shard, size) {
            return Ok(block);
        }
        // Busy memory may be waiting for a signal that the host sets only after it has used this
        // block. While that is possible, the pool first tries every way that needs no wait.
        state.collect_shards();
        let may_wait =
            pool.may_wait && (has_tried_without_waiting || !ext::reclaim::is_signal_awaited());
        let room = pool.room(&state);

        let refusal = 'this_pool: {
            // 2. Memory that other streams have finished with. A pool that is not to grow just to
            // avoid a wait goes on to step 4 at once.
            let may_grow = size <= room && ceiling::may_avoid_wait(&mut state, size, device_size);
            let block = if may_wait && !may_grow {
                reuse::take_ready_or_busy(&mut state, shard, size, room)?
            } else {
                reuse::take_ready(&mut state, shard, size, room)?
            };
            if let Some(block) = block {
                return Ok(block);
            }

            // The next steps need the backing. A thread that has it may be adding or putting back
            // what this request needs, so step 2 is repeated after waiting for that thread.
            let mut backing = match pool.backing.try_lock() {
                Some(backing) => backing,
                None => {
                    let Some(backing) = state.unlocked(|| pool.backing.lock()) else {
                        break 'this_pool refusal::of_own_upstream(requested);
                    };
                    shard = state.shard_index(stream, size)?;
                    let room = pool.room(&state);
                    if let Some(block) = reuse::take_ready(&mut state, shard, size, room)? {
                        return Ok(block);
                    }
                    backing
                }
            };
            if !state.could_fit(size) {
                break 'this_pool Refusal::AtLimit;
            }
            let request = Request { stream, shard, size };

            // 3. New memory. A pool that holds too much already uses its idle units instead.
            let refusal = match growth::grow(&mut state, &mut backing, &request)? {
                Ok(block) => return Ok(block),
                Err(refusal) => refusal,
            };

            // 4. Memory that other streams are still using. A pool that may not wait repeats step 2
            // instead, with no bound on its search.
            let block = if may_wait {
                reuse::take_busy(&mut state, shard, size)
            } else {
                reuse::take_ready_exhaustively(&mut state, shard, size)?
            };
            if let Some(block) = block {
                return Ok(block);
            }

            // 5. Scattered free memory made into one block, with new memory if that is needed.
            match growth::consolidate(&mut state, &mut backing, &request, may_wait, refusal)? {
                Ok(block) => return Ok(block),
                Err(refusal) => refusal,
            }
        };
        let shortage = refusal::shortage(pool, &mut state, &refusal, may_wait, size, requested);
        let lacking = refusal::lacking(&state, &refusal);
        drop(state);

        // 6. What other pools and arenas hold idle, if that is what takes the room.
        if lacking.is_some_and(|lacking| room_search.release(lacking)) {
            continue;
        }
        if pool.may_wait && !may_wait {
            has_tried_without_waiting = true;
            continue;
        }

        // 7. The pressure callbacks.
        if !refusal::ask_callbacks(pool, &room_search, &shortage) {
            return Err(refusal::into_error(pool, refusal, shortage));
        }
        room_search.restart();
    }
}
