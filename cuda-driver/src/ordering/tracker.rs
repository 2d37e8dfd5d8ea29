//! The record of the work that has used one allocation. The [parent module](super) defines the
//! terms.
//!
//! A [`Tracker`] is like a read-write lock for queued work. A read has to follow the last write. A
//! write has to follow the last write and every read since. So the tracker keeps two sets of last
//! uses, the writers and the readers. A stream calls [`Tracker::note_use`] before it queues work,
//! and is told either that the use has been recorded or what it has to wait for first.
//!
//! [Disjoint](Access) uses are like reads in that they need not follow each other, so they are kept
//! as readers too. But the two kinds conflict, so the readers are all of one kind at a time. When
//! the kind changes, the earlier readers become writers.
//!
//! The tracker also holds five other things:
//!
//! - A copy of the latest use in one atomic word. A stream that uses the same memory again in the
//!   same epoch sees that with one load, and takes no lock.
//! - The entries of graphs that use the memory. See [`CachedUse`](super::CachedUse).
//! - The host's guards, and the number of exports, which let another process or library use the
//!   memory. A guard keeps streams and exports off the memory, and an export prevents guards.
//! - For memory with shared slices, the [claims](super::claims) of foreign calls.
//! - Whether the memory *records events eagerly*. A fence is normally recorded only when another
//!   stream needs it. By then it also follows whatever unrelated work was queued in between, which
//!   would halve the throughput of a double-buffered pipeline. So once memory has passed from one
//!   stream to another, each of its next uses gets a fence right away.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::ext::rank;
use cuda_sys::{Error, ErrorKind, Result};

use super::access::Access;
use super::cached_entry::CachedEntry;
use super::claims::Claims;
use super::host_guards::{HostGuard, HostGuards};
use super::last_use::{LastUse, LastUses};
use super::pending::Pending;
use super::timeline::Timeline;
use crate::base::{AtomicU64, CheckpointVeto, Mutex};

/// How many uses record events eagerly after memory first passes between streams.
const MIN_EAGER_USES: u16 = 16;
/// The most that this number can grow to, for memory that keeps passing between streams.
const MAX_EAGER_USES: u16 = 1024;

/// The work that has read and written one allocation.
pub(crate) struct Tracker {
    /// The latest use, as packed by [`pack_use`], or 0 to force the next use onto the slow path.
    /// Only a thread that holds the lock of that epoch's stream can act on the value, and that lock
    /// provides the memory ordering.
    latest: AtomicU64,
    state: Mutex<State, { rank::TRACKER }>,
}

#[derive(Default)]
struct State {
    /// The work that every use waits for: the last write, or all the work that the memory's
    /// previous owner left behind.
    writers: Pending,
    /// The uses since the last write that need not follow each other.
    readers: Pending,
    /// Whether `readers` are disjoint uses. Otherwise they are plain reads.
    are_readers_disjoint: bool,
    /// The entries of graphs, whose replays are in neither `writers` nor `readers`. Entries that
    /// conflict with a use have to be flushed into those sets before the sets are read.
    #[allow(clippy::box_collection, reason = "it keeps every allocation small")]
    cached: Option<Box<Vec<CachedEntry>>>,
    /// How many more uses get a fence right after them.
    eager_uses_left: u16,
    /// The value that `eager_uses_left` was last reset to.
    eager_period: u16,
    /// How many other processes, libraries or handles may use the memory at any time.
    exports: u32,
    /// Set once the memory is shared with another process.
    veto: Option<CheckpointVeto>,
    host_guards: HostGuards,
    /// This is `None` unless the memory has had a shared slice.
    claims: Option<Box<Claims>>,
}

/// Packs a use into one word, with the access in the lowest two bits.
#[inline]
fn pack_use(epoch: u64, access: Access) -> u64 {
    epoch << 2 | access as u64
}

