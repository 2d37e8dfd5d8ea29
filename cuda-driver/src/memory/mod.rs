//! Memory that streams can use.

mod allocation;
mod copy;
mod fill;
mod owned;
mod pages;
mod pinned;
mod slice;
mod view;

pub use allocation::Owner;
pub(crate) use allocation::{Allocation, Place, Use};
pub use owned::{OwnedSlice, adopt, allocate_device, array_layout, free_device};
pub use pages::Pages;
pub use pinned::{HostMut, HostRef, PinnedBuffer};
pub use slice::DeviceSlice;
pub use view::{View, ViewMut};
