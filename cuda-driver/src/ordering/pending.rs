//! Points in streams' work.

use std::fmt;
use std::sync::Arc;

use super::Timeline;
use super::fences::Cover;
use super::stamps::Stamps;
use crate::Result;

/// The work of one stream up to the end of one epoch.
#[derive(Clone)]
pub(crate) struct Stamp {
    pub(super) timeline: Arc<Timeline>,
    pub(super) epoch: u64,
}

impl Stamp {
    /// Asks the driver, but records nothing: work with no fence after it counts as unfinished.
    fn poll(&self) -> bool {
        match self.timeline.fences.find(self.epoch) {
            Cover::Finished => true,
            Cover::Recorded(fence) if fence.event.is_done().unwrap_or(false) => {
                self.timeline.fences.set_finished(fence.epoch);
                true
            }
            _ => false,
        }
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
        for stamp in stamps {
            match self.find(&stamp.timeline) {
                Some(known) => known.epoch = known.epoch.max(stamp.epoch),
                None => self.0.push(stamp.clone()),
            }
        }
    }

    #[inline]
    pub(super) fn find(&mut self, timeline: &Timeline) -> Option<&mut Stamp> {
        self.0.iter_mut().find(|stamp| std::ptr::eq(&*stamp.timeline, timeline))
    }

    /// Whether all of the work is on the stream with this id.
    #[inline]
    pub(crate) fn is_only_on(&self, stream: u64) -> bool {
        self.0.iter().all(|stamp| stamp.timeline.id == stream)
    }

    /// Records the fences that `poll` needs. Blocks while a stream's queue is full.
    pub(crate) fn fence(&self) -> Result<()> {
        self.0.iter().try_for_each(|stamp| stamp.timeline.cover(stamp.epoch).map(drop))
    }

    /// Forgets work whose fence has been reached, and says whether that was all. Never blocks.
    pub(crate) fn poll(&mut self) -> bool {
        self.0.retain(|stamp| !stamp.poll());
        self.0.is_empty()
    }
}

impl fmt::Debug for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pending(on {} streams)", self.0.len())
    }
}
