//! Communication between GPUs with NCCL.
//!
//! This uses cudarc's `nccl::result`, and not its `Comm`. That type is bound to one stream, and can
//! only be aborted, which may cut off data that other ranks are still waiting for.

mod collective;
mod comm;
mod group;
mod raw;

pub use collective::Collective;
pub use comm::Comm;
