//! Which stream owns which free memory, and what work that memory still waits for.
//!
//! Each stream has a [`Shard`], which is in one of two places. *At home*, under a lock of its own,
//! it serves its stream with no regard for the others. Whoever needs more opens the [`Books`] and
//! recalls every shard into them, and so sees the whole pool standing still. A shard goes home
//! again when it is next used, so recalling costs only as much as has happened since the last time.
//!
//! Locks are taken in this order: the books, one home. No call that can block is made under either.
//! Nothing here makes a stream wait: a block is handed out with the work that may still touch it.

mod books;
mod home;
mod readiness;
mod refusal;
mod search;
mod shard;
mod shards;
mod units;

pub(crate) use books::{Books, Fragment, Window, merged, work_on};
pub(crate) use readiness::Inquiry;
pub(crate) use shard::Placed;
use shard::Shard;
pub(crate) use shards::Shards;
