//! Copies. `docs/copies.md` says what users see.

mod batch;
mod linear;
mod memcpy;
mod queueing;
mod region;
mod slices;
mod small_upload;
mod staged;
mod staging_buffers;
mod transfer;

pub use batch::Batch;
pub(crate) use linear::queue_bytes;
pub use linear::{check_copy, describe_copy};
pub(crate) use queueing::check_lengths;
pub use queueing::check_path_for_graph;
pub use region::Region;
pub(crate) use region::{Side, Storage, copy_box};
pub(crate) use slices::with_room_for;
pub use staging_buffers::set_copy_threads;
pub use transfer::Transfer;
