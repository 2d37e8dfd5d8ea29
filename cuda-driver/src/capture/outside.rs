//! Refusing work that would run at once, where its thread means it to follow captured work.

use super::record::Record;
use super::{OPEN, Purpose, refusal, with_record};
use crate::memory::Use;
use crate::ordering::Access;
use crate::{DeviceSlice, Pod, Result, Stream, process};

/// Fails if `uses` by `stream`, or else by the host, clash with one of this thread's captures.
#[inline]
pub(crate) fn check_outside<'a>(
    stream: Option<&Stream>,
    mut uses: impl Iterator<Item = Use<'a>>,
) -> Result<()> {
    if !process::is_capturing() || stream.is_some_and(Stream::is_captured) {
        return Ok(());
    }
    let check = |used| {
        OPEN.with_borrow(|open| {
            open.iter().try_for_each(|record| record.check_outside(stream, used))
        })
    };
    uses.try_for_each(check)
}

/// What a capture has had to do with some memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Involvement {
    /// Nothing.
    None,
    /// It has work on it, or has placed it outside the conditional's body that is open.
    Used,
    /// It has placed it in its arena, within any body that is open.
    Placed,
}

/// What the capture of `stream` has had to do with `memory`.
pub fn involvement<T: Pod>(stream: &Stream, memory: &DeviceSlice<T>) -> Result<Involvement> {
    let used = memory.used(Access::Read);
    with_record(stream, |record, _| {
        let older = record.open_scope().older_memories;
        Ok(match used.memory.placed().filter(|_| record.has_placed(used)) {
            Some(placed) if placed.birth.memory >= older => Involvement::Placed,
            None if record.access_to(used).is_none() => Involvement::None,
            _ => Involvement::Used,
        })
    })
}

impl Record {
    /// The capture's strongest access so far.
    fn access_to(&self, used: Use) -> Option<Access> {
        let (identity, whole) = (used.memory.identity(), used.memory.whole().identity());
        // Only a graph writes a whole arena. A read of it stands for that of some other block.
        let overlaps = |own: &Use| {
            [own.memory, own.memory.whole()].iter().any(|own| own.identity() == identity)
                || (own.memory.identity() == whole && own.access == Access::Write)
        };
        let noted = self.seen.memories.iter().filter_map(|memory| {
            Some(Use { memory: memory.allocation.as_ref()?.borrow(), access: memory.access() })
        });
        self.seen.early.iter().chain(noted).filter(overlaps).map(|own| own.access).max()
    }

    fn check_outside(&self, stream: Option<&Stream>, used: Use) -> Result<()> {
        if stream.is_some_and(|stream| self.left.contains(stream)) {
            return Err(refusal(
                "this stream's fork ended with a conditional's body; use `follow` again",
            ));
        }
        if self.has_placed(used) {
            return Err(refusal(
                "until its capture has ended, a buffer from an arena is for the capture's streams \
                 alone; use `follow`",
            ));
        }
        // A graph that is kept runs at some other time anyway.
        let is_step = self.purpose != Purpose::Editing;
        if is_step && self.access_to(used).is_some_and(|own| own.max(used.access) == Access::Write)
        {
            return Err(refusal(
                "this would overtake the step's work on the same memory, which has yet to run; \
                 use `follow`",
            ));
        }
        Ok(())
    }
}