impl State {
    /// Moves the graph entries that `should_flush` selects into `writers` and `readers`.
    #[inline]
    fn flush(&mut self, should_flush: impl Fn(&CachedEntry) -> bool) {
        let Some(cached) = &mut self.cached else { return };
        let readers_access = Access::new(false, self.are_readers_disjoint);
        for entry in cached.extract_if(.., |entry| should_flush(entry)) {
            let is_reader = !entry.access.conflicts_with(readers_access);
            let work = if is_reader { &mut self.readers } else { &mut self.writers };
            work.grow(|work| entry.flush(work));
        }
    }

    fn conflicts(&mut self, access: Access) -> Pending {
        self.flush(|entry| entry.access.conflicts_with(access));
        let mut conflicts = self.writers.clone();
        if self.conflicts_with_readers(access) {
            conflicts.merge(self.readers.clone());
        }
        conflicts
    }

    #[inline]
    fn conflicts_with_readers(&self, access: Access) -> bool {
        access.conflicts_with(Access::new(false, self.are_readers_disjoint))
    }

    /// Prepares `readers` for a use with `access`, which must not be `Write`.
    #[inline]
    fn start_reading(&mut self, access: Access) {
        if self.conflicts_with_readers(access) {
            self.are_readers_disjoint = access.is_disjoint();
            let earlier = mem::take(&mut self.readers);
            self.writers.grow(|writers| writers.merge(earlier));
        }
    }

    /// The last use that `timeline` only has to bring up to date in order to make `access` again.
    /// There is one if nothing but that stream has used the memory lately, which holds for most of
    /// the hundreds of uses that a step notes at once.
    #[inline]
    fn last_use_to_renew(
        &mut self,
        timeline: &Arc<Timeline>,
        access: Access,
    ) -> Option<&mut LastUse> {
        let is_plain = self.cached.is_none()
            && self.claims.is_none()
            && self.eager_uses_left == 0
            && !self.are_readers_disjoint
            && self.host_guards.is_empty();
        let is_own = |last_use: &LastUse| Arc::ptr_eq(&last_use.timeline, timeline);
        if !is_plain || !self.writers.0.iter().all(is_own) {
            return None;
        }
        let last_uses = match access {
            Access::Write if self.readers.0.is_empty() => &mut self.writers.0,
            Access::Read => &mut self.readers.0,
            _ => return None,
        };
        match last_uses {
            LastUses::One(only) if is_own(only) => Some(only),
            _ => None,
        }
    }

    /// Counts one use, and returns whether it should get a fence right after it. `changes_stream`
    /// says whether the use takes the memory over from another stream.
    #[inline]
    fn count_eager_use(&mut self, changes_stream: bool) -> bool {
        if changes_stream {
            // If the previous period ran out before the memory changed streams, it was too short.
            if self.eager_uses_left == 0 {
                self.eager_period = (self.eager_period * 2).clamp(MIN_EAGER_USES, MAX_EAGER_USES);
            }
            self.eager_uses_left = self.eager_period;
        }
        let records_eagerly = self.eager_uses_left > 0;
        self.eager_uses_left = self.eager_uses_left.saturating_sub(1);
        records_eagerly
    }
}

/// The result of [`Tracker::note_use`].
pub(super) enum NoteOutcome {
    /// The use has been recorded. `records_eagerly` asks for a fence right after the work.
    Noted { records_eagerly: bool },
    /// The use has not been recorded, because the stream has to wait for this work first.
    MustWaitFor(LastUse),
    /// The use has not been recorded, because another thread's foreign call has to end first.
    Claimed,
}

impl Tracker {
    /// Creates a tracker for memory that `earlier` work may still use.
    #[inline]
    pub(crate) fn new(earlier: Pending) -> Self {
        // If all earlier work is in one stream's current epoch, that stream needs no check.
        let latest = match &earlier.0[..] {
            [only] => pack_use(only.epoch, Access::Write),
            _ => 0,
        };
        let state = State { writers: earlier, ..State::default() };
        Self { latest: AtomicU64::new(latest), state: Mutex::new(state) }
    }

