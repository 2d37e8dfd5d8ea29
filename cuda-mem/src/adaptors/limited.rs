//! A cap on live bytes.

use std::alloc::Layout;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_driver::{Result, Stream, ext};

use super::{Shared, share};
use crate::resource::{Block, MemoryResource};
use crate::resource::{forward_questions, refusal_at_limit};

/// Refuses a block that would take the live bytes over a limit. It counts the bytes asked for, and
/// not what its upstream holds: for that, give a [`Pool`](crate::Pool) a limit.
#[derive(Clone)]
pub struct Limited(Arc<Shared<Quota>>);

struct Quota {
    limit: usize,
    live: AtomicUsize,
}

/// Gives bytes back to the quota when it is dropped, which it is also if the upstream panics.
struct Refund<'a> {
    live: &'a AtomicUsize,
    size: usize,
}

impl Drop for Refund<'_> {
    fn drop(&mut self) {
        self.live.fetch_sub(self.size, Relaxed);
    }
}

impl Limited {
    /// Allows `limit` bytes.
    pub fn new(upstream: impl MemoryResource, limit: usize) -> Self {
        Self(share(upstream, Quota { limit, live: 0.into() }))
    }

    /// What is allocated through it, or being allocated.
    pub fn live_bytes(&self) -> usize {
        self.0.state.live.load(Relaxed)
    }
}

// SAFETY: blocks pass through unchanged.
unsafe impl MemoryResource for Limited {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        // What was dropped in host callbacks still counts until then.
        ext::reclaim::run_deferred();
        let (Quota { limit, live }, size) = (&self.0.state, layout.size());
        let within = |live: usize| live.checked_add(size).filter(|sum| sum <= limit);
        if let Err(live) = live.fetch_update(Relaxed, Relaxed, within) {
            return Err(refusal_at_limit(size, live, live, *limit));
        }
        let refund = Refund { live, size };
        self.0.upstream.allocate(stream, layout).inspect(|_| mem::forget(refund))
    }

    unsafe fn deallocate(&self, block: Block) {
        let _refund = Refund { live: &self.0.state.live, size: block.layout.size() };
        // SAFETY: the block came from the upstream.
        unsafe { self.0.upstream.deallocate(block) };
    }

    forward_questions!(this => this.0.upstream);
}

debug_by_name!(Limited);
