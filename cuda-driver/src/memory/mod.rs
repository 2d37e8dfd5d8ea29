//! Memory that streams can use.

mod allocation;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod anonymous;
mod fill;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod growable;
mod guard;
mod kept;
mod kind;
mod managed;
mod owned;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod page_locked;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod pages;
mod pinned;
mod registered;
mod scope;
mod slice;
mod split;
mod validity;
mod view;

pub use allocation::Owner;
pub(crate) use allocation::{Allocation, AllocationRef, Use};
pub use anonymous::Anonymous;
pub(crate) use anonymous::{HUGE_PAGE, prefer_huge_pages};
pub use fill::repeating_word;
pub use growable::Growable;
pub use guard::{HostMut, HostRef, mark_exported};
pub(crate) use kept::{Role, keep, keep_for_node};
pub use kind::{Location, MemoryKind, full_access, handle_type, raw_location};
pub use managed::{Advice, prefetch};
pub use owned::{
    OwnedSlice, adopt, allocate_aligned, allocate_device, allocate_managed, array_layout,
    free_device, owner, retain, work_of_sole_handle,
};
pub use page_locked::PageLocked;
pub use pages::{Pages, nearest_node};
pub use pinned::PinnedBuffer;
pub use registered::Registered;
pub use scope::{Scope, scope};
pub use slice::DeviceSlice;
pub use validity::Validity;
pub(crate) use validity::{Missing, Origin, Replay, check_uses, revision};
pub use view::{View, ViewMut};