    /// Whether the latest use was in `epoch`, and was this `access` or the write that goes with it.
    /// If so, there is no need to record the use again.
    #[inline]
    pub(super) fn was_last_used_in(&self, epoch: u64, access: Access) -> bool {
        // The lowest bit of an access says whether it is a write.
        let ignored = u64::from(!access.is_write());
        self.latest.load(Relaxed) & !ignored == pack_use(epoch, access)
    }

    /// Whether `timeline` has made a disjoint use since the last plain one.
    pub(super) fn has_disjoint_use_by(&self, timeline: &Timeline) -> bool {
        let mut state = self.state.lock();
        state.are_readers_disjoint && state.readers.find(timeline).is_some()
    }

    /// Makes the next use take the slow path, which makes all the checks.
    pub(crate) fn forget_latest(&self) {
        self.latest.store(0, Relaxed);
    }

    /// Records a use by `timeline` in `epoch`. If the use conflicts with work that the stream has
    /// not waited for yet, returns that work instead. Fails if the host holds a guard.
    #[inline]
    pub(super) fn note_use(
        &self,
        timeline: &Arc<Timeline>,
        epoch: u64,
        access: Access,
        has_waited_for: impl Fn(&LastUse) -> bool,
    ) -> Result<NoteOutcome> {
        let state = &mut *self.state.lock();
        if let Some(own) = state.last_use_to_renew(timeline, access) {
            own.epoch = epoch;
            self.latest.store(pack_use(epoch, access), Relaxed);
            return Ok(NoteOutcome::Noted { records_eagerly: false });
        }
        self.note_any_use(state, timeline, epoch, access, has_waited_for)
    }

    /// The general case of [`note_use`](Self::note_use).
    #[inline(never)]
    fn note_any_use(
        &self,
        state: &mut State,
        timeline: &Arc<Timeline>,
        epoch: u64,
        access: Access,
        has_waited_for: impl Fn(&LastUse) -> bool,
    ) -> Result<NoteOutcome> {
        if !state.host_guards.is_empty() {
            let message = "the device cannot use memory while the host holds a guard on it";
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }
        if state.claims.as_ref().is_some_and(|claims| claims.hold_back(access)) {
            return Ok(NoteOutcome::Claimed);
        }

        state.flush(|entry| entry.access.conflicts_with(access));
        let follows_readers = state.conflicts_with_readers(access);
        let readers = if follows_readers { &state.readers.0[..] } else { &[] };
        let mut changes_stream = false;
        for earlier in state.writers.0.iter().chain(readers) {
            if earlier.timeline.id != timeline.id {
                if !has_waited_for(earlier) {
                    return Ok(NoteOutcome::MustWaitFor(earlier.clone()));
                }
                changes_stream = true;
            }
        }

        let this_use = || LastUse { timeline: timeline.clone(), epoch };
        if access == Access::Write {
            // The write follows all earlier uses, so it replaces them.
            state.readers = Pending::default();
            state.writers.0.retain(|writer| writer.timeline.id == timeline.id);
            match state.writers.0.first_mut() {
                Some(own) => own.epoch = epoch,
                None => state.writers.0.push(this_use()),
            }
        } else {
            state.start_reading(access);
            if let Some(own) = state.readers.find(timeline) {
                own.epoch = epoch;
                // Only this stream's first read after the write counts as a change of streams.
                changes_stream = false;
            } else {
                state.readers.grow(|readers| readers.0.push(this_use()));
            }
        }
        self.latest.store(pack_use(epoch, access), Relaxed);
        Ok(NoteOutcome::Noted { records_eagerly: state.count_eager_use(changes_stream) })
    }

    /// Adds a graph's `entry` for the use that has just been noted, and returns true. If the host
    /// has taken a guard since then, adds nothing and returns false.
    pub(super) fn add_cached(&self, entry: CachedEntry) -> bool {
        let mut state = self.state.lock();
        // `note_use` normally flushes these entries, but it is skipped if the use had been noted
        // earlier in the same epoch.
        state.flush(|other| other.conflicts_with_entry(&entry));
        if !state.host_guards.is_empty() {
            return false;
        }
        state.cached.get_or_insert_default().push(entry);
        true
    }

