//! The public [`Pool`], and its implementation of [`MemoryResource`].

use std::alloc::Layout;
use std::fmt;
use std::sync::Arc;

use cuda_driver::{Device, MemoryKind, Stream, ext};
use cuda_sys::Result;

use super::heap::{GRANULE, NodeId};
use super::inner::SharedPool;
use super::policy;
use super::shards::Allocation;
use crate::resource::{Block, MemoryResource, check_device};

/// The token of a block of no bytes. The token of any other block is its node's id.
const EMPTY_BLOCK: u64 = u64::MAX;

/// A memory resource that keeps freed memory for reuse, so that allocating and freeing usually make
/// no driver call.
///
/// Each stream reuses the memory that it has freed, by best fit, without waiting and under a lock
/// of its own. When that is not enough, the pool takes memory that other streams have finished
/// with, and then grows, so independent streams stay independent. Once it holds well over the most
/// that has been live, it makes blocks out of scattered idle memory before it grows any further.
///
/// When it cannot grow, or has already taken an eighth of the device's memory only to avoid waits,
/// it hands out memory that other streams are still using, unless
/// [`may_wait`](crate::PoolBuilder::may_wait) is false. The block's first use then waits for just
/// those streams.
///
/// Freeing does not block the host. Allocating blocks only if memory has to be given back first,
/// either to an upstream that waits when it frees, or by other pools and arenas because the device
/// or its [budget](crate::MemoryBudget) is full. It then blocks until the work on that memory has
/// finished.
///
/// Blocks are aligned to at least 512 bytes, as textures require. Clones refer to the same pool.
/// The pool gives memory back on [`trim`](MemoryResource::trim), and when it and all of its buffers
/// have been dropped. Both block until the work on that memory has finished. It also gives memory
/// back above its [release threshold](crate::PoolBuilder::release_threshold), and when another
/// allocation finds the device or its budget full.
#[derive(Clone)]
pub struct Pool(pub(super) Arc<SharedPool>);

/// The current sizes of a [`Pool`], and counts of what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStatistics {
    /// The total size of the allocated blocks, each rounded up to a multiple of 512 bytes.
    pub live_bytes: usize,
    /// The memory that the pool has taken from its source, whether live or free.
    pub held_bytes: usize,
    /// The highest that `live_bytes` has been. So that streams need no shared counter, this adds up
    /// separate peaks for each stream's blocks of less than 1 MiB and for its other blocks. It is
    /// too high if those did not coincide, but never more than `peak_held_bytes`.
    pub peak_live_bytes: usize,
    /// The highest that `held_bytes` has been.
    pub peak_held_bytes: usize,
    /// The size of the largest free range, whichever streams have used it.
    pub largest_free_bytes: usize,
    /// The most bytes that the pool may hold, if it has a limit.
    pub limit: Option<usize>,
    /// The number of blocks that were placed in memory that other streams had finished with.
    pub trades: u64,
    /// The number of blocks that were placed in memory that other streams were still using.
    pub waits: u64,
    /// The total size of the free memory that has been mapped again at another address.
    pub remapped_bytes: u64,
}

impl Pool {
    /// Returns a consistent snapshot of the pool's figures. Makes no driver call, but briefly holds
    /// up other threads that use the pool.
    pub fn statistics(&self) -> PoolStatistics {
        let mut state = self.0.shards.lock_state();
        PoolStatistics {
            live_bytes: state.live() as usize,
            held_bytes: state.held as usize,
            peak_live_bytes: state.peak_live as usize,
            peak_held_bytes: state.peak_held as usize,
            largest_free_bytes: state.largest_run() as usize,
            limit: (state.limit != u64::MAX).then_some(state.limit as usize),
            trades: state.cross_stream_reuses,
            waits: state.waits,
            remapped_bytes: state.remapped,
        }
    }

    /// Lowers the peaks in the [statistics](Self::statistics) to the current figures, so that one
    /// phase of a program can be measured.
    pub fn reset_peaks(&self) {
        self.0.shards.lock_state().reset_peaks();
    }

