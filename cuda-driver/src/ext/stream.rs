//! Queueing operations, and capturing streams. Graphs need this.

use cuda_sys::Result;

use crate::memory::OwnedUse;
use crate::stream::Stream;

pub use crate::device::{RawEvent, RawStream};
pub use crate::ordering::CachedUse;
pub use crate::stream::{
    BatchedCopy, InitialValues, Involvement, MayWait, Op, Recorder, adopt_event, join_capture,
    leave_capture, set_recorder,
};

/// Calls `call`, which makes the driver's calls for `op`, once `stream` is ordered for it.
pub fn enqueue(stream: &Stream, op: Op, call: impl FnOnce() -> Result<()>) -> Result<()> {
    stream.enqueue(op, call)
}

/// As [`enqueue`], for an operation that is queued again and again on `uses`. `cached` must have
/// been made for that many uses, and always be given the same ones. The caller has to check `uses`
/// itself. Fails during a capture.
pub fn enqueue_cached(
    stream: &Stream,
    op: Op,
    cached: &mut CachedUse,
    uses: &[OwnedUse],
    call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    stream.enqueue_cached(op, cached, uses, call)
}

/// Notes the latest operation that was queued with `cached` in the trackers of `uses`. Call this
/// before the uses are dropped.
pub fn end_cached(cached: CachedUse, uses: &[OwnedUse]) {
    cached.end(uses.iter().map(|used| used.memory.borrow().tracker()));
}

/// Where the stream's operations go, if it is being captured.
#[inline]
pub fn recorder(stream: &Stream) -> Option<&'static dyn Recorder> {
    stream.recorder()
}

/// The stream's index among the members of the capture that it is part of.
#[inline]
pub fn capture_index(stream: &Stream) -> Option<usize> {
    stream.capture_index()
}

/// The driver's stream, with no ordering of ours.
#[inline]
pub fn raw_stream(stream: &Stream) -> &RawStream {
    &stream.timeline().stream
}
