//! What a stream knows of other libraries' use of it.

use std::sync::atomic::AtomicUsize;

use cuda_sys::ext::{Mutex, rank};

use crate::ordering::Pending;

/// Each count rises before the thing that it counts takes the stream's lock, so a later holder of
/// that lock sees it.
#[derive(Default)]
pub(crate) struct ForeignUsers {
    /// The calls of `with_raw` that are under way.
    pub(crate) calls: AtomicUsize,
    /// The exports that another library uses on this stream.
    pub(crate) exports: AtomicUsize,
    /// All work that was queued before the stream's latest capture, if it had exports then.
    pub(crate) work_before_capture: Mutex<Pending, { rank::WORK_BEFORE_CAPTURE }>,
}
