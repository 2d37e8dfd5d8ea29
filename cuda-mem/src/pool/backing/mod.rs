//! Where the pool's memory comes from: pages that it maps itself, or slabs from another resource.
//!
//! A backing plans with the books open, closes them while it calls the driver or its upstream, and
//! then enters the result. If that fails, it puts back whatever it took.

mod addresses;
mod chunks;
mod mapped;
mod slabs;

pub(super) use mapped::Mapped;
pub(super) use slabs::Slabs;

use super::ordering::{Books, Placed, Window};
use crate::{Pending, Result, Stream};

pub(super) struct Request<'a> {
    pub(super) stream: &'a Stream,
    /// The stream's shard.
    pub(super) to: u32,
    pub(super) size: u64,
    /// Whether the block may be memory that other streams are still using.
    pub(super) may_wait: bool,
}

pub(super) enum Supply {
    Placed(Placed),
    /// The pool's limit is in the way.
    AtLimit,
    /// The source is out of memory. If that is the device, it would take this many more bytes.
    Exhausted {
        lacking: u64,
    },
}

pub(super) trait Backing: Send {
    /// Serves a request with new memory, and touches none that other streams are using.
    fn grow(&mut self, books: &mut Books, request: &Request) -> Result<Supply>;

    /// Serves a request by making one block of scattered spare units, and growing as far as needed.
    fn rearrange(&mut self, books: &mut Books, request: &Request) -> Result<Supply>;

    /// Gives up spare units. No unfinished work may touch them, so it does not wait.
    fn release(&mut self, books: &mut Books, units: &[Window]) -> Result<()>;

    /// Work that keeps it from letting go of memory, other than that on the units themselves.
    fn hidden_work(&self) -> Pending {
        Pending::default()
    }
}
