//! What is wrong with an allocation's values, and the rules for which uses fail because of it. The
//! [parent module](super) defines step, kept graph and revision.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::{Error, Result};

use super::origin::Origin;
use super::revision::next_revision;
use crate::base::{capture_error, invalid};
use crate::ordering::Access;

/// The part of a [`Validity`](super::Validity) that is under its lock. The default allows every
/// use.
#[derive(Default)]
pub struct ValidityState {
    /// Why the buffer has no values, or `None` if it has them.
    pub missing: Option<MissingValues>,
    /// Whether the whole buffer is about to be written, so that its missing values do not matter.
    pub(crate) is_being_replaced: bool,
    /// Whether the buffer's own graph uses its bytes for temporaries first. A replay would then
    /// overwrite anything that was written from outside, before reading it.
    pub shares_bytes_with_temporaries: bool,
    /// The captures that have grown the buffer, and whose work has not been queued yet.
    grown_by: Vec<PendingGrowth>,
    /// The latest range of revisions in which the buffer had new elements that were never written.
    /// A kept graph that was made in that range may use those elements.
    lost_growth: Range<u64>,
    /// Whether several buffers are parts of the allocation, so that some may stay when one moves.
    pub(super) is_split: bool,
    /// The revision at which a buffer last moved out of the allocation, or 0 if none has.
    pub(super) moved_at: u64,
}

/// New elements that a capture's work is going to write.
struct PendingGrowth {
    capture: u64,
    /// The first revision at which a kept graph could have been made with the new elements, or
    /// [`NEVER`].
    since: u64,
}

/// A revision that is never reached.
const NEVER: u64 = u64::MAX;

/// Why a buffer that a capture allocated has no values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MissingValues {
    /// The capture is still open.
    CaptureIsOpen,
    /// The capture's graph has not been launched yet.
    NotReplayed,
    /// The capture's work was dropped without ever being queued.
    Discarded,
    /// Another graph that shares the arena has been launched, and has reused the buffer's bytes.
    Overwritten,
}

/// A graph that is about to use some memory.
#[derive(Clone, Copy)]
pub struct Replay<'a> {
    /// Whether the graph contains the work of the capture with the given id.
    pub includes: &'a dyn Fn(u64) -> bool,
    /// The revision at which the graph was captured or built.
    pub revision: u64,
    /// Whether the graph is a step, which follows everything that its thread did before. A kept
    /// graph runs whenever its user likes.
    pub is_step: bool,
}

impl ValidityState {
    /// Notes that `capture` has grown the buffer, and that its work will write the new elements.
    pub fn note_growth(&mut self, capture: u64, is_step: bool) {
        // A step ends before its thread can make a graph, so no kept graph sees its growth pending.
        let since = if is_step { NEVER } else { next_revision() };
        self.grown_by.push(PendingGrowth { capture, since });
    }

    /// Notes that the elements of the latest growth by `capture` have been removed again.
    pub(crate) fn forget_growth(&mut self, capture: u64) {
        if let Some(at) = self.grown_by.iter().rposition(|growth| growth.capture == capture) {
            self.grown_by.remove(at);
        }
    }

    /// Notes that the work of `capture` has been queued or, if `is_queued` is false, never will be.
    pub fn end_growth(&mut self, capture: u64, is_queued: bool) {
        let ended = self.grown_by.extract_if(.., |growth| growth.capture == capture);
        let since = ended.map(|growth| growth.since).min().unwrap_or(NEVER);
        if !is_queued && since != NEVER {
            self.lost_growth = since..next_revision();
        }
    }

    /// Called when the capture that allocated the buffer ends. If that capture split the buffer and
    /// moved a part, its graph can still be replayed: the graph contains the copy to the new block,
    /// and the other parts are where it expects them.
    pub fn forget_moves_of_parts(&mut self) {
        if self.is_split {
            self.moved_at = 0;
        }
    }

    /// Whether some use could fail.
    pub(super) fn needs_check(&self) -> bool {
        self.missing.is_some()
            || self.shares_bytes_with_temporaries
            || !self.grown_by.is_empty()
            || !self.lost_growth.is_empty()
            || self.moved_at > 0
    }