    /// Flushes the graph entries that `should_flush` selects.
    pub(super) fn flush(&self, should_flush: impl Fn(&CachedEntry) -> bool) {
        self.state.lock().flush(should_flush);
    }

    /// Keeps streams off the memory until [`release_host`](Self::release_host) is called, and
    /// returns the work that the host has to wait for. Fails if the memory is exported, or if
    /// `guard` conflicts with another.
    pub(crate) fn hold_for_host(&self, guard: HostGuard) -> Result<Pending> {
        let mut state = self.state.lock();
        if state.exports > 0 {
            let message =
                "the host cannot take a guard on memory that other processes or libraries can use";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        state.host_guards.add(guard)?;
        self.forget_latest();
        state.flush(|_| true);
        Ok(state.conflicts(guard.access))
    }

    /// Ends the [`hold_for_host`](Self::hold_for_host) of `guard`.
    pub(crate) fn release_host(&self, guard: HostGuard) {
        self.state.lock().host_guards.remove(guard);
    }

    /// Notes that several threads may use the memory at once, because it has a shared slice.
    pub(crate) fn mark_shared(&self) {
        self.state.lock().claims.get_or_insert_default();
    }

    pub(crate) fn is_shared(&self) -> bool {
        self.state.lock().claims.is_some()
    }

    /// Claims shared memory for a foreign call by this thread, until [`end_claim`](Self::end_claim)
    /// is called. Returns false instead if another thread has a claim that conflicts.
    pub(crate) fn try_claim(&self, access: Access) -> bool {
        let Some(claims) = &mut self.state.lock().claims else { return true };
        let is_free = !claims.hold_back(access);
        if is_free {
            claims.add(access);
        }
        is_free
    }

    pub(crate) fn end_claim(&self, access: Access) {
        if let Some(claims) = &mut self.state.lock().claims {
            claims.remove(access);
        }
    }

    /// Returns the work so far that a use with `access` would have to wait for.
    pub(crate) fn conflicts(&self, access: Access) -> Pending {
        self.state.lock().conflicts(access)
    }

    /// Adds work that freeing the memory has to follow. The tracker must take no more uses, as with
    /// an allocation that has been split into parts.
    pub(crate) fn inherit(&self, pending: Pending) {
        self.state.lock().writers.grow(|writers| writers.merge(pending));
    }

    /// Adds `work` that has been queued already, such as another library's. It replaces no earlier
    /// use, because it may not be ordered after them.
    pub(crate) fn add(&self, work: Pending, access: Access) {
        let state = &mut *self.state.lock();
        self.forget_latest();
        state.flush(|_| true);
        let is_reader = !state.conflicts_with_readers(access);
        let known = if is_reader { &mut state.readers } else { &mut state.writers };
        known.grow(|known| known.merge(work));
    }

    /// Counts one more export. The host can take no guard until [`end_export`](Self::end_export) is
    /// called. Fails if the host holds a guard now.
    pub(crate) fn export(&self) -> Result<()> {
        let mut state = self.state.lock();
        if !state.host_guards.is_empty() {
            let message = "memory cannot be shared while the host holds a guard on it";
            return Err(Error::new(ErrorKind::HeldByHost, message));
        }
        state.exports = state.exports.saturating_add(1);
        Ok(())
    }

    /// As [`export`](Self::export), for another process. Such an export never ends.
    pub(crate) fn export_to_process(&self) -> Result<()> {
        self.export()?;
        self.state.lock().veto.get_or_insert_with(CheckpointVeto::for_sharing);
        Ok(())
    }

    pub(crate) fn end_export(&self) {
        let mut state = self.state.lock();
        // A count that has saturated is not exact, so such memory stays exported for good.
        if state.exports != u32::MAX {
            state.exports -= 1;
        }
    }

    pub(crate) fn is_exported(&self) -> bool {
        self.state.lock().exports > 0
    }

    /// Takes all the work that freeing the memory has to follow. No graph entry is left by then,
    /// because a graph flushes its entries before it releases its memory.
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
