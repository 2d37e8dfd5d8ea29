//! Who owns memory: [`Buffer`] and [`VirtualVec`], the [`MemoryResource`]s that buffers come from,
//! such as [`Pool`], the [`adaptors`] that wrap those, and the [`Arena`]s of graphs.
//!
//! Any call that reaches the driver can also give the [common errors](cuda_driver#errors), and none
//! waits for the device unless its docs say that it [blocks](cuda_driver#blocking).
//!
//! ```
//! # cuda_sim::init();
//! use cuda_driver::Device;
//! use cuda_mem::{Buffer, Pool};
//!
//! let device = Device::open(0)?;
//! let stream = device.new_stream()?;
//! let pool = Pool::new(&device)?;
//! let buffer = Buffer::from_slice_in(&stream, &[1, 2, 3], pool.clone())?;
//! assert_eq!(buffer.to_vec(&stream)?, [1, 2, 3]);
//! drop(buffer);
//! assert_eq!(pool.statistics().live_bytes, 0);
//! # Ok::<(), cuda_mem::Error>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod adaptors;
mod arena;
mod buffer;
mod default;
#[doc(hidden)]
pub mod ext;
mod loan;
#[cfg(feature = "logs")]
mod log;
mod nesting;
mod pages;
mod pool;
mod resource;
mod resources;
mod sharing;
mod sync;
mod virtual_memory;

pub use arena::Arena;
pub use buffer::Buffer;
pub use cuda_driver::{Error, ErrorKind, MemoryKind, Pending, Result, Shortage};
pub use default::{default_resource, set_default_resource};
#[cfg(feature = "logs")]
pub use log::{AllocationLog, Operation};
pub use pool::{Pool, PoolBuilder, PoolStatistics};
pub use resource::{Block, MemoryResource};
pub use resources::{
    DeviceMemory, DriverPool, DriverPoolBuilder, DriverPoolStatistics, ManagedMemory,
    PageableMemory, PinnedMemory,
};
pub use sharing::Descriptor;
pub use virtual_memory::{Mapping, PhysicalMemory, Reservation, VirtualMemory, VirtualVec};
