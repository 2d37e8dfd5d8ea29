//! The resources that get their memory from the driver or the operating system.

mod device;
mod driver_pool;
mod driver_pool_builder;
mod host;
mod managed;

pub use device::DeviceMemory;
pub(crate) use device::retry_with_room;
pub use driver_pool::{DriverPool, DriverPoolStatistics};
pub use driver_pool_builder::DriverPoolBuilder;
pub use host::{PageableMemory, PinnedMemory};
pub use managed::ManagedMemory;
