//! Creating one of the driver's pools, and its options.

use std::ptr;

use cuda_driver::ext::base::{CheckpointVeto, invalid};
use cuda_driver::ext::device::{attribute, enter, raw_location};
use cuda_driver::{Device, Error, ErrorKind, Location, MemoryKind, Result};
use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use super::driver_pool::DriverPool;
use super::managed_pool;
use crate::pages::{Sharing, check_fabric, nearest_node};

impl DriverPool {
    /// Creates a pool of the device's memory, which keeps freed memory until it is trimmed.
    ///
    /// # Errors
    ///
    /// Fails as [`DriverPoolBuilder::build`] does.
    pub fn new(device: &Device) -> Result<Self> {
        Self::builder(device).build()
    }

    /// Returns the default options for a new pool whose memory `device` can reach.
    pub fn builder(device: &Device) -> DriverPoolBuilder {
        DriverPoolBuilder {
            device: device.clone(),
            location: Location::Device(device.clone()),
            managed: None,
            limit: None,
            release_threshold: usize::MAX,
            sharing: Sharing::None,
        }
    }
}

/// The options of a new [`DriverPool`], from [`DriverPool::builder`].
#[derive(Clone, Debug)]
#[must_use = "options do nothing until `build` is called"]
pub struct DriverPoolBuilder {
    device: Device,
    location: Location,
    /// For a pool of managed memory, the location that it prefers. `location` is then unused.
    managed: Option<Option<Location>>,
    limit: Option<usize>,
    release_threshold: usize,
    sharing: Sharing,
}

impl DriverPoolBuilder {
    /// Makes the pool hold pinned host memory, on the NUMA `node` if one is given. Otherwise the
    /// memory can be anywhere, or is on the node nearest to the device if the driver needs a node.
    pub fn on_host(mut self, node: Option<u16>) -> Self {
        self.location = node.map_or(Location::Host, Location::HostNode);
        self.managed = None;
        self
    }

    /// Makes the pool hold managed memory, which the host and all devices can reach. Its pages
    /// [prefer](cuda_driver::Advice::Prefer) the location `preferred`, if one is given.
    ///
    /// This needs a driver for CUDA 13.0. Such a pool cannot have a limit or be shareable, and its
    /// buffers can be prefetched and discarded but take no advice. It keeps its memory until it is
    /// dropped, so it cannot be trimmed or have a release threshold.
    pub fn managed(mut self, preferred: Option<Location>) -> Self {
        self.managed = Some(preferred);
        self
    }

    /// Keeps the pool from holding more than `bytes`, which the driver may round up. By default the
    /// driver chooses the limit.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Sets the pool's [release threshold](DriverPool::set_release_threshold). By default the pool
    /// keeps all of its memory.
    pub fn release_threshold(mut self, bytes: usize) -> Self {
        self.release_threshold = bytes;
        self
    }

    /// Lets other processes open the pool's buffers through a [`Descriptor`](crate::Descriptor).
    pub fn shareable(mut self) -> Self {
        self.sharing = Sharing::File;
        self
    }

    /// As [`shareable`](Self::shareable), but the descriptors hold fabric handles. Those need no
    /// file descriptors, and can be opened on other machines of the same NVLink domain. Unless the
    /// process has access to an IMEX channel, `build` fails with [`ErrorKind::Unsupported`].
    #[doc(alias = "CU_MEM_HANDLE_TYPE_FABRIC", alias = "IMEX")]
    pub fn fabric(mut self) -> Self {
        self.sharing = Sharing::Fabric;
        self
    }

