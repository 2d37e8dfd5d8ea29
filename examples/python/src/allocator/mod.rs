//! Serves other libraries' allocations from each device's default resource. Nothing here depends on
//! Python.
//!
//! Such a library knows a block only by its address, and a stream only by its handle. It queues
//! work that we never see, so a block is freed after all the work that its streams have by then.
//!
//! Sometimes that work cannot be named: the stream is being captured or may have been destroyed, or
//! a graph has used the block on any stream. The block is then *deferred* until its stream is seen
//! again, or until the devices have been synchronised.

// The devices that have allocated.
mod devices;

// Other libraries' streams.
mod streams;

// A block that knows its resource, and the blocks that cannot be given back yet.
mod deferred;

// Best fit among free ranges of addresses.
mod free_ranges;

// The memory of the graphs that share a pool.
mod graph_pool;

// The open captures and their pools.
mod graphs;

// The table of live allocations, and the lock.
mod state;

// Freeing the deferred blocks.
mod reclaim;

// Allocating.
mod allocate;

// Freeing, and `record_stream`.
mod free;

// Beginning and ending captures, and releasing their pools.
mod capture;

pub(crate) use allocate::allocate;
pub(crate) use capture::{begin_capture, end_capture, release_pool};
pub(crate) use free::{free, free_on, record_stream};
pub(crate) use graphs::PoolId;
pub(crate) use reclaim::trim;
pub(crate) use streams::{Handle, Promise};
