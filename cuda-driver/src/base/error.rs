//! Constructors for the errors that the library raises by itself.

use std::borrow::Cow;

use cuda_sys::{Error, ErrorKind, Result};

/// An error of the kind [`ErrorKind::InvalidArgument`].
#[cold]
pub fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// Fails with [`invalid`] unless `condition` is true.
#[inline]
pub fn ensure(condition: bool, message: impl FnOnce() -> String) -> Result<()> {
    if condition { Ok(()) } else { Err(invalid(message())) }
}

/// An error of the kind [`ErrorKind::Capture`].
#[cold]
pub fn capture_error(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::Capture, message)
}

/// The error for an operation that a captured stream cannot take, such as `"synchronising"`.
#[cold]
pub(crate) fn not_capturable(operation: &str) -> Error {
    capture_error(format!("{operation} is not possible while the stream is being captured"))
}
