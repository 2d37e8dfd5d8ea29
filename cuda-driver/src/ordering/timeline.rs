//! One stream's epochs, and the turns in which work is queued on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::fences::{Cover, Fence, Fences};
use super::tracker::Claim;
use super::{Access, Pending, Stamp, Tracker};
use crate::raw::RawStream;
use crate::sync::{AtomicU64, Mutex, MutexGuard, lock, try_lock};
use crate::{Error, ErrorKind, Result};

/// How many other streams a stream remembers having waited for. Forgetting one costs a wait.
const REMEMBERED: usize = 256;

/// A number that is never given out again, and never 0.
fn unique() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub(crate) struct Timeline {
    /// Ours, since the driver reuses handles.
    pub(crate) id: u64,
    pub(crate) stream: RawStream,
    pub(super) fences: Fences,
    /// The current epoch, if it is stamped and there has been no turn since `stamp` said so; else
    /// 0. A turn clears it before its driver calls, which the driver orders with those of other
    /// threads.
    open: AtomicU64,
    /// Whether someone wants to see work finish that has no fence. A hint, so it needs no ordering.
    is_fence_due: AtomicBool,
    /// The nanoseconds that a future last waited for it, if that was long. Also a hint.
    pub(crate) usual_wait: std::sync::atomic::AtomicU64,
    state: Mutex<State>,
}

struct State {
    epoch: u64,
    /// Whether some tracker bears `epoch`, or an earlier one that has no fence and may be running.
    is_stamped: bool,
    /// Whether the stream is being captured or is gone. It then takes no stamps and no fences.
    is_suspended: bool,
    /// Other streams' ids, each with the latest epoch that this one is ordered after.
    waited: BTreeMap<u64, u64>,
}

/// The sole right to queue work on a stream.
pub(crate) struct Turn<'a> {
    timeline: &'a Timeline,
    state: MutexGuard<'a, State>,
    /// Whether the work is to be followed by a fence at once.
    is_hot: bool,
}

impl Timeline {
    pub(crate) fn new(stream: RawStream) -> Arc<Self> {
        let epoch = unique();
        let state = State { epoch, is_stamped: false, is_suspended: false, waited: [].into() };
        let (open, is_fence_due, state) = (AtomicU64::new(0), false.into(), Mutex::new(state));
        Arc::new(Self {
            id: unique(),
            stream,
            fences: Fences::new(epoch),
            open,
            is_fence_due,
            usual_wait: 0.into(),
            state,
        })
    }

