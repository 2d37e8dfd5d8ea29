//! Moving managed memory to the device ahead of its first use.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Location, MemoryKind, Result, Stream, ext};

use super::{Shared, share};
use crate::resource::forward_questions;
use crate::resource::{Block, MemoryResource};

/// Queues a prefetch of each new block of managed memory to its stream's device, so that the first
/// kernel takes no page faults. It leaves that out during a capture.
#[derive(Clone)]
pub struct Prefetching(Arc<Shared<()>>);

impl Prefetching {
    /// Prefetches what `upstream` hands out.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless that is managed memory.
    pub fn new(upstream: impl MemoryResource) -> Result<Self> {
        match upstream.kind() {
            MemoryKind::Managed => Ok(Self(share(upstream, ()))),
            kind => Err(invalid(format!("only managed memory can be prefetched, not {kind}"))),
        }
    }
}

// SAFETY: blocks pass through with the prefetch added to their pending work.
unsafe impl MemoryResource for Prefetching {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let mut block = self.0.upstream.allocate(stream, layout)?;
        let (address, to) = (block.address, Location::Device(stream.device().clone()));
        // SAFETY: the block is managed memory, and stays so until its pending work has finished.
        let prefetch = || unsafe { ext::memory::prefetch(stream, address, layout.size(), &to) };
        if layout.size() > 0
            && let Err(error) = ext::ordering::queue_eagerly(stream, &mut block.pending, prefetch)
        {
            // SAFETY: the block is as it came, with all of its work.
            unsafe { self.deallocate(block) };
            return Err(error);
        }
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: the block came from the upstream.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_questions!(this => this.0.upstream);
}

debug_by_name!(Prefetching);
