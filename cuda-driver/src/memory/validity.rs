//! Whether an allocation holds the values that its user expects.
//!
//! Work that is captured runs later, or never. So a buffer that a capture makes or grows has no
//! values yet, and a graph that shares its arena can overwrite them. And once a buffer has moved, its
//! old block no longer follows it. Each such allocation gets a [`Validity`], which turns a use that
//! would see other values into an error. Other allocations have none, and pay nothing.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::{AllocationRef, Use};
use crate::capture::refusal;
use crate::error::invalid;
use crate::ordering::Access;
use crate::sync::lock;
use crate::{DeviceSlice, Error, Pod, Result, Stream, capture, foreign};

/// Rises whenever an allocation that a graph may use becomes unfit for it. An executable checks its
/// memory again only when this has changed.
static REVISION: AtomicU64 = AtomicU64::new(1);

pub(crate) fn revision() -> u64 {
    REVISION.load(Acquire)
}

fn next_revision() -> u64 {
    REVISION.fetch_add(1, Release) + 1
}

/// What stands in the way of using one allocation.
#[derive(Default)]
pub struct Validity {
    pub(crate) origin: Option<Origin>,
    /// False while `state` refuses nothing. Changes under its lock.
    may_refuse: AtomicBool,
    state: Mutex<State>,
}

/// The capture that made an allocation, and what it has done with it. Only the capturing thread
/// changes this.
#[derive(Default)]
pub(crate) struct Origin {
    pub(crate) capture: u64,
    /// Its place among the buffers that the capture has made.
    pub(crate) index: usize,
    pub(crate) bytes: usize,
    pub(crate) is_from_arena: bool,
    /// How many of the capture's operations write it.
    pub(crate) writes: AtomicU32,
    pub(crate) is_read_before_written: AtomicBool,
    /// Whether the capture fills it, or copies into it. Otherwise it is from `uninit`, so that a
    /// kernel which writes it can expect no earlier values.
    pub(crate) is_initialised: AtomicBool,
}

#[derive(Default)]
pub(crate) struct State {
    /// Why its values are not there.
    pub(crate) missing: Option<Missing>,
    /// Whether all of it is about to be written, so that the missing values no longer matter.
    is_being_replaced: bool,
    /// Whether its graph's replay would overwrite what is written from outside, before reading it.
    pub(crate) shares_bytes_with_temporaries: bool,
    /// The captures that have made it longer, and whose work has yet to be queued.
    grown_by: Vec<PendingGrowth>,
    /// The revisions during which it last had new elements that no graph ever wrote.
    lost_growth: Range<u64>,
    /// Whether several buffers are parts of it, so that some may stay when one moves.
    is_split: bool,
    /// The revision at which a buffer last moved out of it, or 0.
    moved_at: u64,
}

struct PendingGrowth {
    capture: u64,
    /// The first revision at which a kept graph can have been made with the new elements.
    since: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Missing {
    CaptureIsOpen,
    NotReplayed,
    Discarded,
    Overwritten,
}

/// A graph that is about to use some memory.
#[derive(Clone, Copy)]
pub(crate) struct Replay<'a> {
    /// Whether it has the work of the capture with this id.
    pub(crate) includes: &'a dyn Fn(u64) -> bool,
    /// The revision at which it was captured or built.
    pub(crate) revision: u64,
    /// A step follows all that its thread did before. A kept graph runs whenever its user likes.
    pub(crate) is_step: bool,
}

/// Readies `uses` for work on `stream`, or else for the host, and fails if they cannot have it now.
/// Call it with no stream's lock held.
#[inline]
pub(crate) fn check_uses<'a>(
    stream: Option<&Stream>,
    mut uses: impl Iterator<Item = Use<'a>> + Clone,
) -> Result<()> {
    foreign::note_ended_exports(uses.clone());
    capture::check_outside(stream, uses.clone())?;
    uses.try_for_each(|used| used.check_validity(None))
}

impl Use<'_> {
    #[inline]
    pub(crate) fn check_validity(self, replay: Option<Replay>) -> Result<()> {
        match self.memory.validity() {
            Some(validity) if validity.may_refuse() => validity.check(self.access, replay),
            _ => Ok(()),
        }
    }
}

impl Validity {
    /// For a buffer that an open capture has just made.
    pub(crate) fn made_in(origin: Origin) -> Self {
        let state = State { missing: Some(Missing::CaptureIsOpen), ..State::default() };
        Self { origin: Some(origin), may_refuse: true.into(), state: state.into() }
    }

