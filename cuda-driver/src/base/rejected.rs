//! An error that returns ownership of a value to the caller.

use std::fmt;

use cuda_sys::Error;

/// The error of a call that took ownership of a value, together with that value. The `?` operator
/// turns it into a plain [`Error`].
pub struct Rejected<V>(Box<Inner<V>>);

struct Inner<V> {
    error: Error,
    value: V,
}

impl<V> Rejected<V> {
    /// Returns the reason why the call failed.
    pub fn error(&self) -> &Error {
        &self.0.error
    }

    /// Returns the value that was passed to the call.
    pub fn into_inner(self) -> V {
        self.0.value
    }
}

/// Creates the error of a call that gives `value` back.
pub fn rejected<V>(error: Error, value: V) -> Rejected<V> {
    Rejected(Box::new(Inner { error, value }))
}

impl<V> From<Rejected<V>> for Error {
    fn from(rejected: Rejected<V>) -> Self {
        rejected.0.error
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
