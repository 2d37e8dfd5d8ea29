//! The process-wide counter that dates changes in validity.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

static REVISION: AtomicU64 = AtomicU64::new(1);

/// Returns the current revision, which is never 0.
///
/// The revision rises whenever an allocation that a graph may use becomes unfit for that graph. An
/// executable checks its memory again only when the revision has changed. A graph also remembers
/// the revision at which it was made, to tell which changes came before it.
pub fn revision() -> u64 {
    REVISION.load(Acquire)
}

/// Starts a new revision, and returns it.
pub(super) fn next_revision() -> u64 {
    REVISION.fetch_add(1, Release) + 1
}