    /// Releases free memory until the pool holds at most `bytes`. Blocks until the work on the free
    /// memory has finished. A slab or chunk that contains a live block is not released, so the pool
    /// may still hold more afterwards. In a host callback, this does nothing.
    pub fn trim_to(&self, bytes: usize) {
        self.0.trim_to(bytes as u64);
    }

    /// Serves every request that the fast path did not: misses, empty blocks, large alignments, and
    /// calls that are not allowed.
    #[inline(never)]
    fn allocate_slowly(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::base::check()?;
        check_device(&self.0.device, stream)?;
        let size = padded(layout.size());
        let align = layout.align() as u64;
        if size == 0 {
            return Ok(Block { token: EMPTY_BLOCK, ..Block::new(align.max(GRANULE), layout) });
        }
        let shards = &self.0.shards;
        let allocate = |size| {
            // `allocate` has already tried the fast path, unless the alignment is large.
            if align > GRANULE
                && let Some(block) = shards.allocate(stream, size)
            {
                return Ok(block);
            }
            self.allocate_after_miss(stream, size, layout.size())
        };
        // Try without padding first. Blocks of one size tend to be aligned by themselves, and the
        // padding might not fit under the limit.
        let mut block = allocate(size)?;
        if block.address & (align - 1) != 0 {
            shards.free(block.id, block.pending);
            let oversized = allocate(size + (align - GRANULE))?;
            let start = oversized.address.next_multiple_of(align);
            block = shards.shrink(oversized, &(start..start + size));
        }
        Ok(into_block(block, layout))
    }

    /// Fails at once, without a lock, if the pool is known to be too full. Otherwise asks the
    /// policy.
    #[inline(always)]
    fn allocate_after_miss(
        &self,
        stream: &Stream,
        size: u64,
        requested: usize,
    ) -> Result<Allocation> {
        ext::reclaim::run_deferred();
        if let Some(mut shortage) = self.0.shards.last_failure.shortage_for(size)
            && self.0.on_pressure.is_none()
        {
            shortage.requested = requested;
            return Err(shortage.into());
        }
        policy::handle_miss(&self.0, stream, size, requested)
    }
}

/// Rounds a size up to a multiple of the granule.
#[inline(always)]
fn padded(size: usize) -> u64 {
    (size as u64 + (GRANULE - 1)) & !(GRANULE - 1)
}

#[inline(always)]
fn into_block(Allocation { address, id, pending }: Allocation, layout: Layout) -> Block {
    Block { address, layout, token: id.to_bits(), pending }
}

// SAFETY: each range belongs to one heap, which hands it out once at a time, together with all the
// work that was pending when any part of it was freed. A range is unmapped only after that work has
// finished, or else goes back to the upstream together with that work.
unsafe impl MemoryResource for Pool {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        if layout.size() > 0
            && layout.align() as u64 <= GRANULE
            && ext::base::is_allowed()
            && let Some(block) = self.0.shards.allocate(stream, padded(layout.size()))
        {
            return Ok(into_block(block, layout));
        }
        self.allocate_slowly(stream, layout)
    }

    unsafe fn deallocate(&self, Block { token, pending, .. }: Block) {
        if token != EMPTY_BLOCK {
            self.0.shards.free(NodeId::from_bits(token), pending);
        }
    }

    #[inline]
    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        match &self.0.upstream {
            Some(upstream) => upstream.is_reachable_from(device),
            None => ext::device::reaches(device, &self.0.device),
        }
    }

    /// Does the same as [`trim_to(0)`](Pool::trim_to).
    fn trim(&self) {
        self.trim_to(0);
    }

    fn serves(&self, device: &Device) -> bool {
        *device == self.0.device
    }

    /// The bytes lower what the pool may hold, and are not in its [statistics](Pool::statistics).
    fn charge(&self, bytes: usize) -> Result<()> {
        self.0.charge(bytes)
    }

    fn refund(&self, bytes: usize) {
        self.0.refund(bytes);
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PoolStatistics { live_bytes: live, held_bytes: held, .. } = self.statistics();
        write!(f, "pool of {:?} with {live} bytes live of {held}", self.0.device)
    }
}
