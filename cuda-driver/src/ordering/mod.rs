//! Ordering between streams. `docs/ordering.md` describes what users see.
//!
//! # Terms
//!
//! - A [`Timeline`] is our record of one stream. Its work is divided into numbered *epochs*.
//! - A *fence* is a recorded event that ends an epoch. Recording one costs a driver call, so an
//!   epoch stays open until somebody needs to wait for its work.
//! - A *last use* is a timeline and an epoch: the latest work on that stream which touched some
//!   memory. A [`Pending`] is a set of them, with at most one for each stream.
//! - A [`Tracker`] belongs to one allocation, and holds the last uses that read and wrote it.
//! - A [`CachedUse`] stands for all the uses of a graph, so that a replay need not visit the
//!   tracker of each allocation.
//!
//! Before a stream queues work on some memory, it waits for the fence of each last use that
//! conflicts with that work. If the fence does not exist yet, it is recorded then. Work that stays
//! on one stream therefore usually records no events. But a fence is recorded right after work on
//! host memory, on memory that has lately passed between streams, and on a *foreign* stream, which
//! is one that another library may begin to capture without telling us first. That holds for a
//! borrowed stream at all times, and for every stream while a capture has been announced.
//!
//! # Invariants
//!
//! - Work is checked, noted in its trackers and queued under one [`StreamLock`], and recording a
//!   fence needs that lock too. So a fence follows all the work of its epoch.
//! - All epochs come from one counter, so an epoch identifies its stream. Another stream can wait
//!   for a last use only once that use's epoch has ended. So if a tracker's latest use is in the
//!   stream's current epoch, the stream may use the memory again with no further check.
//! - A last use replaces others only after its stream has been made to wait for them.
//! - A thread that holds several stream locks takes them by ascending stream id.

mod access;
mod cached_entry;
mod cached_use;
mod claims;
#[allow(clippy::missing_errors_doc, reason = "its items are public only for `ext`")]
mod clock;
mod fences;
mod host_guards;
mod last_use;
mod pending;
mod timeline;
mod tracker;
mod waits;

pub use access::Access;
pub use cached_use::CachedUse;
pub(crate) use claims::ClaimWait;
pub use clock::Clock;
pub(crate) use fences::Fence;
pub(crate) use host_guards::HostGuard;
pub use pending::{Pending, has_finished, latest_stream, probe};
pub(crate) use timeline::{StreamLock, Timeline};
pub(crate) use tracker::Tracker;
