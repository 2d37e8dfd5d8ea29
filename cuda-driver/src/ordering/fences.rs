//! The events that one stream has recorded, and how far it is known to have got.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use cuda_sys::Result;
use cuda_sys::ext::rank;

use crate::base::{AtomicU64, Mutex};
use crate::device::{RawEvent, RawStream};

/// Older fences are reused once there are this many, so that the query usually finds them done.
const KEPT: usize = 8;

/// An event that follows all of a stream's work up to and including `epoch`.
#[derive(Clone)]
pub(crate) struct Fence {
    pub(crate) epoch: u64,
    /// Never recorded again while anyone else holds it.
    pub(crate) event: Arc<RawEvent>,
}

pub(super) enum FenceSearch {
    Finished,
    Recorded(Fence),
    Missing,
}

pub(super) struct Fences {
    /// All work up to and including this epoch has finished.
    finished: AtomicU64,
    /// By ascending epoch.
    recorded: Mutex<VecDeque<Fence>, { rank::FENCES }>,
}

impl Fences {
    /// No work bears an epoch before `first`.
    pub(super) fn new(first: u64) -> Self {
        Self { finished: AtomicU64::new(first - 1), recorded: Mutex::new(VecDeque::new()) }
    }

    #[inline]
    pub(super) fn finished(&self) -> u64 {
        self.finished.load(Acquire)
    }

    #[inline]
    pub(super) fn has_finished(&self, epoch: u64) -> bool {
        epoch <= self.finished()
    }

    pub(super) fn set_finished(&self, epoch: u64) {
        self.finished.fetch_max(epoch, AcqRel);
    }

    /// The earliest fence after the work of `epoch`.
    pub(super) fn find(&self, epoch: u64) -> FenceSearch {
        let recorded = self.recorded.lock();
        if self.has_finished(epoch) {
            return FenceSearch::Finished;
        }
        let fence = recorded.get(recorded.partition_point(|fence| fence.epoch < epoch));
        fence.cloned().map_or(FenceSearch::Missing, FenceSearch::Recorded)
    }

    /// Whether the work of `epoch` has finished. None if it has no fence to ask.
    pub(super) fn poll(&self, epoch: u64) -> Result<Option<bool>> {
        Ok(match self.find(epoch) {
            FenceSearch::Finished => Some(true),
            FenceSearch::Missing => None,
            FenceSearch::Recorded(fence) => {
                let is_done = fence.event.is_done()?;
                if is_done {
                    self.set_finished(fence.epoch);
                }
                Some(is_done)
            }
        })
    }

    /// Whether the latest fence has been reached.
    pub(super) fn has_reached_all(&self) -> Result<bool> {
        let latest = self.recorded.lock().back().map_or(0, |fence| fence.epoch);
        Ok(self.poll(latest)? == Some(true))
    }

    /// Records a fence for `epoch`. The caller holds the stream's lock.
    pub(super) fn record(&self, stream: &RawStream, epoch: u64) -> Result<Fence> {
        let event = match self.take_finished()? {
            Some(event) => event,
            None => Arc::new(stream.new_event()?),
        };
        // This blocks while the stream's queue is full, so the list is not locked.
        stream.record(&event)?;
        let fence = Fence { epoch, event };
        self.recorded.lock().push_back(fence.clone());
        Ok(fence)
    }

    /// Forgets old fences that have finished, and returns the event of one.
    fn take_finished(&self) -> Result<Option<Arc<RawEvent>>> {
        let mut recorded = self.recorded.lock();
        let mut spare = None;
        while recorded.len() >= KEPT
            && (self.has_finished(recorded[0].epoch) || recorded[0].event.is_done()?)
        {
            self.set_finished(recorded[0].epoch);
            spare = recorded.pop_front().map(|fence| fence.event);
        }
        Ok(spare.and_then(|mut event| Arc::get_mut(&mut event).is_some().then_some(event)))
    }
}
