//! Who has used one allocation.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::lease::Share;
use super::{Pending, Stamp, Timeline};
use crate::sync::{AtomicU64, Mutex, lock};
use crate::{Error, ErrorKind, Result};

/// For how many uses memory stays hot after it crossed streams, at first and at most.
const FIRST_HEAT: u16 = 16;
const MOST_HEAT: u16 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read = 0,
    Write = 1,
}

pub(crate) struct Tracker {
    /// The epoch and access of the latest stamp, as `epoch << 1 | access`, or 0. Only the holder
    /// of that epoch's stream can act on it, and that lock orders it.
    latest: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What every use waits for: the last write, or all that the previous owner left behind.
    writers: Pending,
    /// Reads since then, which only a write waits for.
    readers: Pending,
    /// Work that stands beside those two, and has to be settled before they are looked at.
    #[allow(clippy::box_collection, reason = "it keeps every allocation small")]
    shares: Option<Box<Vec<Share>>>,
    /// How many more uses get a fence right after them. A late fence also covers unrelated work,
    /// which would halve the throughput of a double-buffered pipeline.
    heat: u16,
    /// What `heat` was last set to.
    full_heat: u16,
    /// How many other processes, libraries or handles may use the memory at any time.
    exports: u32,
    host_guards: usize,
}

impl State {
    #[inline]
    fn settle(&mut self, is_due: impl Fn(&Share) -> bool) {
        let Some(shares) = &mut self.shares else { return };
        for share in shares.extract_if(.., |share| is_due(share)) {
            let is_write = share.access == Access::Write;
            let work = if is_write { &mut self.writers } else { &mut self.readers };
            work.grow(|work| share.settle(work));
        }
    }

    fn conflicts(&mut self, access: Access) -> Pending {
        self.settle(|share| share.conflicts_with(access));
        let mut conflicts = self.writers.clone();
        if access == Access::Write {
            conflicts.merge(self.readers.clone());
        }
        conflicts
    }
}

pub(super) enum Claim {
    /// `is_hot` asks for a fence right after the work.
    Granted { is_hot: bool },
    /// The stream must first wait for this.
    Behind(Stamp),
}

impl Tracker {
    /// A tracker for memory that `earlier` work may still touch.
    #[inline]
    pub(crate) fn new(earlier: Pending) -> Self {
        let latest = match &earlier.0[..] {
            [only] => only.epoch << 1 | Access::Write as u64,
            _ => 0,
        };
        let state = State { writers: earlier, ..State::default() };
        Self { latest: AtomicU64::new(latest), state: Mutex::new(state) }
    }

    /// Whether it already bears a stamp that stands for this use.
    #[inline]
    pub(super) fn is_stamped(&self, epoch: u64, access: Access) -> bool {
        let latest = self.latest.load(Relaxed);
        latest >> 1 == epoch && latest & 1 >= access as u64
    }

    /// Makes the next use take the slow path, on which more is checked.
    pub(crate) fn forget_latest(&self) {
        self.latest.store(0, Relaxed);
    }

    /// Stamps a use, unless it conflicts with work that the stream `is_after` not.
    pub(super) fn claim(
        &self,
        timeline: &Arc<Timeline>,
        epoch: u64,
        access: Access,
        is_after: impl Fn(&Stamp) -> bool,
    ) -> Result<Claim> {
        let state = &mut *lock(&self.state);
        if state.host_guards > 0 {
            let message = "the device cannot use memory while the host holds a guard on it";
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }

        state.settle(|share| share.conflicts_with(access));
        let readers = if access == Access::Write { &state.readers.0[..] } else { &[] };
        let mut has_crossed = false;
        for stamp in state.writers.0.iter().chain(readers) {
            if stamp.timeline.id != timeline.id {
                if !is_after(stamp) {
                    return Ok(Claim::Behind(stamp.clone()));
                }
                has_crossed = true;
            }
        }

        let stamp = || Stamp { timeline: timeline.clone(), epoch };
        if access == Access::Write {
            state.readers = Pending::default();
            state.writers.0.retain(|stamp| stamp.timeline.id == timeline.id);
            match state.writers.0.first_mut() {
                Some(own) => own.epoch = epoch,
                None => state.writers.0.push(stamp()),
            }
        } else if let Some(own) = state.readers.find(timeline) {
            own.epoch = epoch;
            has_crossed = false;
        } else {
            state.readers.grow(|readers| readers.0.push(stamp()));
        }
        self.latest.store(epoch << 1 | access as u64, Relaxed);

        if has_crossed {
            // Memory that cooled and crosses again has longer stages than we allowed for.
            if state.heat == 0 {
                state.full_heat = (state.full_heat * 2).clamp(FIRST_HEAT, MOST_HEAT);
            }
            state.heat = state.full_heat;
        }
        let is_hot = state.heat > 0;
        state.heat = state.heat.saturating_sub(1);
        Ok(Claim::Granted { is_hot })
    }

