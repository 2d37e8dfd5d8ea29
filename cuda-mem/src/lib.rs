//! Who owns device memory: [`Buffer`], the [`MemoryResource`] that it comes from, and [`Pool`].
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

mod buffer;
mod default;
mod direct;
mod pool;
mod resource;
mod sync;

pub use buffer::Buffer;
pub use cuda_driver::{Error, ErrorKind, Pending, Result, Shortage};
use cuda_driver::{Stream, ext};
pub use default::default_resource;
pub use direct::DeviceMemory;
pub use pool::{Pool, PoolBuilder, PoolStatistics};
pub use resource::{Block, MemoryResource};
