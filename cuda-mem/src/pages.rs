//! The driver's calls for virtual memory.

use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use cuda_driver::ext::device::{Peers, full_access, raw_location};
use cuda_driver::{Device, Location, Result, ext};

/// Reserves addresses, creates physical memory, and maps one to the other for a device. It owns
/// nothing. Every size and address is a multiple of [`size`](Self::size).
#[derive(Clone, Debug)]
pub(crate) struct Pages {
    device: Device,
    /// The device, or a node of the host.
    location: Location,
    is_shareable: bool,
    /// Whether network cards can reach them, as they can the driver's plain allocations.
    allows_rdma: bool,
    size: u64,
}

impl Pages {
    /// The device's own. None if it has no virtual memory management.
    pub(crate) fn of(device: &Device) -> Result<Option<Self>> {
        Self::at(device, None, false)
    }

    /// Those of a `node` of the host, or else the device's own. None if it cannot map such pages.
    pub(crate) fn at(
        device: &Device,
        node: Option<u16>,
        is_shareable: bool,
    ) -> Result<Option<Self>> {
        let needs = [
            (true, Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED),
            (
                node.is_some(),
                Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
            ),
            (
                is_shareable,
                Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            ),
        ];
        for (is_needed, attribute) in needs {
            // Drivers had pages on the host before they had an attribute for that.
            if is_needed && ext::device::attribute(device, attribute)? == Some(0) {
                return Ok(None);
            }
        }
        let location = node.map_or_else(|| Location::Device(device.clone()), Location::HostNode);
        let rdma = Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        let allows_rdma = node.is_none() && ext::device::attribute(device, rdma)? == Some(1);
        let pages = Self { device: device.clone(), location, is_shareable, allows_rdma, size: 0 };
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let mut size = 0;
        // SAFETY: the pointers are valid.
        ext::device::enter(device, || unsafe {
            sys::cuMemGetAllocationGranularity(&mut size, &pages.properties(), least)
        })?;
        Ok(Some(Self { size: size as u64, ..pages }))
    }

    /// The node of the host that the pages are on, if they are not the device's.
    pub(crate) fn node(&self) -> Option<u16> {
        if let Location::HostNode(node) = self.location { Some(node) } else { None }
    }

    /// Whether other processes can open them.
    pub(crate) fn is_shareable(&self) -> bool {
        self.is_shareable
    }

    /// The device that it maps for.
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// The bytes of a page.
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Reserves `size` addresses, and returns the first.
    pub(crate) fn reserve(&self, size: u64, align: u64) -> Result<u64> {
        let (mut address, size, align) = (0, size as usize, align as usize);
        // SAFETY: the pointer is valid for a write.
        let reserve = || unsafe { sys::cuMemAddressReserve(&mut address, size, align, 0, 0) };
        ext::device::enter(&self.device, reserve).map(|()| address)
    }

    /// # Safety
    ///
    /// The range must be a whole reservation of the caller's, with nothing mapped in it.
    pub(crate) unsafe fn unreserve(&self, address: u64, size: u64) {
        // SAFETY: the caller vouches for the range.
        ext::device::free(&self.device, || unsafe {
            sys::cuMemAddressFree(address, size as usize)
        });
    }

    /// Creates physical memory, and returns its handle.
    pub(crate) fn create(&self, size: u64) -> Result<u64> {
        let (mut handle, properties) = (0, self.properties());
        // SAFETY: the pointers are valid.
        let create = || unsafe { sys::cuMemCreate(&mut handle, size as usize, &properties, 0) };
        ext::device::enter(&self.device, create).map(|()| handle)
    }

    /// Gives up `handle`. Its memory is freed once it is mapped nowhere.
    ///
    /// # Safety
    ///
    /// The handle must be the caller's, and not be used again.
    pub(crate) unsafe fn release(&self, handle: u64) {
        // SAFETY: the caller vouches for the handle.
        ext::device::free(&self.device, || unsafe { sys::cuMemRelease(handle) });
    }

    /// Maps all `size` bytes of `handle` at `address`, where nothing can reach them yet.
    ///
    /// # Safety
    ///
    /// The handle and the range must be the caller's.
    pub(crate) unsafe fn map(&self, address: u64, size: u64, handle: u64) -> Result<()> {
        // SAFETY: the caller vouches for both.
        ext::device::enter(&self.device, || unsafe {
            sys::cuMemMap(address, size as usize, 0, handle, 0)
        })?;
        if self.node().is_none() {
            Peers::of(&self.device).add_mapping(address, size);
        }
        Ok(())
    }

    /// Lets the device read and write a range of whole mappings, and with it its peers or the host,
    /// whose pages they are.
    ///
    /// # Safety
    ///
    /// The mappings must be the caller's.
    pub(crate) unsafe fn grant(&self, address: u64, size: u64) -> Result<()> {
        let mut locations = match self.node() {
            Some(_) => vec![self.location.clone()],
            None => Peers::of(&self.device).devices().into_iter().map(Location::Device).collect(),
        };
        // The device comes last: the driver refuses a fill that crosses from one mapping into the
        // next if the host was the last to be given access.
        locations.push(Location::Device(self.device.clone()));
        let access = Vec::from_iter(locations.iter().map(full_access));
        // SAFETY: the pointer is valid for that many, and the caller vouches for the range.
        ext::device::enter(&self.device, || unsafe {
            sys::cuMemSetAccess(address, size as usize, access.as_ptr(), access.len())
        })
    }

    /// Removes a mapping. The driver does not wait for work that uses it.
    ///
    /// # Safety
    ///
    /// The range must be a whole mapping of the caller's, and all work on it must have finished.
    pub(crate) unsafe fn unmap(&self, address: u64, size: u64) -> Result<()> {
        ext::base::check()?;
        Peers::of(&self.device).remove_mapping(address);
        // SAFETY: the caller vouches for the range.
        let unmap = || unsafe { sys::cuMemUnmap(address, size as usize) };
        ext::base::retry_once(|| ext::device::enter(&self.device, unmap))
    }

    fn properties(&self) -> sys::CUmemAllocationProp {
        let mut properties = sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: handle_type(self.is_shareable),
            location: raw_location(&self.location),
            ..Default::default()
        };
        properties.allocFlags.gpuDirectRDMACapable = self.allows_rdma.into();
        properties
    }
}

/// The host's NUMA node that is nearest to `device`.
pub(crate) fn nearest_node(device: &Device) -> Result<u16> {
    let node = ext::device::attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID)?;
    // It is -1 on a host without NUMA.
    Ok(node.and_then(|node| node.try_into().ok()).unwrap_or(0))
}

/// The kind of handle for memory that other processes can open, or else for memory that they
/// cannot.
pub(crate) fn handle_type(is_shareable: bool) -> sys::CUmemAllocationHandleType {
    match is_shareable {
        true => sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
        false => sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
    }
}
