//! The memory resources and adaptors that all threads allocate from.

use std::io;
use std::sync::Arc;

use cuda_core::adaptors::{Aligned, Counted, Limited, Logged, OnFailure, Prefetching, Tracked};
use cuda_core::{
    Device, DeviceMemory, DriverPool, ErrorKind, ManagedMemory, MemoryResource, PageableMemory,
    PinnedMemory, Pool, PoolBuilder, Result,
};

use crate::random::{KIB, MAX_SIZE, MIB};

/// The limit of the resources that are meant to run out.
pub(crate) const TIGHT_LIMIT: usize = 6 * MIB;

pub(crate) struct Resource {
    pub(crate) name: &'static str,
    /// The weight in the random choice. Resources that call the driver for each block are slow, so
    /// they have low weights.
    pub(crate) weight: u32,
    pub(crate) max_size: usize,
    /// Whether an allocation may fail with `OutOfMemory`.
    pub(crate) may_run_out: bool,
    pub(crate) resource: Arc<dyn MemoryResource>,
    /// Returns the bytes that are allocated now, for the check for leaks.
    pub(crate) live_bytes: Box<dyn Fn() -> usize + Send + Sync>,
}

impl Resource {
    fn new<R: MemoryResource + Clone>(
        name: &'static str,
        weight: u32,
        resource: R,
        live_bytes: fn(&R) -> usize,
    ) -> Self {
        Self {
            name,
            weight,
            max_size: MAX_SIZE,
            may_run_out: false,
            resource: Arc::new(resource.clone()),
            live_bytes: Box::new(move || live_bytes(&resource)),
        }
    }

    fn pool(name: &'static str, weight: u32, builder: PoolBuilder) -> Result<Self> {
        Ok(Self::new(name, weight, builder.build()?, |pool| pool.statistics().live_bytes))
    }

    /// Wraps a resource that does not count its own live bytes.
    fn counted(name: &'static str, weight: u32, resource: impl MemoryResource) -> Self {
        Self::new(name, weight, Counted::new(resource), |counted| counted.counts().live_bytes)
    }

    fn up_to(self, max_size: usize) -> Self {
        Self { max_size, ..self }
    }

    /// Marks a resource that has the [`TIGHT_LIMIT`].
    fn tight(self) -> Self {
        Self { may_run_out: true, ..self.up_to(TIGHT_LIMIT) }
    }
}

/// Creates a resource of each kind that the device supports. With `for_checkpoints`, this leaves out
/// those that would prevent a checkpoint.
pub(crate) fn all(device: &Device, for_checkpoints: bool) -> Result<Vec<Resource>> {
    let pool = || Pool::builder(device);
    let managed = || ManagedMemory::new(device);
    let plain = || DeviceMemory::new(device);
    let pinned = || PinnedMemory::new(device);
    let upstream = Pool::new(device)?;
    let retrying = {
        let upstream = upstream.clone();
        OnFailure::new(Limited::new(upstream.clone(), TIGHT_LIMIT), move |_, _| {
            upstream.trim();
            false
        })
    };
    let limited = Limited::new(upstream.clone(), TIGHT_LIMIT);
    let tracked_bytes = |tracked: &Tracked| tracked.live_blocks().iter().map(|b| b.size).sum();

    let mut resources = vec![
        Resource::pool("pool", 20, pool())?,
        Resource::pool("pool that never waits", 4, pool().may_wait(false).initial_size(4 * MIB))?,
        Resource::pool("pool that releases", 4, pool().release_threshold(8 * MIB))?,
        Resource::pool("tight pool", 20, pool().limit(TIGHT_LIMIT).on_pressure(|_| false))?.tight(),
        Resource::pool("tight pool of slabs", 4, pool().upstream(plain()).limit(TIGHT_LIMIT))?
            .tight(),
        Resource::pool("pinned pool", 14, pool().upstream(pinned()))?,
        Resource::pool("pageable pool", 3, pool().upstream(PageableMemory::new()))?,
        Resource::counted("DeviceMemory", 2, plain()),
        Resource::counted("PinnedMemory", 1, pinned()),
        Resource::counted("PageableMemory", 2, PageableMemory::new()),
        Resource::new("Limited", 2, limited, Limited::live_bytes).tight(),
        Resource::new("Tracked", 2, Tracked::new(upstream.clone()), tracked_bytes),
        Resource::counted("OnFailure", 2, retrying).tight(),
        Resource::counted("Aligned", 2, Aligned::new(upstream.clone(), 4 * KIB)?),
        Resource::counted("Logged", 2, Logged::new(upstream, io::sink())?),
    ];

    let mut optional = vec![
        DriverPool::new(device).map(|own| Resource::counted("DriverPool", 5, own)),
        DriverPool::new(device)
            .and_then(|own| Resource::pool("pool over a DriverPool", 2, pool().upstream(own))),
    ];
    if !for_checkpoints {
        // The host reads such memory very slowly.
        let write_combined = PinnedMemory::write_combined(device);
        resources.push(Resource::counted("write-combined", 1, write_combined).up_to(80 * KIB));
        let host_pool = DriverPool::builder(device).on_host(None).build();
        let managed_pool = DriverPool::builder(device).managed(None).build();
        let prefetching =
            managed().and_then(|managed| Prefetching::new(pool().upstream(managed).build()?));
        optional.extend([
            host_pool.map(|own| Resource::counted("DriverPool on the host", 2, own)),
            managed_pool.map(|own| Resource::counted("managed DriverPool", 2, own).up_to(3 * MIB)),
            managed().map(|managed| Resource::counted("ManagedMemory", 1, managed).up_to(3 * MIB)),
            prefetching
                .map(|adaptor| Resource::counted("Prefetching", 2, adaptor).up_to(300 * KIB)),
        ]);
    }
    for resource in optional {
        match resource {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            resource => resources.push(resource?),
        }
    }
    Ok(resources)
}
