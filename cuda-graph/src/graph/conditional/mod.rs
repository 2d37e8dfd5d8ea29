//! Branches and loops that the device decides.
//!
//! The driver's conditional node reads its value from a *handle*, which only device code can set.
//! So each conditional is preceded by a small *condition kernel*, which copies the value from the
//! user's memory to the handle. A loop runs that kernel again at the end of its body.

mod captured;
mod definition;
mod explicit;
mod kernel;

pub use definition::Conditional;
