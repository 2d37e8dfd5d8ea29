//! Pending work on one known stream, stored as a plain number. The [parent module](super) defines
//! the terms.
//!
//! A pool has to remember the work that may still use each free block. A [`Pending`] holds a
//! counted reference to each stream's timeline, which is costly to store and to merge for every
//! block. But nearly all blocks are used and freed on one stream. For those, the pool keeps one
//! [`Clock`] for the stream, and stores only an epoch with each block.

use std::sync::Arc;
use std::{mem, ptr};

use cuda_sys::Result;

use super::last_use::{LastUse, LastUses};
use super::pending::{Pending, has_finished};
use super::timeline::Timeline;

/// The most spare references to its timeline that a clock keeps.
const MAX_SPARES: usize = 1024;

/// Converts one stream's pending work to an epoch and back.
///
/// A later epoch includes the work of all earlier ones, and epoch 0 means no work. A clock does not
/// keep its stream alive.
pub struct Clock {
    timeline: Arc<Timeline>,
    /// How many references to `timeline` the clock owns besides that field. `epoch_of` keeps the
    /// reference of the work that it consumes, and `pending` hands it out again. That saves two
    /// atomic updates for each allocation.
    spares: usize,
}

impl Clock {
    pub(crate) fn new(timeline: &Arc<Timeline>) -> Self {
        Self { timeline: timeline.clone(), spares: 0 }
    }

    /// Returns the epoch that includes `pending`. If `pending` has work on other streams that is
    /// not known to have finished, returns it unchanged as the error.
    #[inline(always)]
    pub fn epoch_of(&mut self, pending: Pending) -> Result<u64, Pending> {
        match pending.0 {
            LastUses::Other(None) => Ok(0),
            LastUses::One(LastUse { timeline, epoch })
                if Arc::ptr_eq(&timeline, &self.timeline) =>
            {
                if self.spares < MAX_SPARES {
                    mem::forget(timeline);
                    self.spares += 1;
                }
                Ok(epoch)
            }
            last_uses => self.epoch_of_shared(Pending(last_uses)),
        }
    }

    /// The slow path of [`epoch_of`](Self::epoch_of), for work that involves other streams.
    #[inline(never)]
    fn epoch_of_shared(&self, mut pending: Pending) -> Result<u64, Pending> {
        if !has_finished(&pending, self.timeline.id) {
            return Err(pending);
        }
        Ok(pending.find(&self.timeline).map_or(0, |own| own.epoch))
    }

    /// Returns the stream's work up to the end of `epoch`, which came from
    /// [`epoch_of`](Self::epoch_of).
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
        // SAFETY: `epoch_of` forgot one reference to this timeline for each spare. The copy takes
        // over one of those, so the reference count stays right.
        Some(unsafe { ptr::read(&self.timeline) })
    }

    /// Returns the latest epoch that is known to have finished, with no driver call. The result is
    /// never less than an epoch that any stream had before this stream was created.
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