    /// A turn for work that uses no memory.
    #[inline]
    pub(crate) fn turn(&self) -> Turn<'_> {
        self.turn_with(lock(&self.state))
    }

    #[inline]
    fn turn_with<'a>(&'a self, state: MutexGuard<'a, State>) -> Turn<'a> {
        self.open.store(0, Relaxed);
        // A foreign stream can vanish or be out of another thread's reach, so it is never lazy.
        Turn { timeline: self, state, is_hot: self.stream.is_foreign }
    }

    /// A turn for someone other than the stream's user, if one can be had without waiting.
    pub(super) fn spare_turn(&self) -> Option<Turn<'_>> {
        Some(self.turn_with(try_lock(&self.state)?)).filter(Turn::is_reachable)
    }

    /// An epoch that covers all that has been queued, tracked or not. None during a capture.
    #[inline]
    pub(super) fn stamp(&self) -> Result<Option<u64>> {
        match self.open.load(Relaxed) {
            0 => self.stamp_in_turn(),
            epoch => Ok(Some(epoch)),
        }
    }

    fn stamp_in_turn(&self) -> Result<Option<u64>> {
        let mut turn = self.turn();
        if turn.is_suspended() {
            return Ok(None);
        }
        let epoch = turn.state.epoch;
        turn.state.is_stamped = true;
        if turn.is_hot || turn.is_fence_due() {
            turn.fence()?;
        } else {
            self.open.store(epoch, Relaxed);
        }
        Ok(Some(epoch))
    }

    /// Whether the work of `epoch` has finished. Asks the driver, but never blocks, and so records
    /// nothing: if a fence is missing, the stream's next turn is asked for it.
    pub(super) fn probe(&self, epoch: u64) -> Result<bool> {
        if let Some(has_finished) = self.fences.poll(epoch)? {
            return Ok(has_finished);
        }
        if let Some(mut turn) = self.spare_turn()
            && self.stream.is_idle()?
        {
            turn.set_idle();
            return Ok(true);
        }
        self.is_fence_due.store(true, Relaxed);
        Ok(false)
    }

    /// Whether all of the stream's work is known to have finished. Never blocks, and gives false
    /// while another thread is queueing work.
    pub(crate) fn is_idle(&self) -> bool {
        let Some(state) = try_lock(&self.state) else { return false };
        let is_idle = if state.is_suspended || self.stream.is_foreign {
            self.fences.has_reached_all()
        } else {
            self.stream.is_idle()
        };
        matches!(is_idle, Ok(true))
    }

    /// Ends the epoch of work that has no fence, for a caller who is about to wait for the whole
    /// device and will then call [`set_reached`](Self::set_reached). Never blocks.
    pub(crate) fn end_unfenced_epoch(&self) -> Option<u64> {
        self.spare_turn().filter(|turn| turn.state.is_stamped).map(|mut turn| turn.end_epoch())
    }

    /// A turn in which the stream is ordered after all that conflicts with `uses`, and they are
    /// stamped. If the turn is suspended, neither has happened.
    pub(crate) fn turn_for<'a>(
        self: &Arc<Self>,
        uses: impl Iterator<Item = (&'a Tracker, Access)> + Clone,
    ) -> Result<Turn<'_>> {
        let mut turn = self.turn();
        let Some(unfenced) = turn.claim(self, uses.clone())? else { return Ok(turn) };
        // Recording needs the other stream's lock and can block, so ours is let go meanwhile.
        drop(turn);
        unfenced.timeline.cover(unfenced.epoch)?;

        // Streams that other threads keep stamping with are held still, or we might never win.
        let mut rivals: Vec<Arc<Self>> = Vec::new();
        loop {
            let (before, after) = rivals.split_at(rivals.partition_point(|r| r.id < self.id));
            let before = Self::hold_still(before)?;
            let mut turn = self.turn();
            let after = Self::hold_still(after)?;
            let Some(unfenced) = turn.claim(self, uses.clone())? else { return Ok(turn) };
            drop((before, turn, after));
            unfenced.timeline.cover(unfenced.epoch)?;
            if let Err(at) = rivals.binary_search_by_key(&unfenced.timeline.id, |r| r.id) {
                rivals.insert(at, unfenced.timeline);
            }
        }
    }

    /// Calls `queue` once the stream is ordered after `pending`, and makes that the stream's work
    /// up to here. During a capture it does neither, and returns None.
    pub(crate) fn queue_for<R>(
        self: &Arc<Self>,
        pending: &mut Pending,
        queue: impl FnOnce() -> Result<R>,
    ) -> Result<Option<R>> {
        let mut tracker = Tracker::new(pending.clone());
        let turn = self.turn_for([(&tracker, Access::Write)].into_iter())?;
        if turn.is_suspended() {
            return Ok(None);
        }
        let queued = queue();
        *pending = tracker.take_pending();
        turn.finish(false).and(queued).map(Some)
    }

    fn hold_still(timelines: &[Arc<Self>]) -> Result<Vec<Turn<'_>>> {
        let mut turns = Vec::from_iter(timelines.iter().map(|timeline| timeline.turn()));
        turns.iter_mut().filter(|turn| turn.is_reachable()).try_for_each(Turn::hand_off)?;
        Ok(turns)
    }

    /// A fence after the work of `epoch`, recorded now if need be. None if that has finished.
    pub(super) fn cover(&self, epoch: u64) -> Result<Option<Fence>> {
        let mut turn = None;
        loop {
            match (self.fences.find(epoch), &mut turn) {
                (Cover::Finished, _) => return Ok(None),
                (Cover::Recorded(fence), _) => return Ok(Some(fence)),
                // Whoever has the turn may be about to record it, so look again.
                (Cover::Missing, None) => turn = Some(self.turn()),
                (Cover::Missing, Some(turn)) if turn.is_reachable() => {
                    return turn.fence().map(Some);
                }
                (Cover::Missing, Some(_)) => {
                    let message = "this memory was last used on a stream that failed to record an \
                                   event afterwards, so there is no telling when it is free";
                    return Err(Error::new(ErrorKind::Other, message));
                }
            }
        }
    }

    /// Blocks until the stream has reached `fence`, which is one of its own.
    pub(crate) fn wait_for(&self, fence: &Fence) -> Result<()> {
        fence.event.synchronize()?;
        self.set_reached(fence.epoch);
        Ok(())
    }

    /// The stream has been seen to reach the end of `epoch`.
    pub(crate) fn set_reached(&self, epoch: u64) {
        self.fences.set_finished(epoch);
    }
}

