//! Forks and joins: points in a capture that other streams can wait for.

use std::ptr;

use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::raw_stream;
use cuda_driver::{Stream, ext};
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::open::{OPEN, with_record};
use super::record::{ForkPoint, Record};

/// Marks the work of a captured stream under `key`, and returns the capture's id.
pub(super) fn add_fork_point(stream: &Stream, key: usize) -> Result<u64> {
    with_record(stream, |record, member| {
        let (event, clock) =
            (raw_stream(stream).record_new_event()?, record.members[member].clock.clone());
        record.is_linear = false;
        record.fork_points.insert(key, ForkPoint { event, scope: record.open_scope().head, clock });
        Ok(record.id)
    })
}

/// Makes `stream` wait for a point, and so join its capture. False unless that is open on this
/// thread.
pub(super) fn wait_for_fork_point(stream: &Stream, capture: u64, key: usize) -> Result<bool> {
    ext::base::check()?;
    OPEN.with_borrow_mut(|open| {
        let Some(record) = open.iter_mut().find(|record| record.id == capture) else {
            return Ok(false);
        };
        let Some(point) = record.fork_points.remove(&key) else { return Ok(false) };
        let waited = record.wait(stream, &point);
        record.fork_points.insert(key, point);
        waited.map(|()| true)
    })
}

impl Record {
    fn wait(&mut self, stream: &Stream, point: &ForkPoint) -> Result<()> {
        if point.scope != self.open_scope().head {
            return Err(capture_error(
                "no fork or join can enter or leave the body of a conditional",
            ));
        }
        let wait = || raw_stream(stream).wait(&point.event);
        let Some(member) =
            ext::stream::capture_index(stream).filter(|&member| self.has_member(member, stream))
        else {
            let is_legacy = [ptr::null_mut(), sys::CU_STREAM_LEGACY].contains(&stream.as_raw());
            if is_legacy || stream.device() != self.device() {
                return Err(capture_error(
                    "the legacy default stream and those of other devices cannot join a capture",
                ));
            }
            if stream.partition().is_some() && self.is_in_body() {
                return Err(capture_error(
                    "a partition's stream cannot join the body of a conditional",
                ));
            }
            return self.admit(stream, self.scopes.len() - 1, point.clock.clone(), wait).map(drop);
        };
        self.check_is_in_open_scope(member)?;
        wait()?;
        let member = &mut self.members[member];
        point
            .clock
            .iter()
            .enumerate()
            .for_each(|(other, &count)| member.advance_clock(other, count));
        Ok(())
    }
}
