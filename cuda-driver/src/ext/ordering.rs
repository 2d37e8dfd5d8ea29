//! Asking about pending work, and queueing work after it. Memory resources need this.

use cuda_sys::Result;
use cuda_sys::driver as sys;

use crate::base::process;
use crate::device::RawStream;
use crate::ordering::Pending;
use crate::stream::Stream;

pub use crate::ordering::{Clock, has_finished, latest_stream, probe};

/// A number that no other stream has had or will have, and that is never 0.
#[inline]
pub fn stream_id(stream: &Stream) -> u64 {
    stream.timeline().id
}

/// A small number that no other live stream has, for indexing tables. Later streams reuse it.
#[inline]
pub fn stream_slot(stream: &Stream) -> usize {
    stream.slot()
}

/// The clock of `stream`.
pub fn clock(stream: &Stream) -> Clock {
    Clock::new(stream.timeline())
}

/// Calls `queue` with a stream that is ordered after `pending`, and with its context current. That
/// is the stream which has all of the work if there is one and it is free, and otherwise `spare`.
pub fn queue_after(
    pending: &Pending,
    spare: &Stream,
    queue: impl Fn(sys::CUstream) -> Result<()>,
) -> Result<()> {
    process::check()?;
    let queue_on = |stream: &RawStream| stream.device.enter(|| queue(stream.handle.get()));
    if let Some(queued) = pending.follow(queue_on) {
        return queued;
    }
    spare.wait_for(pending)?;
    queue_on(&spare.timeline().stream)
}

/// Calls `queue`, which queues work on `stream` that cannot be captured, and adds that work to
/// `pending`. During a capture it does neither, and returns `None`.
pub fn queue_eagerly<R>(
    stream: &Stream,
    pending: &mut Pending,
    queue: impl FnOnce() -> Result<R>,
) -> Result<Option<R>> {
    process::check()?;
    stream.timeline().queue_after(pending, queue)
}
