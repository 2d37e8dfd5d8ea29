//! Memory that streams can use: tracked allocations, the slices and views that refer to them, and
//! the guards through which the host reaches them.

mod allocation;
mod anonymous;
mod checks;
mod ended_exports;
mod guard;
mod kept;
mod kind;
mod owned;
mod page_locked;
mod pinned;
mod pinned_cache;
mod pointer;
mod registered;
mod scope;
mod slice;
mod split;
mod uses;
mod validity;
mod view;

pub use allocation::{Allocation, AllocationRef, BlockId, ExternalEffect, Owner, Placed};
pub use anonymous::Anonymous;
pub use checks::prepare_uses;
pub(crate) use checks::{CAPTURE_CHECK, check_uses};
pub(crate) use ended_exports::{
    EndedExport, add_ended_export, note_all_ended_exports, remove_ended_export,
};
pub use guard::{HostMut, HostRef, mark_exported};
pub(crate) use kept::{keep, keep_for_node};
pub use kind::MemoryKind;
pub use owned::{
    OwnedSlice, adopt, allocate_aligned, allocate_device, allocate_managed, array_layout,
    downcast_owner, free_device, owner, retain, slice_of, work_of_sole_handle,
};
pub use page_locked::PageLocked;
pub use pinned::PinnedBuffer;
pub use pinned_cache::{PINNED_CACHE_BYTES, PinnedPage};
pub(crate) use pinned_cache::{raise_extra_pinned_room, set_extra_pinned_room};
pub use pointer::PointerInfo;
pub use registered::Registered;
pub(crate) use scope::wait_or_abort;
pub use scope::{Scope, scope};
pub(crate) use slice::Span;
pub use slice::{DeviceSlice, use_of};
pub(crate) use uses::Bound;
pub use uses::{OwnedUse, Use};
pub use validity::{MissingValues, Origin, Replay, Validity, ValidityState, WorkStatus, revision};
pub use view::{View, ViewMut};
