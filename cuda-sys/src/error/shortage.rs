//! The figures that explain why an allocation failed.

use std::fmt;

/// The state of a memory resource, or of a device's whole budget, when an allocation failed. All
/// sizes are in bytes.
///
/// The figures are the budget's if the [kind](Self::kind) is `Budget`, and also if it is `Device`
/// and the request was not to a pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shortage {
    /// What had no room for the request.
    pub kind: ShortageKind,
    /// The size of the request. It is 0 if the driver needed the memory for itself, as it does to
    /// load a module, and did not say how much.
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

impl Shortage {
    /// Creates a shortage whose other figures are all 0.
    pub fn new(kind: ShortageKind, requested: usize) -> Self {
        Self { kind, requested, ..Self::default() }
    }
}

/// What had no room for an allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShortageKind {
    /// The memory resource was at its own limit.
    #[default]
    Limit,
    /// The device's memory budget was at its limit.
    Budget,
    /// The device itself was full.
    Device,
    /// A pool's upstream resource was out of memory, for a reason other than the last two.
    Upstream,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, requested, live, held, largest_free, limit } = *self;
        write!(f, "out of memory for {requested} bytes: ")?;
        match kind {
            ShortageKind::Limit => write!(
                f,
                "{live} are live of {held} held, the largest free block is {largest_free}, and the \
                 limit is {limit}"
            ),
            ShortageKind::Budget => f.write_str("the device's memory budget has no room for them"),
            ShortageKind::Device => f.write_str("the device is full"),
            ShortageKind::Upstream => {
                write!(f, "{live} are live of {held} held, and the pool's upstream has no more")
            }
        }
    }
}
