//! Points in streams' work.

use std::fmt;
use std::sync::Arc;

use super::stamps::Stamps;
use super::{Fence, Timeline};
use crate::Result;
use crate::raw::RawStream;

/// The work of one stream up to the end of one epoch.
#[derive(Clone)]
pub(crate) struct Stamp {
    pub(super) timeline: Arc<Timeline>,
    pub(super) epoch: u64,
}

impl Stamp {
    #[inline]
    pub(super) fn has_finished(&self) -> bool {
        self.timeline.fences.has_finished(self.epoch)
    }

    fn wait(&self) -> Result<()> {
        self.timeline.cover(self.epoch)?.map_or(Ok(()), |fence| self.timeline.wait_for(&fence))
    }
}

/// Queued work that may still touch some memory. The default is none.
#[derive(Clone, Default)]
pub struct Pending(
    /// At most one for each stream.
    pub(super) Stamps,
);

impl Pending {
    /// Blocks until the work has finished.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted. After any
    /// error the work may still be running, so leak its memory.
    pub fn wait(&self) -> Result<()> {
        crate::process::check()?;
        self.0.iter().try_for_each(Stamp::wait)
    }

    /// Waits for each stream in turn, whether or not waiting for the others fails.
    pub(crate) fn waits(&self) -> impl Iterator<Item = impl Fn() -> Result<()>> {
        self.0.iter().map(|stamp| || stamp.wait())
    }

    /// A fence after each stream's part, unless that is known to have finished.
    pub(crate) fn fences(&self) -> Result<Vec<(Arc<Timeline>, Fence)>> {
        let fence = |Stamp { timeline, epoch }: &Stamp| {
            timeline.cover(*epoch).map(|fence| Some((timeline.clone(), fence?))).transpose()
        };
        self.0.iter().filter_map(fence).collect()
    }

    /// Adds the work of `other`. Makes no driver call.
    #[inline]
    pub fn merge(&mut self, other: Self) {
        match (&mut self.0, &other.0) {
            (Stamps::One(known), Stamps::One(stamp))
                if Arc::ptr_eq(&known.timeline, &stamp.timeline) =>
            {
                known.epoch = known.epoch.max(stamp.epoch);
            }
            _ => self.merge_all(&other.0),
        }
    }

    fn merge_all(&mut self, stamps: &[Stamp]) {
        stamps.iter().for_each(|stamp| self.include(&stamp.timeline, stamp.epoch));
    }

    pub(super) fn include(&mut self, timeline: &Arc<Timeline>, epoch: u64) {
        match self.find(timeline) {
            Some(known) => known.epoch = known.epoch.max(epoch),
            None => self.0.push(Stamp { timeline: timeline.clone(), epoch }),
        }
    }

    #[inline]
    pub(super) fn find(&mut self, timeline: &Timeline) -> Option<&mut Stamp> {
        self.0.iter_mut().find(|stamp| std::ptr::eq(&*stamp.timeline, timeline))
    }

    /// Adds all that has been queued on `timeline`. False, and nothing added, during a capture.
    #[inline]
    pub(crate) fn add(&mut self, timeline: &Arc<Timeline>) -> Result<bool> {
        let Some(epoch) = timeline.stamp()? else { return Ok(false) };
        // Usually it has the stamp already, and then nothing is written.
        if !matches!(&self.0, Stamps::One(known) if known.epoch == epoch) {
            self.include(timeline, epoch);
        }
        Ok(true)
    }

    /// Calls `queue` in a turn of the one stream that has all of the work, if that can take more
    /// at once.
    pub(crate) fn follow<R>(&self, queue: impl FnOnce(&RawStream) -> R) -> Option<R> {
        let [only] = &self.0[..] else { return None };
        let _turn = only.timeline.spare_turn()?;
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
            let is_reached = |stamp: &Stamp| stamp.timeline.fences.poll(stamp.epoch);
            self.0.retain(|stamp| !matches!(is_reached(stamp), Ok(Some(true))));
        }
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
        if !stamp.timeline.probe(stamp.epoch)? {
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
