//! Small uploads, which return without waiting for their stream. The values are copied into the
//! stream's small-upload buffer, and the upload reads that copy.

use cuda_sys::Result;
use cuda_sys::driver as sys;

use crate::memory::Use;
use crate::stream::{MAX_SMALL_UPLOAD, Op, Stream};

/// Whether an upload of `bytes` into `to` can go through the stream's small-upload buffer.
#[inline]
pub(super) fn is_small_upload(stream: &Stream, to: Use, bytes: usize) -> bool {
    (1..=MAX_SMALL_UPLOAD).contains(&bytes) && to.is_on(stream.device())
}

/// Queues an upload of a copy of `values` to `address`.
///
/// # Safety
///
/// `to` must have as many bytes at `address` as there are `values`, and [`is_small_upload`] must
/// hold.
pub(super) unsafe fn upload_small(
    stream: &Stream,
    to: Use,
    address: u64,
    values: &[u8],
) -> Result<()> {
    let mut buffer = stream.small_uploads().lock();
    let source = buffer.store(values, || stream.hand_off())?;
    // The name is for the error that a captured stream gives. The caller has seen no capture, so
    // that error means that another thread has just begun one.
    stream.enqueue_with_lock(Op::new("an upload from another thread", &[to]), |stream_lock| {
        stream_lock.add_work_to(&mut buffer.work);
        // With no context current, the driver rejects a copy that crosses from one mapping to the
        // next.
        // SAFETY: the stream is ordered for the target, and the buffer keeps the source until the
        // upload has finished.
        stream.device().with_context(|| unsafe {
            sys::cuMemcpyHtoDAsync_v2(address, source.cast(), values.len(), stream.as_raw())
        })
    })
}
