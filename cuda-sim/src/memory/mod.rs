//! Memory: `space` maps addresses to `backing`, whose `history` finds races, and `reach` is one
//! operation's way through all three.

mod backing;
mod budget;
mod file;
mod history;
mod reach;
mod space;

pub(crate) use backing::{Backing, Fresh};
pub(crate) use budget::{Budget, Pool};
pub(crate) use file::{Home, Purpose, SharedFile};
pub(crate) use reach::{Accessor, Reach};
pub(crate) use space::{Kind, Mapping, Space, Steering};

/// Accesses are kept track of in pages of this many bytes.
const PAGE: u64 = 64 << 10;
