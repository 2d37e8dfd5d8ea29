//! Whether an allocation holds the values that its user expects.
//!
//! Work that is captured runs later, or never. So a buffer that a capture makes or grows has no
//! values yet, and a graph that shares its arena can overwrite them. And once a buffer has moved, its
//! old block no longer follows it. Each such allocation gets a [`Validity`], which turns a use that
//! would see other values into an error. Other allocations have none, and pay nothing.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, Result};

use crate::base::{capture_error, invalid};
use crate::ordering::Access;

/// Rises whenever an allocation that a graph may use becomes unfit for it. An executable checks its
/// memory again only when this has changed.
static REVISION: AtomicU64 = AtomicU64::new(1);

pub fn revision() -> u64 {
    REVISION.load(Acquire)
}

fn next_revision() -> u64 {
    REVISION.fetch_add(1, Release) + 1
}

/// What stands in the way of using one allocation.
#[derive(Default)]
pub struct Validity {
    pub origin: Option<Origin>,
    /// False while `state` refuses nothing. Changes under its lock.
    may_refuse: AtomicBool,
    state: Mutex<ValidityState, { rank::VALIDITY }>,
}

/// The capture that made an allocation, and what it has done with it. Only the capturing thread
/// changes this.
#[derive(Default)]
pub struct Origin {
    pub capture: u64,
    /// Its place among the buffers that the capture has made.
    pub index: usize,
    pub bytes: usize,
    pub is_from_arena: bool,
    /// How many of the capture's operations write it.
    pub writes: AtomicU32,
    pub is_read_before_written: AtomicBool,
    /// Whether the capture fills it, or copies into it. Otherwise it is from `uninit`, so that a
    /// kernel which writes it can expect no earlier values.
    pub is_initialised: AtomicBool,
}

#[derive(Default)]
pub struct ValidityState {
    /// Why its values are not there.
    pub missing: Option<MissingValues>,
    /// Whether all of it is about to be written, so that the missing values no longer matter.
    pub(crate) is_being_replaced: bool,
    /// Whether its graph's replay would overwrite what is written from outside, before reading it.
    pub shares_bytes_with_temporaries: bool,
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
pub enum MissingValues {
    CaptureIsOpen,
    NotReplayed,
    Discarded,
    Overwritten,
}

/// A graph that is about to use some memory.
#[derive(Clone, Copy)]
pub struct Replay<'a> {
    /// Whether it has the work of the capture with this id.
    pub includes: &'a dyn Fn(u64) -> bool,
    /// The revision at which it was captured or built.
    pub revision: u64,
    /// A step follows all that its thread did before. A kept graph runs whenever its user likes.
    pub is_step: bool,
}

impl Validity {
    /// For a buffer that an open capture has just made.
    pub fn made_in(origin: Origin) -> Self {
        let state = ValidityState {
            missing: Some(MissingValues::CaptureIsOpen),
            ..ValidityState::default()
        };
        Self { origin: Some(origin), may_refuse: true.into(), state: Mutex::new(state) }
    }

    #[inline]
    pub fn may_refuse(&self) -> bool {
        self.may_refuse.load(Acquire)
    }

