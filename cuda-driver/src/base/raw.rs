//! Helpers for raw driver calls: sending handles between threads, and reading result codes.

use cuda_sys::driver as sys;
use cuda_sys::{Error, ErrorKind, Result};

/// A handle that may go to any thread.
#[derive(Clone, Copy, Debug)]
pub struct Handle<P>(P);

// SAFETY: the driver's handles are names, not memory that we dereference, and using one is unsafe.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

impl<T> Handle<*mut T> {
    /// Wraps `raw`.
    pub fn new(raw: *mut T) -> Self {
        Self(raw)
    }

    /// The handle itself.
    #[inline]
    pub fn get(self) -> *mut T {
        self.0
    }
}

/// Runs `step`, which frees or restores something, and runs it once more if it fails on a live
/// context. No caller could act on the error, and leaving the step undone would leak memory or break
/// later calls.
pub fn retry_once(mut step: impl FnMut() -> Result<()>) -> Result<()> {
    match step() {
        Err(error) if error.kind() != ErrorKind::ContextDead => step(),
        outcome => outcome,
    }
}

/// Whether the driver recognised what it was asked about. It reports an attribute or an index that
/// it does not know as an invalid value.
pub(crate) fn is_recognised(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(error) if error.code() == Some(sys::CUresult::CUDA_ERROR_INVALID_VALUE.0) => Ok(false),
        answer => answer.map(|()| true),
    }
}

/// Whether the driver rejected a call because the thread has no current context.
pub fn lacks_context(error: &Error) -> bool {
    error.code() == Some(sys::CUresult::CUDA_ERROR_INVALID_CONTEXT.0)
}

/// Whether a query of a stream or an event found its work finished.
pub(crate) fn is_ready(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(error) if error.kind() == ErrorKind::NotReady => Ok(false),
        answer => answer.map(|()| true),
    }
}
