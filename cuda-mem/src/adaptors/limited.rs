//! An adaptor that limits the number of live bytes.

use std::alloc::Layout;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_driver::{Result, Stream, ext};
use scopeguard::ScopeGuard;

use super::shared::{Shared, impl_debug};
use crate::resource::{Block, MemoryResource, forward_to_upstream, out_of_memory_at_limit};

/// Fails any allocation that would take the live bytes over a limit.
///
/// It counts the bytes that were requested, and not the memory that its upstream holds. To limit
/// that memory, give a [`Pool`](crate::Pool) a [limit](crate::PoolBuilder::limit).
#[derive(Clone)]
pub struct Limited(Arc<Shared<Quota>>);

struct Quota {
    limit: usize,
    live: AtomicUsize,
}

impl Quota {
    /// Counts `size` more bytes as live, or fails if they would exceed the limit.
    fn charge(&self, size: usize) -> Result<()> {
        let add = |live: usize| live.checked_add(size).filter(|&sum| sum <= self.limit);
        match self.live.fetch_update(Relaxed, Relaxed, add) {
            Ok(_) => Ok(()),
            Err(live) => Err(out_of_memory_at_limit(size, live, live, self.limit)),
        }
    }

    fn refund(&self, size: usize) {
        self.live.fetch_sub(size, Relaxed);
    }
}

impl Limited {
    /// Wraps `upstream`, and allows at most `limit` live bytes.
    pub fn new(upstream: impl MemoryResource, limit: usize) -> Self {
        Self(Shared::new(upstream, Quota { limit, live: AtomicUsize::new(0) }))
    }

    /// The bytes that are allocated through this adaptor, including allocations in progress.
    pub fn live_bytes(&self) -> usize {
        self.0.state.live.load(Relaxed)
    }
}

// SAFETY: blocks pass to and from the upstream unchanged.
unsafe impl MemoryResource for Limited {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        // Buffers that were dropped in host callbacks count as live until their frees have run.
        ext::reclaim::run_deferred();
        let quota = &self.0.state;
        quota.charge(layout.size())?;
        // Refund the bytes if the upstream fails or panics.
        let refund = scopeguard::guard(layout.size(), |size| quota.refund(size));
        let block = self.0.upstream.allocate(stream, layout)?;
        ScopeGuard::into_inner(refund);
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) {
        // Refund the bytes afterwards, even if the upstream panics.
        let _refund = scopeguard::guard(block.layout.size(), |size| self.0.state.refund(size));
        // SAFETY: `allocate` took the block from the upstream, and did not change it.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_to_upstream!(this => this.0.upstream);
}

impl_debug!(Limited);
