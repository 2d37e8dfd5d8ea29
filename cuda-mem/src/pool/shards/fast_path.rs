//! Allocating and freeing within one shard. While the shard is in its shard lock, as it is in a
//! warm pool, this takes no other lock.

use cuda_driver::{Pending, Stream, ext};
use cuda_sys::Result;

use super::lock::ShardGuard;
use super::shard::{Allocation, Shard};
use super::state::Shards;
use crate::pool::heap::{NodeId, Range};

impl Shards {
    /// Locks the stream's shard for blocks of `size` bytes. Returns `None` if it has none, or if
    /// that has been collected.
    #[inline(always)]
    fn lock_shard_of(&self, stream: &Stream, size: u64) -> Option<ShardGuard<'_, Shard>> {
        let shard = self.locks.get(self.index_hint(stream, size)? as usize)?.lock()?;
        (shard.stream == ext::ordering::stream_id(stream)).then_some(shard)
    }

    /// Allocates from the stream's own free memory, if its shard is in its shard lock.
    #[inline(always)]
    pub(crate) fn allocate(&self, stream: &Stream, size: u64) -> Option<Allocation> {
        self.lock_shard_of(stream, size)?.allocate(size)
    }

    /// If the stream's shard has pending frees, merges those that other streams have finished with,
    /// and tries to allocate again.
    #[inline]
    pub(crate) fn finish_frees_and_allocate(
        &self,
        stream: &Stream,
        size: u64,
    ) -> Result<Option<Allocation>> {
        match self.lock_shard_of(stream, size) {
            Some(mut shard) if shard.has_pending_frees() => shard.finish_frees_and_allocate(size),
            _ => Ok(None),
        }
    }

    /// Returns a block to the shard that it came from.
    #[inline(always)]
    pub(crate) fn free(&self, id: NodeId, pending: Pending) {
        match self.locks[id.heap as usize].lock() {
            Some(mut shard) => shard.free(id.node, pending),
            None => self.free_in_collected_shard(id, pending),
        }
    }

    #[inline(never)]
    fn free_in_collected_shard(&self, id: NodeId, pending: Pending) {
        let mut state = self.lock_state();
        state.shard(id.heap).free(id.node, pending);
        state.lend_shard(id.heap);
    }

    /// Frees the parts of a block that lie outside `range`. This always locks the pool state.
    pub(crate) fn shrink(&self, block: Allocation, range: &Range) -> Allocation {
        let index = block.id.heap;
        let mut state = self.lock_state();
        let block = state.shard(index).shrink(block, range);
        state.lend_shard(index);
        block
    }
}