    /// Creates the pool. Other devices cannot reach its memory until they are
    /// [granted access](DriverPool::grant_access).
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::Unsupported`] if the device has no such pools, and the message says
    /// what to use instead. Fails with [`ErrorKind::InvalidArgument`] for a limit of 0, for a
    /// node that the host does not have, or for a managed pool that has a limit or is shareable.
    #[doc(alias = "cuMemPoolCreate")]
    #[doc(alias = "cudaMemPoolCreate")]
    pub fn build(self) -> Result<DriverPool> {
        if self.limit == Some(0) {
            return Err(invalid("a `DriverPool` cannot have a limit of 0"));
        }
        let properties = match &self.managed {
            Some(preferred) => managed_pool::properties(
                &self.device,
                preferred.as_ref(),
                self.limit.is_some(),
                self.sharing != Sharing::None,
            )?,
            None => self.properties()?,
        };
        let free_stream = self.device.new_stream()?;
        let veto = (self.kind() == MemoryKind::Pinned).then(CheckpointVeto::for_host_memory);
        let mut raw = ptr::null_mut();
        // SAFETY: both pointers come from references that outlive the call.
        enter(&self.device, || unsafe { sys::cuMemPoolCreate(&mut raw, &properties) })
            .map_err(|error| error.context(format!("creating a pool from {self:?}")))?;
        // SAFETY: the pool has just been created with these properties, and has no other owner.
        let pool = unsafe { DriverPool::own(raw, self.kind(), self.sharing, free_stream, veto) };
        pool.set_release_threshold(self.release_threshold)?;
        // No device can reach a new pool on the host, not even the one that created it.
        if self.kind() == MemoryKind::Pinned {
            pool.grant_access(&self.device)?;
        }
        Ok(pool)
    }

    /// Returns the description of a pool of device memory or of pinned memory.
    fn properties(&self) -> Result<sys::CUmemPoolProps> {
        if self.sharing == Sharing::Fabric {
            check_fabric(&self.device)?;
        }
        let location = self.supported_location()?.ok_or_else(|| self.unsupported())?;
        Ok(sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: self.sharing.handle_type(),
            location: raw_location(&location),
            maxSize: self.limit.unwrap_or(0),
            ..Default::default()
        })
    }

    fn kind(&self) -> MemoryKind {
        match self.location {
            _ if self.managed.is_some() => MemoryKind::Managed,
            Location::Device(_) => MemoryKind::Device,
            _ => MemoryKind::Pinned,
        }
    }

    /// Returns the location to create the pool at, or `None` if the device has no such pools.
    fn supported_location(&self) -> Result<Option<Location>> {
        let query = |which| attribute(&self.device, which);
        let handle_types = query(Attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES)?;
        let can_share = handle_types.unwrap_or(0) as u32 & self.sharing.handle_type().0 != 0;
        let is_shareable = self.sharing != Sharing::None;
        let has_pools = query(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == Some(1);
        // Some drivers have pools on NUMA nodes, but no attribute that says so.
        let has_node_pools =
            query(Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED)? != Some(0);
        let has_host_pools =
            query(Attribute::CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED)? == Some(1);

        if !has_pools || (is_shareable && !can_share) {
            return Ok(None);
        }
        Ok(match self.location {
            // A host pool can be shared only if it is on a node.
            Location::Host if has_host_pools && !is_shareable => Some(Location::Host),
            Location::Host | Location::HostNode(_) if !has_node_pools => None,
            Location::Host => Some(Location::HostNode(nearest_node(&self.device)?)),
            _ => Some(self.location.clone()),
        })
    }

    /// The error for a device that has no pools with these options.
    fn unsupported(&self) -> Error {
        let device = &self.device;
        let kind = self.kind();
        let shareable = self.sharing.prefix();
        let advice = if self.sharing != Sharing::None {
            "share a `VirtualVec`, or use `PinnedMemory` or `Pool` within one process"
        } else if kind == MemoryKind::Device {
            "use a `Pool`"
        } else {
            "use the page-locked `PinnedMemory` as the upstream of a `Pool`"
        };
        let message = format!("{device:?} has no {shareable}driver pools of {kind}; {advice}");
        Error::new(ErrorKind::Unsupported, message)
    }
}
