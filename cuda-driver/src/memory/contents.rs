//! Whether an allocation holds the values that its user expects.
//!
//! Work that is captured runs later, or never. So a buffer that a capture makes or grows has no
//! values yet, and a graph that shares its arena can overwrite them. And once a buffer has moved, its
//! old block no longer follows it. Each such allocation gets a [`Contents`], which turns a use that
//! would see other values into an error. Other allocations have none, and pay nothing.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::{AllocationRef, Use};
use crate::error::invalid;
use crate::ordering::Access;
use crate::sync::lock;
use crate::{DeviceSlice, Error, ErrorKind, Pod, Result, Stream, capture, foreign};

/// Rises whenever an allocation that a graph may use becomes unfit for it. An executable checks its
/// memory again only when this has changed.
static REVISION: AtomicU64 = AtomicU64::new(1);

pub(crate) fn revision() -> u64 {
    REVISION.load(Acquire)
}

/// What stands in the way of using one allocation.
#[derive(Default)]
pub struct Contents {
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
    pub(crate) grown_by: Vec<u64>,
    /// Whether several buffers are parts of it, so that some may stay when one moves.
    is_split: bool,
    /// The revision at which a buffer last moved out of it, or 0.
    moved_at: u64,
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
    uses.try_for_each(|used| used.check_contents(None))
}

impl Use<'_> {
    #[inline]
    pub(crate) fn check_contents(self, replay: Option<Replay>) -> Result<()> {
        match self.memory.contents() {
            Some(contents) if contents.may_refuse() => contents.check(self.access, replay),
            _ => Ok(()),
        }
    }
}

impl Contents {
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
            REVISION.fetch_add(1, Release);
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
            let is_kept_graph = replay.is_some_and(|replay| !replay.is_step);
            if !is_kept_graph && !state.grown_by.iter().all(|&capture| is_in_replay(capture)) {
                return Err(refusal(GROWN));
            }
            match &self.origin {
                Some(origin) if !is_in_replay(origin.capture) => state.check_values(origin, access),
                _ => Ok(()),
            }
        })
    }
}

impl State {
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
                 values; make it again, or fill or copy into all of it"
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
const MOVED: &str = "the buffer that this was made from has moved to a larger block since; make it \
    again, or use a `VirtualVec`";
const GROWN: &str = "this memory has grown in a step that is still open, or in a graph that has not \
    been launched yet, so its new elements have no values";
const SHARED_INPUT: &str = "this buffer was allocated in a capture, and shares its bytes with that \
    graph's temporaries, which would overwrite the values; allocate inputs before the capture";

fn refusal(message: &'static str) -> Error {
    Error::new(ErrorKind::Capture, message)
}

impl AllocationRef<'_> {
    /// Notes that several buffers are parts of it.
    pub(super) fn mark_split(self) {
        self.contents_or_new().change(|state| state.is_split = true);
    }

    /// Notes that a buffer has moved out of it, while graphs or bindings may still refer to it.
    pub(super) fn mark_moved(self) {
        let contents = self.contents_or_new();
        // Under the lock, so that whoever sees the new revision finds the state changed.
        contents.change(|state| {
            contents.may_refuse.store(true, Release);
            state.moved_at = REVISION.fetch_add(1, Release) + 1;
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
        let Some(contents) = memory.contents().filter(|contents| contents.may_refuse()) else {
            return write();
        };
        let Some(origin) = &contents.origin else { return write() };
        let is_whole = self.byte_len() == origin.bytes;
        if !capture::is_in(stream, origin.capture) {
            contents.change(|state| state.is_being_replaced |= is_whole);
            return write();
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
