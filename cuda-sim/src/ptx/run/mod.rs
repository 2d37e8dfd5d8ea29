//! Executes a kernel.
//!
//! A kernel runs one time slice at a time, so that it can wait for other streams and for the host.
//! A `grid` runs its blocks, a `block` runs its warps, and `schedule` picks which threads of a
//! `warp` execute the next `step`. Threads of a warp that are at the same instruction with the same
//! call stack run together, and are called a *path*.
//!
//! A step uses `spaces` for memory, `calls` and `builtin` for function calls, and `synchronization`
//! for waits between threads. `context` has the state that the threads share.

mod block;
mod builtin;
mod calls;
mod context;
mod grid;
mod schedule;
mod spaces;
mod step;
mod synchronization;
mod warp;

pub(crate) use self::context::{Conditions, DeviceNodes, Launch, Progress};
pub(crate) use self::grid::Grid;
