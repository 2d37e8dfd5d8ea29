//! An error that gives back what the call had taken.

use std::fmt;

use cuda_sys::Error;

/// The error of a call that took a value, with that value. `?` turns it into a plain [`Error`].
pub struct Rejected<V>(Box<(Error, V)>);

impl<V> Rejected<V> {
    pub(crate) fn new(error: Error, value: V) -> Self {
        Self(Box::new((error, value)))
    }

    /// What went wrong.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The value that the call took.
    pub fn into_inner(self) -> V {
        self.0.1
    }
}

impl<V> From<Rejected<V>> for Error {
    fn from(rejected: Rejected<V>) -> Self {
        rejected.0.0
    }
}

impl<V> fmt::Debug for Rejected<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl<V> fmt::Display for Rejected<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<V> std::error::Error for Rejected<V> {}
