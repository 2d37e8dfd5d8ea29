//! Refusing bad arguments.

use std::borrow::Cow;

use crate::{Error, ErrorKind, Result};

/// An [`ErrorKind::InvalidArgument`].
#[cold]
pub fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

/// Fails as [`invalid`] unless it `holds`.
#[inline]
pub fn ensure(holds: bool, message: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(invalid(message())) }
}
