//! Statistics of what passes through.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::{Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};

use super::{Shared, share};
use crate::resource::forward_questions;
use crate::resource::{Block, MemoryResource};

/// Counts blocks, and the bytes that were asked for.
#[derive(Clone)]
#[doc(alias = "statistics")]
pub struct Counted(Arc<Shared<Mutex<Counts, { rank::ADAPTOR }>>>);

/// What a [`Counted`] has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// What is allocated.
    pub live_bytes: usize,
    /// The most that has been.
    pub peak_live_bytes: usize,
    /// All that ever was.
    pub total_bytes: u64,
    /// How many blocks are allocated.
    pub live_blocks: usize,
    /// The most that have been.
    pub peak_live_blocks: usize,
    /// All that ever were.
    pub total_blocks: u64,
    /// How many allocations failed.
    pub failures: u64,
}

impl Counted {
    /// Starts from zero.
    pub fn new(upstream: impl MemoryResource) -> Self {
        Self(share(upstream, Mutex::default()))
    }

    /// Its figures, all of one moment.
    pub fn counts(&self) -> Counts {
        *self.0.state.lock()
    }

    /// Lowers the peaks to what is live, so as to measure one phase of a program.
    pub fn reset_peaks(&self) {
        let counts = &mut *self.0.state.lock();
        (counts.peak_live_bytes, counts.peak_live_blocks) = (counts.live_bytes, counts.live_blocks);
    }
}

// SAFETY: blocks pass through unchanged.
unsafe impl MemoryResource for Counted {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::base::check()?;
        let block = self.0.upstream.allocate(stream, layout);
        let counts = &mut *self.0.state.lock();
        if block.is_err() {
            counts.failures += 1;
            return block;
        }
        counts.live_bytes += layout.size();
        counts.live_blocks += 1;
        counts.total_bytes = counts.total_bytes.saturating_add(layout.size() as u64);
        counts.total_blocks += 1;
        counts.peak_live_bytes = counts.peak_live_bytes.max(counts.live_bytes);
        counts.peak_live_blocks = counts.peak_live_blocks.max(counts.live_blocks);
        block
    }

    unsafe fn deallocate(&self, block: Block) {
        let mut counts = self.0.state.lock();
        counts.live_bytes -= block.layout.size();
        counts.live_blocks -= 1;
        drop(counts);
        // SAFETY: the block came from the upstream.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_questions!(this => this.0.upstream);
}

debug_by_name!(Counted);
