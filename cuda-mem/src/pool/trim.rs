//! Giving spare memory back: on request, for the budget, and when the pool is dropped.
//! `pool/mod.rs` defines *spare*, *unit* and *run*.

use std::mem;

use cuda_driver::{MemoryKind, Pending, ext};
use cuda_sys::Result;

use super::backing::{Backing, BackingGuard};
use super::inner::{PoolInner, SharedPool};
use crate::budget::{Account, Cache, Holder};

impl PoolInner {
    /// Blocks until the work on the spare units has finished, and then releases them until the pool
    /// holds at most `keep` bytes.
    pub(super) fn trim_to(&self, keep: u64) {
        if !ext::base::is_allowed() {
            return;
        }
        ext::reclaim::run_deferred();
        // The caller could do nothing about an error, and memory that is not released stays usable.
        let _ = ext::base::retry_once(|| self.try_trim_to(keep));
    }

    /// Does nothing if this thread has the backing, which is so when the pool's upstream calls
    /// this.
    fn try_trim_to(&self, keep: u64) -> Result<()> {
        let Some(backing) = self.backing.lock() else { return Ok(()) };
        let work_on_old_mappings = backing.work_on_old_mappings();
        // No lock is held during the wait, so other threads can use the pool and grow it.
        drop(backing);
        let mut state = self.shards.lock_state();
        if state.held > keep {
            let (_, mut work) = state.spare_bytes_and_work();
            work.merge(work_on_old_mappings);
            state.unlocked(|| work.wait())?;
        }
        drop(state);
        if let Some(mut backing) = self.backing.lock() {
            self.release_finished_units(&mut backing, keep)?;
        }
        Ok(())
    }

    /// Takes the backing for somebody other than the pool's user. A pool of slabs is left alone
    /// while it is calling its upstream, which may take any time. It is also left alone while a
    /// stream is waiting for a signal, because its upstream may wait for the whole device when it
    /// frees.
    fn lock_from_outside(&self) -> Option<BackingGuard<'_>> {
        match self.backing {
            Backing::Mapped(_) => self.backing.lock(),
            Backing::Slabs(_) if ext::reclaim::is_signal_awaited() => None,
            Backing::Slabs(_) => self.backing.try_lock(),
        }
    }

    /// See [`Cache::release_idle`].
    pub(super) fn release_idle(&self, keep: u64) {
        let is_above = self.shards.lock_state().held > keep;
        if is_above && let Some(mut backing) = self.lock_from_outside() {
            // Memory that is not released stays usable.
            let _ = self.release_finished_units(&mut backing, keep);
        }
    }

    /// See [`Cache::releasable`].
    fn releasable(&self) -> Option<(u64, Pending)> {
        let backing = self.lock_from_outside()?;
        let (bytes, mut work) = self.shards.lock_state().spare_bytes_and_work();
        work.merge(backing.work_on_old_mappings());
        Some((bytes, work))
    }

    /// Releases spare units whose work has finished, until the pool holds at most `keep` bytes.
    fn release_finished_units(&self, backing: &mut BackingGuard, keep: u64) -> Result<()> {
        let mut state = self.shards.lock_state();
        let mut query = state.new_query(None);
        let units = state.spare_units(&mut query)?;
        // Units go from the top of a run, which leaves the rest of the run in one piece.
        let mut first_released = units.len();
        let mut remaining = state.held;
        while remaining > keep && first_released > 0 {
            first_released -= 1;
            remaining -= units[first_released].size();
        }
        // SAFETY: a query for no stream accepts only units on which all work has finished.
        let result = unsafe { backing.release(&mut state, &units[first_released..]) };
        state.detach_empty_shards();
        state.peak_demand = state.peak_demand.min(state.held);
        result
    }

    /// See [`Cache::live_bytes`].
    fn live_bytes(&self) -> Option<(Holder, usize, usize)> {
        let mut state = self.shards.lock_state();
        let live = state.live();
        self.upstream.is_none().then_some((self.holder, live as usize, state.peak_live as usize))
    }

    /// The pool's destructor. It releases all memory once the work on that has finished.
    pub(super) fn close(self) {
        ext::base::clean_up(move || {
            if let Some((holder, _, peak)) = self.live_bytes() {
                self.account.keep_peak_live(holder, peak);
            }
            let (bytes, work) = self.releasable().unwrap_or_default();
            let device = (self.kind == MemoryKind::Device).then_some(&self.device);
            ext::reclaim::wait_and_free(
                work,
                ext::reclaim::FreedBytes::new(device, bytes as usize),
                move || {
                    self.trim_to(0);
                    // Blocks that were never given back stay valid, so their upstream must stay
                    // alive.
                    if self.shards.lock_state().held > 0 {
                        mem::forget(self.backing);
                    }
                },
            );
        });
    }
}

impl Cache for SharedPool {
    fn account(&self) -> Option<&'static Account> {
        (self.kind == MemoryKind::Device).then_some(self.account)
    }

    fn release_threshold(&self) -> Option<u64> {
        self.release_threshold
    }

    fn releasable(&self) -> Option<(u64, Pending)> {
        PoolInner::releasable(self)
    }

    fn release_idle(&self, keep: u64) {
        PoolInner::release_idle(self, keep);
    }

    fn live_bytes(&self) -> Option<(Holder, usize, usize)> {
        PoolInner::live_bytes(self)
    }

    fn reset_peaks(&self) {
        self.shards.lock_state().reset_peaks();
    }
}
