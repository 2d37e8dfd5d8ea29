//! The stream-ordered pool. `docs/pool.md` describes it for users.
//!
//! It has four layers, each of which uses only those before it:
//!
//! - `heap` records which addresses are live and which are free.
//! - `shards` gives each stream a heap, and tracks the work that may still be using free memory.
//! - `backing` gets memory from the driver or from an upstream resource, and gives it back.
//! - `policy` decides what to do when a stream's own free memory cannot serve a request.
//!
//! An allocation starts in `resource.rs`. It usually ends in `shards/fast_path.rs`, and otherwise
//! goes on to `policy::handle_miss`.
//!
//! All layers use these terms:
//!
//! - A *shard* is one of a stream's two heaps: for small blocks, or for all others. The *pool
//!   state* is what concerns all shards, under one lock.
//! - A *miss* is a request that the fast path has not served from the stream's own shard.
//! - *Spare* memory has no live block in it. A *run* is a maximal stretch of spare memory, and a
//!   *span* is a part of a run.
//! - Spare memory is *ready* for a stream if no other stream has unfinished work on it, and
//!   otherwise *busy*.
//! - A *unit* is a piece of memory that the backing gets and gives back as a whole: a *chunk* of
//!   physical memory that the pool maps, or a *slab* from an upstream.
//!
//! Locks are taken in this order: the backing, the pool state, one shard lock. A thread that has
//! the pool state may only try the backing's lock. No lock is held while an upstream is called.

mod backing;
mod builder;
mod charges;
mod heap;
mod inner;
#[cfg(test)]
mod placement_tests;
mod policy;
mod resource;
mod shards;
mod trim;

pub use builder::PoolBuilder;
pub use resource::{Pool, PoolStatistics};
