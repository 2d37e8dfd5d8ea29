//! An adaptor that limits the number of live bytes.

use std::alloc::Layout;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_driver::{Result, Shortage, Stream, ext};
use scopeguard::ScopeGuard;

use super::shared::{Shared, impl_debug};
use crate::resource::{Block, MemoryResource, forward_to_upstream};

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
    /// Counts `size` more bytes as live and calls `take`, which takes them from the upstream. Fails
    /// instead if they would exceed the limit.
    fn spend<R>(&self, size: usize, take: impl FnOnce() -> Result<R>) -> Result<R> {
        // Buffers that were dropped in host callbacks count as live until their frees have run.
        ext::reclaim::run_deferred();
        let add = |live: usize| live.checked_add(size).filter(|&sum| sum <= self.limit);
        if let Err(live) = self.live.fetch_update(Relaxed, Relaxed, add) {
            let mut shortage = Shortage::default();
            shortage.requested = size;
            shortage.live = live;
            shortage.held = live;
            shortage.largest_free = self.limit - live;
            shortage.limit = self.limit;
            return Err(shortage.into());
        }
        // Refund the bytes if the upstream fails or panics.
        let refund = scopeguard::guard(size, |size| self.refund(size));
        let taken = take()?;
        ScopeGuard::into_inner(refund);
        Ok(taken)
    }

    fn refund(&self, size: usize) {
        let _ = self.live.fetch_update(Relaxed, Relaxed, |live| Some(live.saturating_sub(size)));
    }
}

impl Limited {
    /// Wraps `upstream`, and allows at most `limit` live bytes.
    pub fn new(upstream: impl MemoryResource, limit: usize) -> Self {
        Self(Shared::new(upstream, Quota { limit, live: AtomicUsize::new(0) }))
    }

    /// The bytes that are allocated through this adaptor or [charged](MemoryResource::charge) to
    /// it, including allocations in progress.
    pub fn live_bytes(&self) -> usize {
        self.0.state.live.load(Relaxed)
    }
}

// SAFETY: blocks pass to and from the upstream unchanged.
unsafe impl MemoryResource for Limited {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        self.0.state.spend(layout.size(), || self.0.upstream.allocate(stream, layout))
    }

    unsafe fn deallocate(&self, block: Block) {
        // Refund the bytes afterwards, even if the upstream panics.
        let _refund = scopeguard::guard(block.layout.size(), |size| self.0.state.refund(size));
        // SAFETY: `allocate` took the block from the upstream, and did not change it.
        unsafe { self.0.upstream.deallocate(block) };
    }

    fn charge(&self, bytes: usize) -> Result<()> {
        self.0.state.spend(bytes, || self.0.upstream.charge(bytes))
    }

    fn refund(&self, bytes: usize) {
        self.0.state.refund(bytes);
        self.0.upstream.refund(bytes);
    }

    forward_to_upstream!(this => this.0.upstream, except charges);
}

impl_debug!(Limited);
