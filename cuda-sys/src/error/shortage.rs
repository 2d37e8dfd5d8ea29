//! The figures that explain why an allocation failed.

use std::fmt;

/// The state of a pool, or of a whole device, when it failed an allocation. All sizes are in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortage {
    /// The size of the request.
    pub requested: usize,
    /// The memory that was allocated and not yet freed.
    pub live: usize,
    /// The memory that the pool or device held, whether live or free.
    pub held: usize,
    /// The largest free range, regardless of which streams had used it.
    pub largest_free: usize,
    /// The limit on [`held`](Self::held), or `usize::MAX` if there is no limit.
    pub limit: usize,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { requested, live, held, largest_free, limit } = *self;
        write!(f, "out of memory for {requested} bytes: {live} are live of {held} held, ")?;
        write!(f, "the largest free block is {largest_free}, and ")?;
        match limit {
            usize::MAX => f.write_str("there is no limit"),
            limit => write!(f, "the limit is {limit}"),
        }
    }
}
