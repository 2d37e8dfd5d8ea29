//! Which stream owns which free memory, and what work may still be using that memory.
//!
//! A *shard* is a heap and a clock. Each stream has one for small blocks and one for all others.
//! The clock converts the stream's pending work to an *epoch*, which is a numbered stretch of that
//! stream's work, and back. A shard is always in one of two places.
//!
//! - In its *shard lock*, it serves its stream without regard to other shards. This is the fast
//!   path.
//! - In the *pool state*, it can be examined together with the others. A thread that needs the
//!   whole pool locks the state and *collects* the shards into it. A shard returns to its lock when
//!   it is next used, so collecting costs time only for the shards that were used since the last
//!   time.
//!
//! The pool state is locked before a shard lock, and a thread holds one shard lock at most. No call
//! that can block is made under either. Nothing here makes a stream wait: a block is handed out
//! together with the work that may still touch it.
//!
//! This module carries out moves, and `policy` chooses them. The model test compiles it under loom.

mod assignment;
mod fast_path;
mod last_failure;
mod lock;
mod readiness;
mod shard;
mod state;
mod table;
mod transfer;
mod units;

pub(crate) use readiness::ReadinessQuery;
pub(crate) use shard::{Allocation, Shard};
pub(crate) use state::{SMALL_PAGE, Shards, StateGuard, is_small};
pub(crate) use transfer::{Fragment, Span, merge_work, work_on};
