//! Arenas, which hold the buffers that are allocated during captures.
//!
//! An arena is one range of `memory`, and each buffer is a *block* of it. `ranges` decides where a
//! block goes. The capture, which is in `cuda-graph`, says through [`BlockOrder`] which of its
//! operations have used which bytes, and `dropped` delays the reuse that would make work wait.

mod blocks;
mod capture;
mod charges;
mod dropped;
mod memory;
mod overwrites;
mod ranges;
mod shared;

pub use self::blocks::{BlockOrder, NewBlock, allocate_block};
pub use self::capture::ArenaCapture;
pub use self::overwrites::Overwrites;
pub use self::shared::Arena;
