//! What `cuda-graph` needs from this crate.
//!
//! That crate pins this one's exact version. **Nothing here is covered by the compatibility promise.**

pub use crate::arena::{ArenaCapture, BlockOrder, NewBlock, Overwrites, allocate_block};