impl Turn<'_> {
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.state.is_suspended
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.state.epoch
    }

    /// Whether `tracker` already bears a stamp for this use. If all of some work's do, that work
    /// can be queued with no more ado unless a fence is due: the stream is not suspended, and no
    /// tracker asks for a fence.
    #[inline]
    pub(crate) fn covers(&self, tracker: &Tracker, access: Access) -> bool {
        tracker.is_stamped(self.state.epoch, access)
    }

    /// Adds this turn's work to `pending`. The turn must have stamped a use, and be of `timeline`.
    #[inline]
    pub(crate) fn add_to(&self, timeline: &Arc<Timeline>, pending: &mut Pending) {
        debug_assert!(self.state.is_stamped && std::ptr::eq(self.timeline, &**timeline));
        pending.include(timeline, self.state.epoch);
    }

    /// Whether the epoch is to end before more work is queued.
    #[inline]
    pub(crate) fn is_fence_due(&self) -> bool {
        self.timeline.is_fence_due.load(Relaxed)
    }

    /// Hand off first, since a suspended stream can record no fence.
    pub(crate) fn set_suspended(&mut self, is_suspended: bool) {
        self.state.is_suspended = is_suspended;
    }

    /// Whether someone other than the stream's user may record on it.
    fn is_reachable(&self) -> bool {
        !self.is_suspended() && !self.timeline.stream.is_foreign
    }

    /// Ends the epoch with a fence.
    pub(crate) fn fence(&mut self) -> Result<Fence> {
        let fence = self.timeline.fences.record(&self.timeline.stream, self.state.epoch)?;
        self.advance();
        Ok(fence)
    }

    /// Ends the epoch of `timeline`, whose turn this is, and returns all its work so far.
    pub(crate) fn fence_all(&mut self, timeline: &Arc<Timeline>) -> Result<Pending> {
        let mut work = Pending::default();
        work.include(timeline, self.state.epoch);
        self.fence().map(|_| work)
    }

    /// Gives every stamp so far its fence, so that none has to wait behind what is queued next.
    pub(crate) fn hand_off(&mut self) -> Result<()> {
        if self.state.is_stamped { self.fence().map(drop) } else { Ok(()) }
    }

    /// Ends the epoch and returns it, for a caller who has another way to see its work finish. The
    /// next fence covers that work too.
    pub(crate) fn end_epoch(&mut self) -> u64 {
        std::mem::replace(&mut self.state.epoch, unique())
    }

    /// Ends the epoch with no fence, since the stream has been seen to be idle in this turn.
    pub(crate) fn set_idle(&mut self) {
        self.timeline.fences.set_finished(self.state.epoch);
        self.advance();
    }

    /// Ends the turn, after its work was queued or failed to be.
    #[inline]
    pub(crate) fn finish(mut self, is_hot: bool) -> Result<()> {
        if is_hot || self.is_hot { self.hand_off() } else { Ok(()) }
    }

    fn advance(&mut self) {
        self.timeline.is_fence_due.store(false, Relaxed);
        (self.state.epoch, self.state.is_stamped) = (unique(), false);
    }

    /// Waits for what conflicts with `uses` and stamps them, or returns a stamp that has no fence.
    fn claim<'a>(
        &mut self,
        timeline: &Arc<Timeline>,
        uses: impl Iterator<Item = (&'a Tracker, Access)> + Clone,
    ) -> Result<Option<Stamp>> {
        if self.is_suspended() {
            return Ok(None);
        }
        if self.is_fence_due() {
            self.fence()?;
        }
        let outcome = self.claim_each(timeline, uses);
        if !matches!(outcome, Ok(None)) && timeline.stream.is_foreign {
            self.hand_off()?;
        }
        outcome
    }

    fn claim_each<'a>(
        &mut self,
        timeline: &Arc<Timeline>,
        uses: impl Iterator<Item = (&'a Tracker, Access)> + Clone,
    ) -> Result<Option<Stamp>> {
        let mut has_earlier_work = self.state.is_stamped;
        let mut left = uses.clone().peekable();
        while let Some(&(tracker, access)) = left.peek() {
            if self.covers(tracker, access) {
                left.next();
                continue;
            }
            let epoch = self.state.epoch;
            let stamp = match tracker.claim(timeline, epoch, access, |s| self.is_after(s))? {
                Claim::Behind(stamp) => stamp,
                Claim::Granted { is_hot } => {
                    self.state.is_stamped = true;
                    self.is_hot |= is_hot;
                    left.next();
                    continue;
                }
            };
            let fence = match stamp.timeline.fences.find(stamp.epoch) {
                Cover::Finished => continue,
                Cover::Missing => return Ok(Some(stamp)),
                Cover::Recorded(fence) => fence,
            };
            // A late fence for earlier work must not land behind this wait. The epoch changes, so
            // the uses are all stamped again.
            if std::mem::take(&mut has_earlier_work) {
                self.fence()?;
                left = uses.clone().peekable();
            }
            timeline.stream.wait(&fence.event)?;
            self.state.waited.insert(stamp.timeline.id, fence.epoch);
        }
        // Only now, since these uses may have needed more waits than are remembered.
        while self.state.waited.len() > REMEMBERED {
            self.state.waited.pop_first();
        }
        Ok(None)
    }

    fn is_after(&self, stamp: &Stamp) -> bool {
        let waited = self.state.waited.get(&stamp.timeline.id);
        stamp.has_finished() || waited.is_some_and(|&epoch| epoch >= stamp.epoch)
    }
}
