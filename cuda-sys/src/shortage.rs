//! Why a resource refused an allocation.

use std::fmt;

/// How a pool, or a whole device, stood when it could not serve a request. All figures are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortage {
    /// What was asked for.
    pub requested: usize,
    /// What was allocated from it.
    pub live: usize,
    /// What it had, live or free.
    pub held: usize,
    /// Its largest free range, whichever streams had used it.
    pub largest_free: usize,
    /// The most that it may hold, or `usize::MAX` if there is no limit.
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