    /// Lets `share` stand for the use that has just been stamped. False if the host has got in.
    pub(super) fn add_share(&self, share: Share) -> bool {
        let mut state = lock(&self.state);
        // There was no claim to do this if the tracker bore the stamp already.
        state.settle(|other| other.is_rival_of(&share));
        let is_free = state.host_guards == 0;
        if is_free {
            state.shares.get_or_insert_default().push(share);
        }
        is_free
    }

    pub(super) fn settle(&self, is_due: impl Fn(&Share) -> bool) {
        lock(&self.state).settle(is_due);
    }

    /// Keeps streams off the memory until `release_host`, and waits for conflicting work.
    pub(crate) fn hold_for_host(&self, access: Access) -> Result<()> {
        let mut state = lock(&self.state);
        if state.exports > 0 {
            let message =
                "the host can have no guard on memory that other processes or libraries can use";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        state.host_guards += 1;
        self.latest.store(0, Relaxed);
        state.settle(|_| true);
        let conflicts = state.conflicts(access);
        drop(state);
        conflicts.wait().inspect_err(|_| self.release_host())
    }

    pub(crate) fn release_host(&self) {
        lock(&self.state).host_guards -= 1;
    }

    /// The work so far that `access` would have to wait for.
    pub(crate) fn conflicts(&self, access: Access) -> Pending {
        lock(&self.state).conflicts(access)
    }

    /// Adds work that the free must be ordered after, to a tracker that takes no more uses.
    pub(crate) fn inherit(&self, pending: Pending) {
        lock(&self.state).writers.grow(|writers| writers.merge(pending));
    }

    /// Adds a use that has been queued already, in whatever order with the others.
    pub(crate) fn add(&self, work: Pending, access: Access) {
        let state = &mut *lock(&self.state);
        self.latest.store(0, Relaxed);
        state.settle(|_| true);
        let known = if access == Access::Write { &mut state.writers } else { &mut state.readers };
        known.grow(|known| known.merge(work));
    }

    /// Refuses guards until `end_export`. Fails if there is one.
    pub(crate) fn export(&self) -> Result<()> {
        let mut state = lock(&self.state);
        if state.host_guards > 0 {
            let message = "memory cannot be shared while the host holds a guard on it";
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }
        state.exports = state.exports.saturating_add(1);
        Ok(())
    }

    pub(crate) fn end_export(&self) {
        let mut state = lock(&self.state);
        // Once the count has been lost, it stays exported.
        state.exports -= u32::from(state.exports != u32::MAX);
    }

    pub(crate) fn is_exported(&self) -> bool {
        lock(&self.state).exports > 0
    }

    /// All the work that a free must be ordered after. Any lease has ended by then.
    #[inline]
    pub(crate) fn take_pending(&mut self) -> Pending {
        let state = self.state.get_mut().unwrap_or_else(|poison| poison.into_inner());
        let mut pending = mem::take(&mut state.writers);
        if !state.readers.0.is_empty() {
            pending.merge(mem::take(&mut state.readers));
        }
        pending
    }
}