    #[inline]
    pub(crate) fn may_refuse(&self) -> bool {
        self.may_refuse.load(Acquire)
    }

    /// Its origin, if that is the capture with this id.
    #[inline]
    pub(crate) fn origin_in(&self, capture: u64) -> Option<&Origin> {
        self.origin.as_ref().filter(|origin| origin.capture == capture)
    }

    pub(crate) fn change<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let state = &mut *lock(&self.state);
        let result = change(state);
        state.is_being_replaced &= state.missing.is_some();
        let may_refuse = state.missing.is_some()
            || state.shares_bytes_with_temporaries
            || !state.grown_by.is_empty()
            || !state.lost_growth.is_empty()
            || state.moved_at > 0;
        self.may_refuse.store(may_refuse, Release);
        result
    }

    /// Notes that a replay has used its bytes for something else.
    pub(crate) fn set_overwritten(&self) {
        let was = self.change(|state| {
            state.is_being_replaced = false;
            state.missing.replace(Missing::Overwritten)
        });
        if was != Some(Missing::Overwritten) {
            next_revision();
        }
    }

    /// Fails unless the graph that made it can be replayed.
    pub(crate) fn check_for_own_graph(&self) -> Result<()> {
        let is_input =
            self.origin.as_ref().is_some_and(|it| it.is_read_before_written.load(Relaxed));
        let state = lock(&self.state);
        match state.missing {
            _ if state.moved_at > 0 => Err(refusal(MOVED_FROM_GRAPH)),
            Some(missing @ Missing::Overwritten) if is_input => Err(missing.error()),
            _ => Ok(()),
        }
    }

    #[cold]
    fn check(&self, access: Access, replay: Option<Replay>) -> Result<()> {
        let is_in_replay = |capture| replay.is_some_and(|replay| (replay.includes)(capture));
        self.change(|state| {
            // The other parts of a split allocation go on using it, and so do later graphs.
            let is_abandoned = state.moved_at > 0 && !state.is_split;
            match replay {
                Some(replay) if is_abandoned || state.moved_at > replay.revision => {
                    return Err(refusal(MOVED_FROM_GRAPH));
                }
                None if is_abandoned => return Err(invalid(MOVED)),
                _ => {}
            }
            let kept_since = replay.filter(|replay| !replay.is_step).map(|replay| replay.revision);
            let is_in_the_way = |growth: &PendingGrowth| {
                !is_in_replay(growth.capture) && kept_since.is_none_or(|at| at >= growth.since)
            };
            if state.grown_by.iter().any(is_in_the_way) {
                return Err(refusal(GROWN));
            }
            if kept_since.is_some_and(|at| state.lost_growth.contains(&at)) {
                return Err(refusal(LOST_GROWTH));
            }
            match &self.origin {
                Some(origin) if !is_in_replay(origin.capture) => state.check_values(origin, access),
                _ => Ok(()),
            }
        })
    }
}

impl State {
    /// Notes that a capture is about to write new elements.
    pub(crate) fn note_growth(&mut self, capture: u64, is_step: bool) {
        // A step ends before its thread can make a graph.
        let since = if is_step { u64::MAX } else { next_revision() };
        self.grown_by.push(PendingGrowth { capture, since });
    }

    /// Notes that the elements of the latest growth by that capture have been cut off again.
    pub(super) fn forget_growth(&mut self, capture: u64) {
        if let Some(at) = self.grown_by.iter().rposition(|growth| growth.capture == capture) {
            self.grown_by.remove(at);
        }
    }

    /// Notes that the work of a capture has been queued, or never will be.
    pub(crate) fn end_growth(&mut self, capture: u64, is_queued: bool) {
        let ended = self.grown_by.extract_if(.., |growth| growth.capture == capture);
        let since = ended.map(|growth| growth.since).min();
        if let Some(since) = since.filter(|&since| !is_queued && since != u64::MAX) {
            self.lost_growth = since..next_revision();
        }
    }

    /// Notes that the capture which made it has ended. If that has moved one of its parts, its work
    /// has the copy, and is right for the parts that stay.
    pub(crate) fn forget_moves_of_parts(&mut self) {
        if self.is_split {
            self.moved_at = 0;
        }
    }

