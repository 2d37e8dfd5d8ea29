//! Counting against a pool's limit the memory that arenas hold in its place.

use cuda_driver::ext;
use cuda_sys::Result;

use super::inner::PoolInner;

impl PoolInner {
    /// Takes `bytes` of the room under the limit. If there is too little, the pool releases free
    /// memory, and then asks its pressure callback.
    pub(super) fn charge(&self, bytes: u64) -> Result<()> {
        let mut has_trimmed = false;
        loop {
            // A pool that is growing has counted on the room that there was when it began.
            let backing = self.backing.lock();
            let mut state = self.shards.lock_state();
            if bytes <= state.room() {
                state.charged += bytes;
                return Ok(());
            }
            let keep = state.could_fit(bytes).then(|| state.limit - state.charged - bytes);
            let shortage = state.shortage(bytes as usize);
            drop((state, backing));
            match keep {
                Some(keep) if !has_trimmed => {
                    self.trim_without_deadlock(keep);
                    has_trimmed = true;
                }
                _ if self.ask_callback(&shortage) => has_trimmed = false,
                _ => return Err(shortage.into()),
            }
        }
    }

    pub(super) fn refund(&self, bytes: u64) {
        let mut state = self.shards.lock_state();
        state.charged = state.charged.saturating_sub(bytes);
        self.shards.last_failure.clear();
    }

    /// Trims the pool to `keep` bytes, but waits for no work that may be waiting for this thread.
    fn trim_without_deadlock(&self, keep: u64) {
        self.release_idle(keep);
        if !ext::reclaim::is_signal_awaited() {
            self.trim_to(keep);
        }
    }
}
