//! Rejecting work outside a capture that would run at once, although its thread means it to follow
//! work that has only been captured.

use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::Involvement;
use cuda_driver::ext::uses::{Access, AllocationRef, Use};
use cuda_driver::{Stream, ext};
use cuda_sys::Result;

use super::open::{OPEN, with_record};
use super::record::{Purpose, Record};

/// See [`Recorder::check_use_outside`](cuda_driver::ext::stream::Recorder::check_use_outside).
pub(super) fn check_use_outside(stream: Option<u64>, used: Use) -> Result<()> {
    OPEN.with_borrow(|open| open.iter().try_for_each(|record| record.check_outside(stream, used)))
}

/// What the capture of `stream` has had to do with `memory`.
pub(super) fn involvement(stream: &Stream, memory: AllocationRef) -> Result<Involvement> {
    with_record(stream, |record, _| {
        let older = record.open_scope().older_memories;
        Ok(match memory.placed().filter(|_| record.has_allocated(memory)) {
            Some(placed) if placed.id.index >= older => Involvement::Allocated,
            None if record.access_to(memory).is_none() => Involvement::None,
            _ => Involvement::Used,
        })
    })
}

impl Record {
    /// The capture's combined access to `memory` so far.
    fn access_to(&self, memory: AllocationRef) -> Option<Access> {
        let identity = memory.identity();
        let arena = memory.whole().identity();
        let overlaps = |own: &Use| {
            own.memory.identity() == identity
                || own.memory.whole().identity() == identity
                // Only a child graph writes a whole arena. A read of a whole arena is noted with
                // each use of an earlier capture's block, and says nothing about other blocks.
                || (own.memory.identity() == arena && own.access == Access::Write)
        };
        let tracked = self.seen.memories.iter().filter_map(|memory| {
            let allocation = memory.allocation.as_ref()?;
            Some(Use { memory: allocation.borrow(), access: memory.accesses.combined() })
        });
        self.seen
            .linear_uses
            .iter()
            .chain(tracked)
            .filter(overlaps)
            .map(|own| own.access)
            .reduce(Access::combined)
    }

    /// Fails if `used` clashes with this capture. The use is by the stream whose id is `stream`, or
    /// else by the host.
    fn check_outside(&self, stream: Option<u64>, used: Use) -> Result<()> {
        let is_user = |former: &Stream| Some(ext::ordering::stream_id(former)) == stream;
        if self.former_members.iter().any(is_user) {
            return Err(capture_error(
                "this stream was forked in the body of a conditional, and left the capture when \
                 that body ended; use `follow` again",
            ));
        }
        if self.has_allocated(used.memory) {
            return Err(capture_error(
                "until its capture has ended, a buffer from an arena can be used only on the \
                 capture's streams; use `follow`",
            ));
        }
        // Only a step is meant to run in program order. A kept graph runs whenever it is launched.
        let is_step = self.purpose != Purpose::Graph;
        if is_step && self.access_to(used.memory).is_some_and(|own| own.conflicts_with(used.access))
        {
            return Err(capture_error(
                "this would overtake the step's work on the same memory, which has yet to run; \
                 use `follow`",
            ));
        }
        Ok(())
    }
}
