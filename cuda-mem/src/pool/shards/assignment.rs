//! Giving each stream its shards. A new stream inherits the shards of a dropped stream where it
//! can.
//!
//! A stream's *slot* is a small number that later streams reuse. A new stream first tries the shard
//! of the last stream in its slot. If it cannot inherit that shard yet, the shard becomes an
//! *orphan*, and waits in a queue for another new stream.

use std::sync::atomic::Ordering::Relaxed;

use cuda_driver::Stream;
use cuda_driver::ext;
use cuda_driver::ext::ordering::Clock;
use cuda_sys::Result;

use super::shard::Shard;
use super::state::{PoolState, StateGuard, is_small, slot_of};

/// How many orphans a new stream tries to inherit. Each new stream makes one orphan at most, so
/// with two tries the queue drains even if one orphan's work never finishes.
const MAX_ORPHAN_TRIES: usize = 2;

impl StateGuard<'_> {
    /// Returns the index of the stream's shard for blocks of `size` bytes, after assigning it one
    /// if it has none.
    #[inline]
    pub(crate) fn shard_index(&mut self, stream: &Stream, size: u64) -> Result<u32> {
        match self.shards.index_hint(stream, size) {
            Some(index) if self.shard(index).stream == ext::ordering::stream_id(stream) => {
                Ok(index)
            }
            previous => self.assign_shard(stream, size, previous),
        }
    }

    /// `previous` is the shard of the last stream that had this stream's slot.
    #[cold]
    fn assign_shard(&mut self, stream: &Stream, size: u64, previous: Option<u32>) -> Result<u32> {
        self.collect_shards();
        let clock = ext::ordering::clock(stream);
        let index = match previous {
            Some(previous) if self.heaps.get(previous).can_adopt(&clock)? => previous,
            _ => {
                let index = self.orphan_or_new_shard(&clock, is_small(size))?;
                self.orphans[usize::from(is_small(size))].extend(previous);
                index
            }
        };
        self.shard(index).assign(ext::ordering::stream_id(stream), clock);
        self.shards.by_slot.get_or_grow(slot_of(stream, size)).store(index + 1, Relaxed);
        Ok(index)
    }

    fn orphan_or_new_shard(&mut self, clock: &Clock, is_for_small_blocks: bool) -> Result<u32> {
        let PoolState { orphans, heaps, .. } = &mut **self;
        let orphans = &mut orphans[usize::from(is_for_small_blocks)];
        for _ in 0..orphans.len().min(MAX_ORPHAN_TRIES) {
            let orphan = orphans[0];
            if heaps.get(orphan).can_adopt(clock)? {
                orphans.pop_front();
                return Ok(orphan);
            }
            orphans.rotate_left(1);
        }
        self.shards.locks.get_or_grow(self.heaps.len() as usize);
        Ok(self.heaps.push(|heap| Shard::new(heap, is_for_small_blocks)))
    }

    /// Detaches the shards that have no memory from their streams, so that the pool does not keep
    /// those streams' events alive.
    pub(crate) fn detach_empty_shards(&mut self) {
        self.collect_shards();
        for index in 0..self.heaps.len() {
            self.heaps.get_mut(index).detach_if_empty();
        }
    }
}
