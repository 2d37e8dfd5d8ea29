//! Constructors for the errors that the library raises by itself.

use std::borrow::Cow;

use cuda_sys::{Error, ErrorKind, Result};

/// Creates an [`ErrorKind::InvalidArgument`] error.
#[cold]
pub fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// Fails with [`ErrorKind::InvalidArgument`] unless `condition` is true.
#[inline]
pub fn ensure(condition: bool, message: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(invalid(message())) }
}

/// Creates an [`ErrorKind::Capture`] error.
#[cold]
pub fn capture_error(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::Capture, message)
}

/// Creates the error for an operation that is not possible during a capture. `operation` starts the
/// message, as in `"synchronising"`.
#[cold]
pub(crate) fn not_capturable(operation: &str) -> Error {
    capture_error(format!("{operation} is not possible while the stream is being captured"))
}
