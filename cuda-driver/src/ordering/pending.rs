//! Points in streams' work.

use std::fmt;
use std::sync::Arc;

use cuda_sys::Result;

use super::fences::Fence;
use super::last_use::{LastUse, LastUses};
use super::timeline::{StreamLock, Timeline};
use crate::base::process;
use crate::device::RawStream;

/// Queued work that may still touch some memory. The default is none.
#[derive(Clone, Default)]
pub struct Pending(
    /// At most one for each stream.
    pub(super) LastUses,
);

impl Pending {
    /// Blocks until the work has finished.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted. After any
    /// error the work may still be running, so leak its memory.
    pub fn wait(&self) -> Result<()> {
        process::check()?;
        self.0.iter().try_for_each(LastUse::wait)
    }

    /// Waits for each stream in turn, whether or not waiting for the others fails.
    pub(crate) fn waits(&self) -> impl Iterator<Item = impl Fn() -> Result<()>> {
        self.0.iter().map(|stamp| || stamp.wait())
    }

    /// A fence after each stream's part, unless that is known to have finished.
    pub(crate) fn fences(&self) -> Result<Vec<(Arc<Timeline>, Fence)>> {
        let fence = |LastUse { timeline, epoch }: &LastUse| {
            timeline.fence_after(*epoch).map(|fence| Some((timeline.clone(), fence?))).transpose()
        };
        self.0.iter().filter_map(fence).collect()
    }

    /// Adds the work of `other`. Makes no driver call.
    #[inline]
    pub fn merge(&mut self, other: Self) {
        match (&mut self.0, &other.0) {
            (LastUses::One(known), LastUses::One(stamp))
                if Arc::ptr_eq(&known.timeline, &stamp.timeline) =>
            {
                known.epoch = known.epoch.max(stamp.epoch);
            }
            _ => self.merge_all(&other.0),
        }
    }

    fn merge_all(&mut self, stamps: &[LastUse]) {
        stamps.iter().for_each(|stamp| self.include(&stamp.timeline, stamp.epoch));
    }

    pub(super) fn include(&mut self, timeline: &Arc<Timeline>, epoch: u64) {
        match self.find(timeline) {
            Some(known) => known.epoch = known.epoch.max(epoch),
            None => self.0.push(LastUse { timeline: timeline.clone(), epoch }),
        }
    }

    #[inline]
    pub(super) fn find(&mut self, timeline: &Timeline) -> Option<&mut LastUse> {
        self.0.iter_mut().find(|stamp| std::ptr::eq(&*stamp.timeline, timeline))
    }

    /// Adds all that has been queued on `timeline`. False, and nothing added, during a capture.
    #[inline]
    pub(crate) fn add(&mut self, timeline: &Arc<Timeline>) -> Result<bool> {
        let Some(epoch) = timeline.current_epoch()? else { return Ok(false) };
        // Usually it has the stamp already, and then nothing is written.
        if !matches!(&self.0, LastUses::One(known) if known.epoch == epoch) {
            self.include(timeline, epoch);
        }
        Ok(true)
    }

    /// Calls `queue` in a turn of the one stream that has all of the work, if that can take more
    /// at once.
    pub(crate) fn follow<R>(&self, queue: impl FnOnce(&RawStream) -> R) -> Option<R> {
        let [only] = &self.0[..] else { return None };
        let _turn = only.timeline.try_lock_from_outside()?;
        Some(queue(&only.timeline.stream))
    }

    /// Calls `add`. Each time that doubles the number of streams, it forgets the work whose fence
    /// has been reached, so that streams which come and go leave nothing behind. Takes no stream's
    /// lock.
    #[inline]
    pub(crate) fn grow(&mut self, add: impl FnOnce(&mut Self)) {
        let limit = self.0.len().next_power_of_two().max(8);
        add(self);
        if self.0.len() > limit {
            let is_reached = |stamp: &LastUse| stamp.timeline.fences.poll(stamp.epoch);
            self.0.retain(|stamp| !matches!(is_reached(stamp), Ok(Some(true))));
        }
    }
}

impl StreamLock<'_> {
    /// Adds the work of the current epoch to `pending`. A use must have been noted under this lock.
    #[inline]
    pub(crate) fn add_work_to(&self, pending: &mut Pending) {
        debug_assert!(self.state.has_unfenced_uses);
        pending.include(self.timeline, self.state.epoch);
    }

    /// Records a fence, and returns all of the stream's work up to it.
    pub(crate) fn fence_all_work(&mut self) -> Result<Pending> {
        let mut work = Pending::default();
        work.include(self.timeline, self.state.epoch);
        self.record_fence()?;
        Ok(work)
    }
}

/// Whether all of `pending` is known to have finished, but for work on the stream with id `except`,
/// which may be 0 for none. Makes no driver call.
pub fn has_finished(pending: &Pending, except: u64) -> bool {
    pending.0.iter().all(|stamp| stamp.timeline.id == except || stamp.has_finished())
}

/// As [`has_finished`], but asks the driver. Never blocks.
///
/// # Errors
///
/// Only the [common ones](crate#errors).
pub fn probe(pending: &Pending, except: u64) -> Result<bool> {
    for stamp in pending.0.iter().filter(|stamp| stamp.timeline.id != except) {
        if !stamp.timeline.poll(stamp.epoch)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The id of the stream whose part of `pending` has the latest epoch.
pub fn latest_stream(pending: &Pending) -> Option<u64> {
    pending.0.iter().max_by_key(|stamp| stamp.epoch).map(|stamp| stamp.timeline.id)
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pending(on {} streams)", self.0.len())
    }
}
