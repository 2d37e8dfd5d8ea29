//! Executes a kernel.
//!
//! A kernel runs one time slice at a time, so that it can wait for other streams and for the host.
//! A `grid` runs its blocks, a `block` runs its warps, and `schedule` picks which threads of a
//! `warp` execute the next `step`.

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

pub(crate) use self::context::{Conditions, Launch, Progress};
pub(crate) use self::grid::Grid;
