//! Forks and joins: points in a capture that other streams can wait for.

use std::ptr;

use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::raw_stream;
use cuda_driver::{Stream, ext};
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::open::{OPEN, with_record};
use super::record::{ForkPoint, Record};

/// See [`Recorder::add_fork_point`](cuda_driver::ext::stream::Recorder::add_fork_point).
pub(super) fn add_fork_point(stream: &Stream, key: usize) -> Result<u64> {
    with_record(stream, |record, member| {
        let point = ForkPoint {
            event: raw_stream(stream).record_new_event()?,
            scope: record.open_scope().head,
            clock: record.members[member].clock.clone(),
        };
        record.stop_being_linear();
        record.end_run(member);
        record.fork_points.insert(key, point);
        Ok(record.id)
    })
}

/// See [`Recorder::wait_for_fork_point`](cuda_driver::ext::stream::Recorder::wait_for_fork_point).
pub(super) fn wait_for_fork_point(stream: &Stream, capture: u64, key: usize) -> Result<bool> {
    ext::base::check()?;
    OPEN.with_borrow_mut(|open| {
        let Some(record) = open.iter_mut().find(|record| record.id == capture) else {
            return Ok(false);
        };
        // The point is taken out for the moment, so that the record can be borrowed mutably.
        let Some(point) = record.fork_points.remove(&key) else { return Ok(false) };
        let waited = record.wait_for(stream, &point);
        record.fork_points.insert(key, point);
        waited.map(|()| true)
    })
}

impl Record {
    /// Makes `stream` wait for `point`. If the stream is not a member yet, it becomes one.
    fn wait_for(&mut self, stream: &Stream, point: &ForkPoint) -> Result<()> {
        if point.scope != self.open_scope().head {
            return Err(capture_error(
                "no fork or join can enter or leave the body of a conditional",
            ));
        }
        let wait = || raw_stream(stream).wait(&point.event);
        match ext::stream::capture_index(stream) {
            Some(member) if self.has_member(member, stream) => {
                self.check_is_in_open_scope(member)?;
                wait()?;
                for (other, &count) in point.clock.iter().enumerate() {
                    self.members[member].advance_clock(other, count);
                }
            }
            _ => {
                self.check_can_join(stream)?;
                // Waiting for a captured event makes the driver capture the stream too.
                self.add_member(stream, self.scopes.len() - 1, point.clock.clone(), wait)?;
            }
        }
        Ok(())
    }

    /// Fails if the open scope cannot be forked to `stream`.
    fn check_can_join(&self, stream: &Stream) -> Result<()> {
        let is_legacy = [ptr::null_mut(), sys::CU_STREAM_LEGACY].contains(&stream.as_raw());
        if is_legacy || stream.device() != self.device() {
            return Err(capture_error(
                "the legacy default stream and the streams of other devices cannot join a capture",
            ));
        }
        if stream.partition().is_some() && self.is_in_body() {
            return Err(capture_error(
                "a partition's stream cannot join the body of a conditional",
            ));
        }
        Ok(())
    }
}
