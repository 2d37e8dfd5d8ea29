//! Counting against a pool's limit the memory that arenas hold in its place.

use cuda_driver::{ErrorKind, ext};
use cuda_sys::Result;

use super::inner::PoolInner;
use crate::budget::RoomSearch;

impl PoolInner {
    /// Counts `bytes` against the limit, and against the upstream's.
    pub(super) fn charge(&self, bytes: usize) -> Result<()> {
        self.take_room(bytes as u64)?;
        let Some(upstream) = &self.upstream else { return Ok(()) };
        let charged = upstream.charge(bytes).or_else(|error| {
            if error.kind() != ErrorKind::OutOfMemory {
                return Err(error);
            }
            // To the upstream, the pool's free slabs are live.
            self.trim_without_deadlock(0);
            upstream.charge(bytes)
        });
        charged.inspect_err(|_| self.return_room(bytes as u64))
    }

    pub(super) fn refund(&self, bytes: usize) {
        self.return_room(bytes as u64);
        if let Some(upstream) = &self.upstream {
            upstream.refund(bytes);
        }
    }

    /// Takes `bytes` of the room under the limit. If there is too little, the pool releases its
    /// free memory, then idle arenas give up theirs, and then it asks its pressure callback.
    fn take_room(&self, bytes: u64) -> Result<()> {
        let mut has_trimmed = false;
        let mut search = RoomSearch::new(self.account, None);
        loop {
            // A pool that is growing has counted on the room that there was when it began.
            let backing = self.backing.lock();
            let mut state = self.shards.lock_state();
            let exact = state.charged_exactly.saturating_add(bytes);
            let more = self.whole_pages(exact) - state.charged;
            if more <= state.room() {
                state.charged_exactly = exact;
                state.charged += more;
                return Ok(());
            }
            let keep = state.could_fit(more).then(|| state.limit - state.charged - more);
            let has_arenas = state.charged > 0;
            let shortage = state.shortage(bytes as usize);
            drop((state, backing));
            match keep {
                Some(keep) if !has_trimmed => {
                    self.trim_without_deadlock(keep);
                    has_trimmed = true;
                }
                _ if (has_arenas && search.release(1)) || self.ask_callback(&shortage) => {
                    has_trimmed = false;
                }
                _ => return Err(shortage.into()),
            }
        }
    }

    fn return_room(&self, bytes: u64) {
        let mut state = self.shards.lock_state();
        state.charged_exactly = state.charged_exactly.saturating_sub(bytes);
        state.charged = self.whole_pages(state.charged_exactly);
        self.shards.last_failure.clear();
    }

    /// Rounds a total of charges up. A mapped pool may have only one chunk that the limit cuts
    /// short, so its room must not change by parts of a page.
    fn whole_pages(&self, bytes: u64) -> u64 {
        bytes.checked_next_multiple_of(self.page_size).unwrap_or(u64::MAX)
    }

    /// Trims the pool to `keep` bytes, but waits for no work that may be waiting for this thread.
    fn trim_without_deadlock(&self, keep: u64) {
        self.release_idle(keep);
        if !ext::reclaim::is_signal_awaited() {
            self.trim_to(keep);
        }
    }
}