    /// Its origin, if that is the capture with this id.
    #[inline]
    pub fn origin_in(&self, capture: u64) -> Option<&Origin> {
        self.origin.as_ref().filter(|origin| origin.capture == capture)
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut ValidityState) -> R) -> R {
        let state = &mut *self.state.lock();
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
    pub fn set_overwritten(&self) {
        let was = self.change(|state| {
            state.is_being_replaced = false;
            state.missing.replace(MissingValues::Overwritten)
        });
        if was != Some(MissingValues::Overwritten) {
            next_revision();
        }
    }

    /// Notes that several buffers are parts of the allocation.
    pub(super) fn set_split(&self) {
        self.change(|state| state.is_split = true);
    }

    /// Notes that a buffer has moved out of the allocation.
    pub(super) fn set_moved(&self) {
        // The revision rises under the lock, so that whoever sees it finds the state changed.
        self.change(|state| {
            self.may_refuse.store(true, Release);
            state.moved_at = next_revision();
        });
    }

    /// Fails unless the graph that made it can be replayed.
    pub fn check_for_own_graph(&self) -> Result<()> {
        let is_input =
            self.origin.as_ref().is_some_and(|it| it.is_read_before_written.load(Relaxed));
        let state = self.state.lock();
        match state.missing {
            _ if state.moved_at > 0 => Err(capture_error(MOVED_FROM_GRAPH)),
            Some(missing @ MissingValues::Overwritten) if is_input => Err(missing.error()),
            _ => Ok(()),
        }
    }

    #[cold]
    pub(super) fn check(&self, access: Access, replay: Option<Replay>) -> Result<()> {
        let is_in_replay = |capture| replay.is_some_and(|replay| (replay.includes)(capture));
        self.change(|state| {
            // The other parts of a split allocation go on using it, and so do later graphs.
            let is_abandoned = state.moved_at > 0 && !state.is_split;
            match replay {
                Some(replay) if is_abandoned || state.moved_at > replay.revision => {
                    return Err(capture_error(MOVED_FROM_GRAPH));
                }
                None if is_abandoned => return Err(invalid(MOVED)),
                _ => {}
            }
            let kept_since = replay.filter(|replay| !replay.is_step).map(|replay| replay.revision);
            let is_in_the_way = |growth: &PendingGrowth| {
                !is_in_replay(growth.capture) && kept_since.is_none_or(|at| at >= growth.since)
            };
            if state.grown_by.iter().any(is_in_the_way) {
                return Err(capture_error(GROWN));
            }
            if kept_since.is_some_and(|at| state.lost_growth.contains(&at)) {
                return Err(capture_error(LOST_GROWTH));
            }
            match &self.origin {
                Some(origin) if !is_in_replay(origin.capture) => state.check_values(origin, access),
                _ => Ok(()),
            }
        })
    }
}

impl ValidityState {
    /// Notes that a capture is about to write new elements.
    pub fn note_growth(&mut self, capture: u64, is_step: bool) {
        // A step ends before its thread can make a graph.
        let since = if is_step { u64::MAX } else { next_revision() };
        self.grown_by.push(PendingGrowth { capture, since });
    }

    /// Notes that the elements of the latest growth by that capture have been cut off again.
    pub(crate) fn forget_growth(&mut self, capture: u64) {
        if let Some(at) = self.grown_by.iter().rposition(|growth| growth.capture == capture) {
            self.grown_by.remove(at);
        }
    }

    /// Notes that the work of a capture has been queued, or never will be.
    pub fn end_growth(&mut self, capture: u64, is_queued: bool) {
        let ended = self.grown_by.extract_if(.., |growth| growth.capture == capture);
        let since = ended.map(|growth| growth.since).min();
        if let Some(since) = since.filter(|&since| !is_queued && since != u64::MAX) {
            self.lost_growth = since..next_revision();
        }
    }

    /// Notes that the capture which made it has ended. If that has moved one of its parts, its work
    /// has the copy, and is right for the parts that stay.
    pub fn forget_moves_of_parts(&mut self) {
        if self.is_split {
            self.moved_at = 0;
        }
    }

    /// Fails if `access` from outside the capture that made the buffer would see wrong values, or
    /// be lost. A write that is allowed gives the buffer its values.
    fn check_values(&mut self, origin: &Origin, access: Access) -> Result<()> {
        if access == Access::Write && self.shares_bytes_with_temporaries {
            return Err(capture_error(SHARED_INPUT));
        }
        let Some(missing) = self.missing else { return Ok(()) };
        let is_allowed = match missing {
            MissingValues::CaptureIsOpen if origin.is_from_arena => false,
            _ if access == Access::Write && self.is_being_replaced => true,
            MissingValues::Overwritten => false,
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

impl MissingValues {
    fn error(self) -> Error {
        capture_error(match self {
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

/// Whether the work of one capture has been queued, never will be, or still may be.
pub struct WorkStatus {
    /// The capture's id.
    pub capture: u64,
    /// Unset while the work may still be queued.
    is_queued: OnceLock<bool>,
}

impl WorkStatus {
    /// For a capture whose work has not been queued yet.
    pub fn new(capture: u64) -> Self {
        Self { capture, is_queued: OnceLock::new() }
    }

    /// Whether the work has been queued at least once.
    pub fn is_queued(&self) -> bool {
        self.is_queued.get() == Some(&true)
    }

    /// Whether the work has been dropped without ever being queued.
    pub fn is_discarded(&self) -> bool {
        self.is_queued.get() == Some(&false)
    }

    /// Decides the status, unless it has been decided before. Returns whether this call did.
    pub fn decide(&self, is_queued: bool) -> bool {
        self.is_queued.set(is_queued).is_ok()
    }
}
