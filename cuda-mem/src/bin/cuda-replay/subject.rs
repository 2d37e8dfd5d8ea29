//! The resources that a log can be replayed on.

use std::fmt;

use clap::ValueEnum;
use cuda_driver::Device;
use cuda_mem::adaptors::Limited;
use cuda_mem::{
    DeviceMemory, DriverPool, DriverPoolBuilder, ManagedMemory, MemoryResource, PageableMemory,
    PinnedMemory, Pool, PoolBuilder, Result,
};

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Resource {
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

pub(crate) enum Subject {
    Ours(Pool),
    Drivers(DriverPool),
    /// It keeps nothing for reuse.
    Plain(Box<dyn MemoryResource>),
}

impl Resource {
    pub(crate) fn create(self, device: &Device, limit: Option<usize>) -> Result<Subject> {
        let ours = |pool: PoolBuilder| {
            limit.into_iter().fold(pool, PoolBuilder::limit).build().map(Subject::Ours)
        };
        let drivers = |pool: DriverPoolBuilder| {
            limit.into_iter().fold(pool, DriverPoolBuilder::limit).build().map(Subject::Drivers)
        };
        match self {
            Self::Pool => ours(Pool::builder(device)),
            Self::SlabPool => ours(Pool::builder(device).upstream(DeviceMemory::new(device))),
            Self::DriverPool => drivers(DriverPool::builder(device)),
            Self::HostPool => drivers(DriverPool::builder(device).on_host(None)),
            Self::Device => Ok(plain(DeviceMemory::new(device), limit)),
            Self::Managed => Ok(plain(ManagedMemory::new(device)?, limit)),
            Self::Pinned => Ok(plain(PinnedMemory::new(device), limit)),
            Self::Pageable => Ok(plain(PageableMemory::new(), limit)),
        }
    }
}

fn plain(resource: impl MemoryResource, limit: Option<usize>) -> Subject {
    Subject::Plain(Box::new(Limited::new(resource, limit.unwrap_or(usize::MAX))))
}

impl Subject {
    pub(crate) fn resource(&self) -> &dyn MemoryResource {
        match self {
            Self::Ours(pool) => pool,
            Self::Drivers(pool) => pool,
            Self::Plain(resource) => &**resource,
        }
    }

    /// What it holds, and the most that it has. None if that is just what is live.
    pub(crate) fn held(&self) -> Result<Option<(usize, usize)>> {
        Ok(match self {
            Self::Ours(pool) => {
                Some(pool.statistics()).map(|now| (now.held_bytes, now.peak_held_bytes))
            }
            Self::Drivers(pool) => {
                Some(pool.statistics()?).map(|now| (now.held_bytes, now.peak_held_bytes))
            }
            Self::Plain(_) => None,
        })
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}