    /// Fails if `access` from outside the capture that made the buffer would see wrong values, or
    /// be lost. A write that is allowed gives the buffer its values.
    fn check_values(&mut self, origin: &Origin, access: Access) -> Result<()> {
        if access == Access::Write && self.shares_bytes_with_temporaries {
            return Err(refusal(SHARED_INPUT));
        }
        let Some(missing) = self.missing else { return Ok(()) };
        let is_allowed = match missing {
            Missing::CaptureIsOpen if origin.is_from_arena => false,
            _ if access == Access::Write && self.is_being_replaced => true,
            Missing::Overwritten => false,
            _ if origin.writes.load(Relaxed) == 0 => true,
            _ => access == Access::Write && !origin.is_initialised.load(Relaxed),
        };
        if !is_allowed {
            return Err(missing.error());
        }
        if access == Access::Write {
            self.missing = None;
        }
        Ok(())
    }
}

impl Missing {
    fn error(self) -> Error {
        refusal(match self {
            Self::CaptureIsOpen => {
                "this buffer was made in a step or a capture that is still open, so it has no \
                 values yet"
            }
            Self::NotReplayed => {
                "this buffer was made in a capture whose graph has not been launched yet, so it has \
                 no values"
            }
            Self::Discarded => {
                "this buffer was made in a step or a capture whose work never ran, so it has no \
                 values; make it again, or fill or copy into all the elements that it was made with"
            }
            Self::Overwritten => {
                "another graph that shares this buffer's arena has been launched, and has \
                 overwritten its values; copy a result out before that, or launch its graph again"
            }
        })
    }
}

const MOVED_FROM_GRAPH: &str = "a buffer that this graph uses has moved to a larger block since, so \
    the graph would no longer reach it; capture the graph again, reserve before capturing, or use a \
    `VirtualVec`";
const MOVED: &str = "a texture, an argument list or an export refers to a buffer that has moved to a \
    larger block since; make it again after the move, or use a `VirtualVec`";
const GROWN: &str = "this memory has grown in a step that is still open, or in a graph that has not \
    been launched yet, so its new elements have no values";
const LOST_GROWTH: &str = "this graph was made while its memory had new elements from another graph, \
    which has been dropped without writing them; make this graph again";
const SHARED_INPUT: &str = "this buffer was allocated in a capture, and shares its bytes with that \
    graph's temporaries, which would overwrite the values; allocate inputs before the capture";

impl AllocationRef<'_> {
    /// Notes that several buffers are parts of it.
    pub(super) fn mark_split(self) {
        self.validity_or_new().change(|state| state.is_split = true);
    }

    /// Notes that a buffer has moved out of it, while graphs or bindings may still refer to it.
    pub(super) fn mark_moved(self) {
        let validity = self.validity_or_new();
        // Under the lock, so that whoever sees the new revision finds the state changed.
        validity.change(|state| {
            validity.may_refuse.store(true, Release);
            state.moved_at = next_revision();
        });
        self.own_tracker().forget_latest();
    }
}

impl<T: Pod> DeviceSlice<T> {
    /// Calls `write`, which fills all of this slice or copies into it. `initial` says how to do that
    /// without the graph, if `stream` is being captured and it can be done.
    #[inline]
    pub(crate) fn overwrite(
        &self,
        stream: &Stream,
        initial: impl FnOnce() -> Option<capture::Initial>,
        write: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let memory = self.span.memory;
        let Some(validity) = memory.validity().filter(|validity| validity.may_refuse()) else {
            return write();
        };
        let Some(origin) = &validity.origin else { return write() };
        let is_whole = self.byte_len() == origin.bytes;
        if !capture::is_in(stream, origin.capture) {
            // Another capture's earlier work on it would still see the missing values.
            let is_first_use = !stream.is_captured()
                || capture::involvement(stream, self)? == capture::Involvement::None;
            let before = validity.change(|state| {
                let before = (state.missing, state.is_being_replaced);
                state.is_being_replaced |= is_whole && is_first_use;
                before
            });
            let restore = |state: &mut State| (state.missing, state.is_being_replaced) = before;
            return write().inspect_err(|_| validity.change(restore));
        }
        write()?;
        origin.is_initialised.store(true, Relaxed);
        if is_whole {
            capture::note_replacement(
                stream,
                origin,
                self.used(Access::Write),
                self.address(),
                initial(),
            );
        }
        Ok(())
    }
}
