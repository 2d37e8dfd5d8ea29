//! What a backing is asked for, and what it answers.

use cuda_driver::{Error, ShortageKind, Stream};

use crate::pool::shards::Allocation;

/// A request for one block.
pub(crate) struct Request<'a> {
    pub(crate) stream: &'a Stream,
    /// The index of the stream's shard.
    pub(crate) shard: u32,
    /// The block's size, which is a multiple of the granule.
    pub(crate) size: u64,
}

/// The block, or the reason why there is no memory for it.
pub(crate) type Outcome = Result<Allocation, Refusal>;

pub(crate) enum Refusal {
    /// The pool cannot hold enough for the request, however much memory its source has.
    AtLimit,
    /// The device or its budget lacks at least this many bytes for the chunks of a mapped pool.
    NoPages { kind: ShortageKind, lacking: u64 },
    /// The upstream is out of memory, as its error says.
    Upstream(Error),
}
