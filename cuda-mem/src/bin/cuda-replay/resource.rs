//! The resources that a log can be replayed on.

use std::fmt;

use clap::ValueEnum;
use cuda_driver::Device;
use cuda_mem::adaptors::Limited;
use cuda_mem::{
    DeviceMemory, DriverPool, DriverPoolBuilder, ManagedMemory, MemoryResource, PageableMemory,
    PinnedMemory, Pool, PoolBuilder, Result,
};

/// A value of `--resource`.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ResourceName {
    /// This library's pool, which maps device memory
    Pool,
    /// This library's pool, over slabs of plain device memory
    SlabPool,
    /// The driver's stream-ordered pool
    DriverPool,
    /// The driver's stream-ordered pool of pinned host memory
    HostPool,
    /// A driver allocation for each block
    Device,
    /// A managed allocation for each block
    Managed,
    /// A page-locked allocation for each block
    Pinned,
    /// Ordinary host memory for each block
    Pageable,
}

pub(crate) enum Resource {
    Pool(Pool),
    DriverPool(DriverPool),
    /// A resource that keeps no memory for reuse.
    Unpooled(Box<dyn MemoryResource>),
}

/// The bytes that a pool holds now, and the most that it has held.
#[derive(Clone, Copy)]
pub(crate) struct Held {
    pub(crate) now: usize,
    pub(crate) peak: usize,
}

impl ResourceName {
    pub(crate) fn create(self, device: &Device, limit: Option<usize>) -> Result<Resource> {
        match self {
            Self::Pool => pool(Pool::builder(device), limit),
            Self::SlabPool => {
                pool(Pool::builder(device).upstream(DeviceMemory::new(device)), limit)
            }
            Self::DriverPool => driver_pool(DriverPool::builder(device), limit),
            Self::HostPool => driver_pool(DriverPool::builder(device).on_host(None), limit),
            Self::Device => Ok(unpooled(DeviceMemory::new(device), limit)),
            Self::Managed => Ok(unpooled(ManagedMemory::new(device)?, limit)),
            Self::Pinned => Ok(unpooled(PinnedMemory::new(device), limit)),
            Self::Pageable => Ok(unpooled(PageableMemory::new(), limit)),
        }
    }
}

fn pool(mut builder: PoolBuilder, limit: Option<usize>) -> Result<Resource> {
    if let Some(limit) = limit {
        builder = builder.limit(limit);
    }
    builder.build().map(Resource::Pool)
}

fn driver_pool(mut builder: DriverPoolBuilder, limit: Option<usize>) -> Result<Resource> {
    if let Some(limit) = limit {
        builder = builder.limit(limit);
    }
    builder.build().map(Resource::DriverPool)
}

fn unpooled(resource: impl MemoryResource, limit: Option<usize>) -> Resource {
    Resource::Unpooled(Box::new(Limited::new(resource, limit.unwrap_or(usize::MAX))))
}

impl Resource {
    pub(crate) fn as_dyn(&self) -> &dyn MemoryResource {
        match self {
            Self::Pool(pool) => pool,
            Self::DriverPool(pool) => pool,
            Self::Unpooled(resource) => &**resource,
        }
    }

    /// Returns `None` for a resource that holds only what is live.
    pub(crate) fn held(&self) -> Result<Option<Held>> {
        match self {
            Self::Pool(pool) => {
                let statistics = pool.statistics();
                Ok(Some(Held { now: statistics.held_bytes, peak: statistics.peak_held_bytes }))
            }
            Self::DriverPool(pool) => {
                let statistics = pool.statistics()?;
                Ok(Some(Held { now: statistics.held_bytes, peak: statistics.peak_held_bytes }))
            }
            Self::Unpooled(_) => Ok(None),
        }
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("every variant has a name").get_name())
    }
}
