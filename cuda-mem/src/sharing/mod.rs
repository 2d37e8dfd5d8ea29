//! Sharing memory and events between processes.
//!
//! A [`Descriptor`] is the bytes that `format` defines, and some file descriptors. `pooled` exports
//! and imports allocations of the driver's pools, and `virtual_vec` does so for physical memory.

mod descriptor;
mod files;
mod format;
mod import;
mod pooled;
mod socket;
mod virtual_vec;

pub use descriptor::Descriptor;
