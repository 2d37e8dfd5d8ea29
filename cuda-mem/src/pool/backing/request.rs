//! What a backing is asked for, and what it answers.

use cuda_driver::Stream;

use crate::pool::shards::Allocation;

/// A request for one block.
pub(crate) struct Request<'a> {
    pub(crate) stream: &'a Stream,
    /// The index of the stream's shard.
    pub(crate) shard: u32,
    /// The block's size, which is a multiple of the granule.
    pub(crate) size: u64,
}

pub(crate) enum Outcome {
    Allocated(Allocation),
    /// The pool cannot hold enough for the request, however much memory its source has.
    AtLimit,
    /// The source is out of memory. If the pool maps the device's memory itself, `lacking` is a
    /// lower bound on how many more bytes the device needs. Otherwise it is 0.
    Exhausted {
        lacking: u64,
    },
}