    /// Fails if the graph whose capture allocated the buffer cannot be replayed. That graph writes
    /// the buffer's values itself, unless the buffer is one of its inputs.
    pub(super) fn check_for_own_graph(&self, is_input: bool) -> Result<()> {
        if self.moved_at > 0 {
            return Err(capture_error(MOVED_FROM_GRAPH));
        }
        if is_input && self.missing == Some(MissingValues::Overwritten) {
            return Err(MissingValues::Overwritten.error());
        }
        Ok(())
    }

    /// Fails if a use with `access` would see wrong values, or would be lost.
    pub(super) fn check(
        &self,
        origin: Option<&Origin>,
        access: Access,
        replay: Option<Replay>,
    ) -> Result<()> {
        self.check_moves(replay)?;
        self.check_growth(replay)?;
        match origin {
            Some(origin) if !includes(replay, origin.capture) => self.check_values(origin, access),
            _ => Ok(()),
        }
    }

    /// Fails if the use refers to a buffer that has moved to another block.
    fn check_moves(&self, replay: Option<Replay>) -> Result<()> {
        // If the allocation is split, its other parts go on using it, and so may later graphs.
        let is_abandoned = self.moved_at > 0 && !self.is_split;
        match replay {
            Some(replay) if is_abandoned || self.moved_at > replay.revision => {
                Err(capture_error(MOVED_FROM_GRAPH))
            }
            None if is_abandoned => Err(invalid(MOVED)),
            _ => Ok(()),
        }
    }

    /// Fails if the use may reach new elements that have not been written.
    fn check_growth(&self, replay: Option<Replay>) -> Result<()> {
        // A kept graph knows only of the elements that existed when it was made.
        let made_at = replay.filter(|replay| !replay.is_step).map(|replay| replay.revision);
        for growth in &self.grown_by {
            let is_older_graph = made_at.is_some_and(|made_at| made_at < growth.since);
            if !includes(replay, growth.capture) && !is_older_graph {
                return Err(capture_error(GROWN));
            }
        }
        if made_at.is_some_and(|made_at| self.lost_growth.contains(&made_at)) {
            return Err(capture_error(LOST_GROWTH));
        }
        Ok(())
    }

    /// Fails if a use from outside the capture that allocated the buffer would see wrong values, or
    /// would be lost.
    fn check_values(&self, origin: &Origin, access: Access) -> Result<()> {
        let is_write = access.is_write();
        if is_write && self.shares_bytes_with_temporaries {
            return Err(capture_error(SHARED_INPUT));
        }
        let Some(missing) = self.missing else { return Ok(()) };
        let is_allowed = match missing {
            // An arena's block may share its bytes with temporaries, and that is noted only when
            // the capture ends.
            MissingValues::CaptureIsOpen if origin.is_from_arena => false,
            // Replacing the whole buffer needs none of its values.
            _ if is_write && self.is_being_replaced => true,
            MissingValues::Overwritten => false,
            // The capture does not write the buffer, so there are no values to miss.
            _ if origin.writes.load(Relaxed) == 0 => true,
            // Scratch space from `uninit` can be written by any kernel.
            _ => is_write && !origin.is_initialised.load(Relaxed),
        };
        if is_allowed { Ok(()) } else { Err(missing.error()) }
    }
}

/// Whether the use is made by a graph that contains the work of `capture`.
pub(super) fn includes(replay: Option<Replay>, capture: u64) -> bool {
    replay.is_some_and(|replay| (replay.includes)(capture))
}

impl MissingValues {
    fn error(self) -> Error {
        capture_error(match self {
            Self::CaptureIsOpen => {
                "this buffer was made in a step or a capture that is still open, so it has no \
                 values yet"
            }
            Self::NotReplayed => {
                "this buffer was made in a capture whose graph has not been launched yet, so it \
                 has no values"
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

const MOVED_FROM_GRAPH: &str = "a buffer that this graph uses has moved to a larger block, so the \
    graph would no longer reach it; capture the graph again, reserve before capturing, or use a \
    `VirtualVec`";
const MOVED: &str = "a texture, an argument list or an export refers to a buffer that has moved to \
    a larger block; make it again after the move, or use a `VirtualVec`";
const GROWN: &str = "this memory has grown in a step that is still open, or in a graph that has \
    not been launched yet, so its new elements have no values";
const LOST_GROWTH: &str = "this graph was made while its memory had new elements from another \
    graph, which has been dropped without writing them; make this graph again";
const SHARED_INPUT: &str = "this buffer was allocated in a capture, and shares its bytes with that \
    graph's temporaries, which would overwrite the values; allocate inputs before the capture";
