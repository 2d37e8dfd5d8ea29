//! The fences that one stream has recorded, and how far the stream is known to have got.
//!
//! A stream's work is divided into numbered *epochs*, and a *fence* is an event that ends one. To
//! wait for the work of an epoch, one needs an event that was recorded after that work. Any fence
//! of the same or a later epoch will do, and the earliest makes for the shortest wait. So the
//! fences are kept in a list that is sorted by epoch.
//!
//! Whenever a fence is seen to have been reached, its epoch is stored in one atomic number.
//! Questions about that epoch and all earlier ones then need no driver call and no fence, so old
//! fences can be removed and their events recorded again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use cuda_sys::Result;
use cuda_sys::ext::rank;

use crate::base::{AtomicU64, Mutex};
use crate::device::{RawEvent, RawStream};

/// The oldest fence's event is considered for reuse only once the list is this long. By then the
/// stream has usually reached it, so the query is seldom wasted.
const MIN_FENCES_BEFORE_REUSE: usize = 8;

/// An event that follows all of a stream's work up to and including `epoch`.
#[derive(Clone)]
pub(crate) struct Fence {
    pub(crate) epoch: u64,
    /// The event is never recorded again while another clone of this `Arc` exists.
    pub(crate) event: Arc<RawEvent>,
}

/// The result of looking for a fence after the work of some epoch.
pub(super) enum FenceSearch {
    /// The work is known to have finished, so it needs no fence.
    Finished,
    /// This is the earliest fence after the work.
    Recorded(Fence),
    /// No fence has been recorded after the work yet.
    Missing,
}

/// The fences of one stream.
pub(super) struct Fences {
    /// All work up to and including this epoch has finished.
    finished: AtomicU64,
    /// Sorted by ascending epoch.
    recorded: Mutex<VecDeque<Fence>, { rank::FENCES }>,
}

impl Fences {
    /// Creates the list for a stream whose first epoch is `first`. The stream has no work in
    /// earlier epochs, so those count as finished.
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

    /// Looks for the earliest fence after the work of `epoch`. Makes no driver call.
    pub(super) fn find(&self, epoch: u64) -> FenceSearch {
        let recorded = self.recorded.lock();
        if self.has_finished(epoch) {
            return FenceSearch::Finished;
        }
        let position = recorded.partition_point(|fence| fence.epoch < epoch);
        match recorded.get(position) {
            Some(fence) => FenceSearch::Recorded(fence.clone()),
            None => FenceSearch::Missing,
        }
    }

    /// Asks the driver whether the work of `epoch` has finished. Returns `None` if there is no
    /// fence to query.
    pub(super) fn poll(&self, epoch: u64) -> Result<Option<bool>> {
        let fence = match self.find(epoch) {
            FenceSearch::Finished => return Ok(Some(true)),
            FenceSearch::Missing => return Ok(None),
            FenceSearch::Recorded(fence) => fence,
        };
        let is_done = fence.event.is_done()?;
        if is_done {
            self.set_finished(fence.epoch);
        }
        Ok(Some(is_done))
    }

    /// Asks the driver whether the stream has reached its latest fence. True if there is none.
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
        // Recording blocks while the stream's queue is full, so the list must not be locked here.
        stream.record(&event)?;
        let fence = Fence { epoch, event };
        self.recorded.lock().push_back(fence.clone());
        Ok(fence)
    }

    /// Removes old fences that the stream has reached. Returns the event of the last one removed
    /// for reuse, unless somebody else still holds it.
    fn take_finished(&self) -> Result<Option<Arc<RawEvent>>> {
        let mut recorded = self.recorded.lock();
        let mut spare = None;
        while recorded.len() >= MIN_FENCES_BEFORE_REUSE
            && (self.has_finished(recorded[0].epoch) || recorded[0].event.is_done()?)
        {
            self.set_finished(recorded[0].epoch);
            spare = recorded.pop_front().map(|fence| fence.event);
        }
        let Some(mut event) = spare else { return Ok(None) };
        let is_unique = Arc::get_mut(&mut event).is_some();
        Ok(is_unique.then_some(event))
    }
}
