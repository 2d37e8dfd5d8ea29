//! Remembers that the pool is full, so that the next request can fail without taking a lock.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cuda_sys::Shortage;

/// It is written only while the pool state is locked. A reader that races with a writer can get a
/// mix of the figures of two failures.
#[derive(Default)]
pub(crate) struct LastFailure {
    /// Requests of this size or more are known to fail. It is 0 if no request is known to.
    min_size: AtomicUsize,
    live: AtomicUsize,
    held: AtomicUsize,
    largest_free: AtomicUsize,
    limit: AtomicUsize,
}

impl LastFailure {
    /// Records that requests of `size` or more fail until something is freed.
    ///
    /// The pool state must have stayed locked since it gave `shortage`. All shards are then
    /// collected, so the next free has to lock the state, and that clears the record.
    pub(crate) fn record(&self, size: u64, shortage: &Shortage) {
        self.live.store(shortage.live, Relaxed);
        self.held.store(shortage.held, Relaxed);
        self.largest_free.store(shortage.largest_free, Relaxed);
        self.limit.store(shortage.limit, Relaxed);
        self.min_size.store(size as usize, Release);
    }

    #[inline]
    pub(crate) fn clear(&self) {
        if self.min_size.load(Relaxed) != 0 {
            self.min_size.store(0, Relaxed);
        }
    }

    /// Returns the pool's figures, without `requested`, if a request of `size` is known to fail.
    #[inline]
    pub(crate) fn shortage_for(&self, size: u64) -> Option<Shortage> {
        let min_size = self.min_size.load(Acquire);
        if min_size == 0 || (size as usize) < min_size {
            return None;
        }
        let mut shortage = Shortage::default();
        shortage.live = self.live.load(Relaxed);
        shortage.held = self.held.load(Relaxed);
        shortage.largest_free = self.largest_free.load(Relaxed);
        shortage.limit = self.limit.load(Relaxed);
        Some(shortage)
    }
}
