//! An adaptor that keeps statistics of allocations.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::{Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};

use super::shared::{Shared, impl_debug};
use crate::resource::{Block, MemoryResource, forward_to_upstream};

/// Counts the blocks that are allocated through it, and the bytes that were requested for them.
/// The bytes include those that arenas have [charged](MemoryResource::charge) to it.
#[derive(Clone)]
#[doc(alias = "statistics")]
pub struct Counted(Arc<Shared<Mutex<Counts, { rank::ADAPTOR }>>>);

/// The statistics of a [`Counted`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// The bytes that are allocated now.
    pub live_bytes: usize,
    /// The highest value that `live_bytes` has had.
    pub peak_live_bytes: usize,
    /// The bytes of all allocations so far, including those that have been freed.
    pub total_bytes: u64,
    /// The number of blocks that are allocated now.
    pub live_blocks: usize,
    /// The highest value that `live_blocks` has had.
    pub peak_live_blocks: usize,
    /// The number of allocations so far, including those that have been freed.
    pub total_blocks: u64,
    /// The number of allocations that failed.
    pub failures: u64,
}

impl Counts {
    fn add_bytes(&mut self, bytes: usize) {
        self.live_bytes += bytes;
        self.total_bytes = self.total_bytes.saturating_add(bytes as u64);
        self.peak_live_bytes = self.peak_live_bytes.max(self.live_bytes);
    }
}

impl Counted {
    /// Wraps `upstream`. All counts start at zero.
    pub fn new(upstream: impl MemoryResource) -> Self {
        Self(Shared::new(upstream, Mutex::default()))
    }

    /// Returns a consistent snapshot of the counts.
    pub fn counts(&self) -> Counts {
        *self.0.state.lock()
    }

    /// Lowers the peaks to the current live counts, so that one phase of a program can be measured.
    pub fn reset_peaks(&self) {
        let counts = &mut *self.0.state.lock();
        counts.peak_live_bytes = counts.live_bytes;
        counts.peak_live_blocks = counts.live_blocks;
    }
}

// SAFETY: blocks pass to and from the upstream unchanged.
unsafe impl MemoryResource for Counted {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::base::check()?;
        let block = self.0.upstream.allocate(stream, layout);
        let counts = &mut *self.0.state.lock();
        if block.is_err() {
            counts.failures += 1;
            return block;
        }
        counts.add_bytes(layout.size());
        counts.live_blocks += 1;
        counts.total_blocks += 1;
        counts.peak_live_blocks = counts.peak_live_blocks.max(counts.live_blocks);
        block
    }

    unsafe fn deallocate(&self, block: Block) {
        let mut counts = self.0.state.lock();
        counts.live_bytes = counts.live_bytes.saturating_sub(block.layout.size());
        counts.live_blocks -= 1;
        drop(counts);
        // SAFETY: `allocate` took the block from the upstream, and did not change it.
        unsafe { self.0.upstream.deallocate(block) };
    }

    fn charge(&self, bytes: usize) -> Result<()> {
        self.0.upstream.charge(bytes)?;
        self.0.state.lock().add_bytes(bytes);
        Ok(())
    }

    fn refund(&self, bytes: usize) {
        let mut counts = self.0.state.lock();
        counts.live_bytes = counts.live_bytes.saturating_sub(bytes);
        drop(counts);
        self.0.upstream.refund(bytes);
    }

    forward_to_upstream!(this => this.0.upstream, except charges);
}

impl_debug!(Counted);
