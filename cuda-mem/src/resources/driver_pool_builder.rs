//! Creating one of the driver's pools.

use std::ptr;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, Error, ErrorKind, Location, MemoryKind, Result, ext};
use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use crate::resources::DriverPool;

/// The options of a new [`DriverPool`], from [`DriverPool::builder`].
#[derive(Clone, Debug)]
#[must_use = "options do nothing until `build` is called"]
pub struct DriverPoolBuilder {
    device: Device,
    location: Location,
    limit: Option<usize>,
    release_threshold: usize,
    is_shareable: bool,
}

impl DriverPoolBuilder {
    pub(super) fn new(device: &Device) -> Self {
        let (device, location) = (device.clone(), Location::Device(device.clone()));
        Self { device, location, limit: None, release_threshold: usize::MAX, is_shareable: false }
    }

    /// Makes it a pool of pinned host memory, on `node` if one is given. Otherwise it is anywhere,
    /// or on the node nearest to the device where the driver needs one.
    pub fn on_host(mut self, node: Option<u16>) -> Self {
        self.location = node.map_or(Location::Host, Location::HostNode);
        self
    }

    /// Never holds more than `bytes`, which the driver may round up. The default is its own limit.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// As [`DriverPool::set_release_threshold`]. The default is to keep everything.
    pub fn release_threshold(mut self, bytes: usize) -> Self {
        self.release_threshold = bytes;
        self
    }

    /// Lets other processes open its buffers, through a [`Descriptor`](crate::Descriptor).
    pub fn shareable(mut self) -> Self {
        self.is_shareable = true;
        self
    }

    /// Makes the pool. Only its own device reaches it until others are
    /// [granted access](DriverPool::grant_access).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if the device lacks such pools, naming what to use instead.
    /// [`ErrorKind::InvalidArgument`] for a limit of 0, or a node that the host lacks.
    #[doc(alias = "cuMemPoolCreate")]
    pub fn build(self) -> Result<DriverPool> {
        if self.limit == Some(0) {
            return Err(invalid("a pool of the driver's cannot have a limit of 0"));
        }
        let (location, spare) = (self.supported_location()?, self.device.new_stream()?);
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: crate::pages::handle_type(self.is_shareable),
            location: ext::device::raw_location(&location),
            maxSize: self.limit.unwrap_or(0),
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the pointers are valid.
        ext::device::enter(&self.device, || unsafe { sys::cuMemPoolCreate(&mut raw, &properties) })
            .map_err(|error| error.context(format!("creating a pool at {location:?}")))?;
        // SAFETY: it was just created so.
        let pool = unsafe { DriverPool::own(raw, self.kind(), self.is_shareable, spare) };
        pool.set_release_threshold(self.release_threshold)?;
        // A new pool on the host is out of every device's reach.
        if self.kind() == MemoryKind::Pinned {
            pool.grant_access(&self.device)?;
        }
        Ok(pool)
    }

    fn kind(&self) -> MemoryKind {
        if matches!(self.location, Location::Device(_)) {
            MemoryKind::Device
        } else {
            MemoryKind::Pinned
        }
    }

    fn supported_location(&self) -> Result<Location> {
        let Self { device, is_shareable, .. } = self;
        let ask = |attribute| ext::device::attribute(device, attribute);
        let handles =
            ask(Attribute::CU_DEVICE_ATTRIBUTE_MEMPOOL_SUPPORTED_HANDLE_TYPES)?.unwrap_or(0);
        let has_pools = ask(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == Some(1)
            && (!is_shareable || handles as u32 & crate::pages::handle_type(true).0 != 0);
        // Drivers had pools on nodes before they had an attribute for that.
        let on_nodes =
            ask(Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_MEMORY_POOLS_SUPPORTED)? != Some(0);
        let anywhere = ask(Attribute::CU_DEVICE_ATTRIBUTE_HOST_MEMORY_POOLS_SUPPORTED)? == Some(1);
        let location = match self.location {
            _ if !has_pools => None,
            // Only a pool on a node can be shared.
            Location::Host if anywhere && !is_shareable => Some(Location::Host),
            Location::Host if on_nodes => {
                Some(Location::HostNode(crate::pages::nearest_node(device)?))
            }
            Location::Host | Location::HostNode(_) if !on_nodes => None,
            _ => Some(self.location.clone()),
        };
        location.ok_or_else(|| {
            let (shareable, instead) = match (is_shareable, self.kind()) {
                (true, _) => (
                    "shareable ",
                    "share a `VirtualVec`, or use `PinnedMemory` or `Pool` within one process",
                ),
                (_, MemoryKind::Device) => ("", "use a `Pool`"),
                _ => ("", "use the page-locked `PinnedMemory`, with a `Pool` over it"),
            };
            let message =
                format!("{device:?} has no {shareable}driver pools of {}; {instead}", self.kind());
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}
