//! Who has used one allocation.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::ext::rank;
use cuda_sys::{Error, ErrorKind, Result};

use super::access::Access;
use super::cached_entry::CachedEntry;
use super::last_use::LastUse;
use super::pending::Pending;
use super::timeline::Timeline;
use crate::base::{AtomicU64, Mutex};

/// For how many uses memory stays hot after it crossed streams, at first and at most.
const MIN_EAGER_USES: u16 = 16;
const MAX_EAGER_USES: u16 = 1024;

pub(crate) struct Tracker {
    /// The epoch and access of the latest stamp, as `epoch << 1 | access`, or 0. Only the holder
    /// of that epoch's stream can act on it, and that lock orders it.
    latest: AtomicU64,
    state: Mutex<State, { rank::TRACKER }>,
}

#[derive(Default)]
struct State {
    /// What every use waits for: the last write, or all that the previous owner left behind.
    writers: Pending,
    /// Reads since then, which only a write waits for.
    readers: Pending,
    /// Work that stands beside those two, and has to be flushed before they are looked at.
    #[allow(clippy::box_collection, reason = "it keeps every allocation small")]
    cached: Option<Box<Vec<CachedEntry>>>,
    /// How many more uses get a fence right after them. A late fence also covers unrelated work,
    /// which would halve the throughput of a double-buffered pipeline.
    eager_uses_left: u16,
    /// What `eager_uses_left` was last set to.
    eager_period: u16,
    /// How many other processes, libraries or handles may use the memory at any time.
    exports: u32,
    host_guards: usize,
}

impl State {
    #[inline]
    fn flush(&mut self, is_due: impl Fn(&CachedEntry) -> bool) {
        let Some(cached) = &mut self.cached else { return };
        for entry in cached.extract_if(.., |entry| is_due(entry)) {
            let is_write = entry.access == Access::Write;
            let work = if is_write { &mut self.writers } else { &mut self.readers };
            work.grow(|work| entry.flush(work));
        }
    }

    fn conflicts(&mut self, access: Access) -> Pending {
        self.flush(|entry| entry.access.conflicts_with(access));
        let mut conflicts = self.writers.clone();
        if access == Access::Write {
            conflicts.merge(self.readers.clone());
        }
        conflicts
    }
}

pub(super) enum NoteOutcome {
    /// `records_eagerly` asks for a fence right after the work.
    Noted { records_eagerly: bool },
    /// The stream must first wait for this.
    MustWaitFor(LastUse),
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
    pub(super) fn was_last_used_in(&self, epoch: u64, access: Access) -> bool {
        let latest = self.latest.load(Relaxed);
        latest >> 1 == epoch && latest & 1 >= access as u64
    }

    /// Makes the next use take the slow path, on which more is checked.
    pub(crate) fn forget_latest(&self) {
        self.latest.store(0, Relaxed);
    }

    /// LastUses a use, unless it conflicts with work that the stream `has_waited_for` not.
    pub(super) fn note_use(
        &self,
        timeline: &Arc<Timeline>,
        epoch: u64,
        access: Access,
        has_waited_for: impl Fn(&LastUse) -> bool,
    ) -> Result<NoteOutcome> {
        let state = &mut *self.state.lock();
        if state.host_guards > 0 {
            let message = "the device cannot use memory while the host holds a guard on it";
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }

        state.flush(|entry| entry.access.conflicts_with(access));
        let readers = if access == Access::Write { &state.readers.0[..] } else { &[] };
        let mut has_crossed = false;
        for stamp in state.writers.0.iter().chain(readers) {
            if stamp.timeline.id != timeline.id {
                if !has_waited_for(stamp) {
                    return Ok(NoteOutcome::MustWaitFor(stamp.clone()));
                }
                has_crossed = true;
            }
        }

        let stamp = || LastUse { timeline: timeline.clone(), epoch };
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
            if state.eager_uses_left == 0 {
                state.eager_period = (state.eager_period * 2).clamp(MIN_EAGER_USES, MAX_EAGER_USES);
            }
            state.eager_uses_left = state.eager_period;
        }
        let records_eagerly = state.eager_uses_left > 0;
        state.eager_uses_left = state.eager_uses_left.saturating_sub(1);
        Ok(NoteOutcome::Noted { records_eagerly })
    }

    /// Lets `entry` stand for the use that has just been stamped. False if the host has got in.
    pub(super) fn add_cached(&self, entry: CachedEntry) -> bool {
        let mut state = self.state.lock();
        // There was no note_use to do this if the tracker bore the stamp already.
        state.flush(|other| other.conflicts_with_entry(&entry));
        let is_free = state.host_guards == 0;
        if is_free {
            state.cached.get_or_insert_default().push(entry);
        }
        is_free
    }

    pub(super) fn flush(&self, is_due: impl Fn(&CachedEntry) -> bool) {
        self.state.lock().flush(is_due);
    }

    /// Keeps streams off the memory until `release_host`, and waits for conflicting work.
    pub(crate) fn hold_for_host(&self, access: Access) -> Result<()> {
        let mut state = self.state.lock();
        if state.exports > 0 {
            let message =
                "the host can have no guard on memory that other processes or libraries can use";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        state.host_guards += 1;
        self.latest.store(0, Relaxed);
        state.flush(|_| true);
        let conflicts = state.conflicts(access);
        drop(state);
        conflicts.wait().inspect_err(|_| self.release_host())
    }

    pub(crate) fn release_host(&self) {
        self.state.lock().host_guards -= 1;
    }

    /// The work so far that `access` would have to wait for.
    pub(crate) fn conflicts(&self, access: Access) -> Pending {
        self.state.lock().conflicts(access)
    }

    /// Adds work that the free must be ordered after, to a tracker that takes no more uses.
    pub(crate) fn inherit(&self, pending: Pending) {
        self.state.lock().writers.grow(|writers| writers.merge(pending));
    }

    /// Adds a use that has been queued already, in whatever order with the others.
    pub(crate) fn add(&self, work: Pending, access: Access) {
        let state = &mut *self.state.lock();
        self.latest.store(0, Relaxed);
        state.flush(|_| true);
        let known = if access == Access::Write { &mut state.writers } else { &mut state.readers };
        known.grow(|known| known.merge(work));
    }

    /// Refuses guards until `end_export`. Fails if there is one.
    pub(crate) fn export(&self) -> Result<()> {
        let mut state = self.state.lock();
        if state.host_guards > 0 {
            let message = "memory cannot be shared while the host holds a guard on it";
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }
        state.exports = state.exports.saturating_add(1);
        Ok(())
    }

    pub(crate) fn end_export(&self) {
        let mut state = self.state.lock();
        // Once the count has been lost, it stays exported.
        state.exports -= u32::from(state.exports != u32::MAX);
    }

    pub(crate) fn is_exported(&self) -> bool {
        self.state.lock().exports > 0
    }

    /// All the work that a free must be ordered after. Any lease has ended by then.
    #[inline]
    pub(crate) fn take_pending(&mut self) -> Pending {
        let state = self.state.get_mut();
        let mut pending = mem::take(&mut state.writers);
        if !state.readers.0.is_empty() {
            pending.merge(mem::take(&mut state.readers));
        }
        pending
    }
}
