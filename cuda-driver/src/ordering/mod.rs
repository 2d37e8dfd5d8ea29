//! Ordering between streams. `docs/ordering.md` says what users see.
//!
//! A stream's [`Timeline`] is cut into epochs by *fences*, which are recorded events. An
//! allocation's [`Tracker`] holds a [`Stamp`], a timeline and an epoch, for each stream that uses
//! it. Before conflicting work, a stream waits for the fence that ends the stamp's epoch, and that
//! fence is recorded only then if it has not been.
//!
//! A graph, which uses the same memory again and again, holds it by a [`Lease`] in place of a stamp
//! on each tracker.
//!
//! What keeps that right:
//!
//! - Work is checked, stamped and queued in one [`Turn`], which holds its stream's lock, and a
//!   fence needs that lock too. So a fence covers all work that bears its epoch.
//! - Epochs come from one counter, so an epoch names its stream. Nobody can get past a stamp
//!   without ending its epoch, so a tracker stamped in the current epoch needs no second look.
//! - A stamp replaces others only after its stream has been made to wait for them.
//! - Locks are taken in this order: streams by ascending id, one tracker, one lease or one
//!   list of fences.

#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod clock;
mod fences;
mod lease;
mod pending;
mod stamps;
mod timeline;
mod tracker;

pub use clock::Clock;
pub(crate) use fences::Fence;
pub(crate) use lease::Lease;
pub(crate) use pending::Stamp;
pub use pending::{Pending, has_finished, latest_stream, probe};
pub(crate) use timeline::{Timeline, Turn};
pub(crate) use tracker::{Access, Tracker};
