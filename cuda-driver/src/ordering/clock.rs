//! Work on one known stream, as a plain number.

use std::sync::Arc;
use std::{mem, ptr};

use cuda_sys::Result;

use super::last_use::{LastUse, LastUses};
use super::pending::{Pending, has_finished};
use super::timeline::Timeline;

const MOST_SPARES: usize = 1024;

/// Turns one stream's pending work into an epoch and back, so that a pool can tag free memory with
/// numbers. A later epoch covers an earlier one, and 0 is no work. It does not keep the stream
/// alive.
pub struct Clock {
    timeline: Arc<Timeline>,
    /// How many more references to `timeline` it owns. They came in with pending work and go out
    /// with it again, which saves two atomic updates for each allocation.
    spares: usize,
}

impl Clock {
    pub(crate) fn new(timeline: &Arc<Timeline>) -> Self {
        Self { timeline: timeline.clone(), spares: 0 }
    }

    /// The epoch that covers `pending`. Gives it back if other streams may be at work on it.
    #[inline(always)]
    pub fn epoch_of(&mut self, pending: Pending) -> Result<u64, Pending> {
        match pending.0 {
            LastUses::Other(None) => Ok(0),
            LastUses::One(LastUse { timeline, epoch })
                if Arc::ptr_eq(&timeline, &self.timeline) =>
            {
                if self.spares < MOST_SPARES {
                    mem::forget(timeline);
                    self.spares += 1;
                }
                Ok(epoch)
            }
            stamps => self.epoch_of_shared(Pending(stamps)),
        }
    }

    #[inline(never)]
    fn epoch_of_shared(&self, mut pending: Pending) -> Result<u64, Pending> {
        if !has_finished(&pending, self.timeline.id) {
            return Err(pending);
        }
        Ok(pending.find(&self.timeline).map_or(0, |own| own.epoch))
    }

    /// The work up to the end of `epoch`, which came from [`epoch_of`](Self::epoch_of).
    #[inline(always)]
    pub fn pending(&mut self, epoch: u64) -> Pending {
        if epoch <= self.finished() {
            return Pending::default();
        }
        let timeline = self.take_spare().unwrap_or_else(|| self.timeline.clone());
        Pending(LastUses::One(LastUse { timeline, epoch }))
    }

    #[inline(always)]
    fn take_spare(&mut self) -> Option<Arc<Timeline>> {
        self.spares = self.spares.checked_sub(1)?;
        // SAFETY: the copy stands for a reference to the same timeline that was forgotten.
        Some(unsafe { ptr::read(&self.timeline) })
    }

    /// The latest epoch that is known to have finished. That is at least every epoch that any
    /// stream had before this one was made. Makes no driver call.
    #[inline]
    pub fn finished(&self) -> u64 {
        self.timeline.fences.finished()
    }

    /// Asks the driver whether `epoch` has finished. Never blocks.
    pub fn probe(&self, epoch: u64) -> Result<bool> {
        Ok(epoch <= self.finished() || self.timeline.poll(epoch)?)
    }
}

impl Drop for Clock {
    fn drop(&mut self) {
        while self.take_spare().is_some() {}
    }
}
