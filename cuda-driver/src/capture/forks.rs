//! Forks and joins: points in a capture that other streams can wait for.

use std::ptr;

use cuda_sys::driver as sys;

use super::record::Record;
use super::{OPEN, refusal, with_record};
use crate::raw::RawEvent;
use crate::{Result, Stream, process};

/// A member's work up to some point.
pub(super) struct Mark {
    /// Ours, since the driver's capture makes an event unfit for anything else.
    event: RawEvent,
    /// The head of its scope.
    scope: usize,
    clock: Vec<usize>,
}

/// Marks the work of a captured stream under `key`, and returns the capture's id.
pub(crate) fn mark(stream: &Stream, key: usize) -> Result<u64> {
    with_record(stream, |record, member| {
        let (event, clock) =
            (stream.timeline().stream.mark()?, record.members[member].clock.clone());
        record.notes_nodes = true;
        record.marks.insert(key, Mark { event, scope: record.open_scope().head, clock });
        Ok(record.id)
    })
}

/// Makes `stream` wait for a mark, and so join its capture. False unless that is open on this
/// thread.
pub(crate) fn wait_for_mark(stream: &Stream, capture: u64, key: usize) -> Result<bool> {
    process::check()?;
    OPEN.with_borrow_mut(|open| {
        let Some(record) = open.iter_mut().find(|record| record.id == capture) else {
            return Ok(false);
        };
        let Some(mark) = record.marks.remove(&key) else { return Ok(false) };
        let waited = record.wait(stream, &mark);
        record.marks.insert(key, mark);
        waited.map(|()| true)
    })
}

impl Record {
    fn wait(&mut self, stream: &Stream, mark: &Mark) -> Result<()> {
        if mark.scope != self.open_scope().head {
            return Err(refusal("no fork or join can enter or leave the body of a conditional"));
        }
        let wait = || stream.timeline().stream.wait(&mark.event);
        let Some(member) = stream.seat().filter(|&member| self.has(member, stream)) else {
            let is_legacy = [ptr::null_mut(), sys::CU_STREAM_LEGACY].contains(&stream.as_raw());
            if is_legacy || stream.device() != self.device() {
                return Err(refusal(
                    "the legacy default stream and those of other devices cannot join a capture",
                ));
            }
            if stream.partition().is_some() && self.is_in_body() {
                return Err(refusal("a partition's stream cannot join the body of a conditional"));
            }
            return self.admit(stream, self.scopes.len() - 1, mark.clock.clone(), wait).map(drop);
        };
        self.check_is_current(member)?;
        wait()?;
        let member = &mut self.members[member];
        mark.clock.iter().enumerate().for_each(|(other, &count)| member.raise(other, count));
        Ok(())
    }
}
