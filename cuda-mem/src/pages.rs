//! The driver's calls for virtual memory, on which the pool and `VirtualMemory` are both built.

use std::ops::Range;

use cuda_driver::ext::base::CheckpointVeto;
use cuda_driver::ext::device::{Peers, attribute, enter, full_access, raw_location};
use cuda_driver::{Device, Error, ErrorKind, Location, Result, ext};
use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use crate::budget::{HeldBytes, Holder, account_of};

/// The smallest size of physical allocation at which copies run at full speed.
///
/// Memory that is mapped in aligned pieces of 8 MiB makes a large copy a few percent slower, and
/// pieces of 2 MiB make it a fifth or more slower. Pieces larger than this gain nothing.
pub(crate) const FAST_CHUNK: usize = 32 << 20;

/// One kind of physical page, and the calls that reserve addresses, create such pages and map them
/// for a device.
///
/// This type owns no memory. Every size and address that it takes is a multiple of
/// [`size`](Self::size).
#[derive(Clone, Debug)]
pub(crate) struct Pages {
    device: Device,
    /// Where the pages are: on the device, or on a NUMA node of the host.
    location: Location,
    sharing: Sharing,
    /// Whether network cards can reach the pages, as they can reach the driver's plain allocations.
    allows_rdma: bool,
    size: u64,
    /// Set for imported pages and those on the host. Their owners keep this until they are freed.
    _veto: Option<CheckpointVeto>,
}

impl Pages {
    /// Returns the device's own pages, or `None` if it has no virtual memory management.
    pub(crate) fn of(device: &Device) -> Result<Option<Self>> {
        Self::at(device, None, Sharing::None)
    }

    /// Returns the pages of the host's NUMA `node`, or the device's own pages if no node is given.
    /// Returns `None` if the device cannot map such pages.
    pub(crate) fn at(device: &Device, node: Option<u16>, sharing: Sharing) -> Result<Option<Self>> {
        let mapping = Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        let on_host = Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        let files = Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED;
        let fabric = Attribute::CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED;
        let rdma = Attribute::CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
        // An attribute that the driver does not know counts as support, because some drivers can
        // map host pages but have no attribute that says so.
        let lacks = |feature| attribute(device, feature).map(|value| value == Some(0));
        if lacks(mapping)?
            || (node.is_some() && lacks(on_host)?)
            || (sharing == Sharing::File && lacks(files)?)
            || (sharing == Sharing::Fabric && lacks(fabric)?)
        {
            return Ok(None);
        }

        let location = match node {
            Some(node) => Location::HostNode(node),
            None => Location::Device(device.clone()),
        };
        let allows_rdma = node.is_none() && attribute(device, rdma)? == Some(1);
        let veto = node.map(|_| CheckpointVeto::for_host_memory());
        let pages =
            Self { device: device.clone(), location, sharing, allows_rdma, size: 0, _veto: veto };
        let minimum = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let mut size = 0;
        // SAFETY: both pointers come from references that outlive the call.
        enter(device, || unsafe {
            sys::cuMemGetAllocationGranularity(&mut size, &pages.properties(), minimum)
        })?;
        Ok(Some(Self { size: size as u64, ..pages }))
    }

    /// Returns the same kind of page, for memory that is about to be imported.
    pub(crate) fn for_import(&self) -> Self {
        Self { _veto: Some(CheckpointVeto::for_sharing()), ..self.clone() }
    }

    /// The host's NUMA node that the pages are on, or `None` if they are on the device.
    pub(crate) fn node(&self) -> Option<u16> {
        if let Location::HostNode(node) = self.location { Some(node) } else { None }
    }

    /// How other processes can open the pages.
    pub(crate) fn sharing(&self) -> Sharing {
        self.sharing
    }

    /// The device that the pages are mapped for.
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    /// The size of one page in bytes.
    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    /// Reserves `wanted` addresses, or as few as `min` if the process is short of address space.
    /// They start at a multiple of [`FAST_CHUNK`].
    pub(crate) fn reserve(&self, min: u64, wanted: u64) -> Result<Range<u64>> {
        let size = wanted.max(min).next_multiple_of(self.size);
        let align = FAST_CHUNK.max(self.size as usize);
        let mut start = 0;
        // SAFETY: `start` is valid for a write.
        let reserve =
            || unsafe { sys::cuMemAddressReserve(&mut start, size as usize, align, 0, 0) };
        match enter(&self.device, reserve) {
            Ok(()) => Ok(start..start + size),
            Err(error) if error.kind() == ErrorKind::OutOfMemory && wanted > min => {
                self.reserve(min, wanted / 4)
            }
            Err(error) => Err(error),
        }
    }

    /// Frees a reservation.
    ///
    /// # Safety
    ///
    /// The range must be a whole reservation that the caller owns, with nothing mapped in it.
    pub(crate) unsafe fn unreserve(&self, address: u64, size: u64) {
        // SAFETY: the caller owns the reservation, and nothing is mapped in it.
        ext::device::free(&self.device, || unsafe {
            sys::cuMemAddressFree(address, size as usize)
        });
    }

    /// Creates `size` bytes of physical memory, and returns their handle. Memory on the device is
    /// counted in its budget as that of `holder`. This makes no room if there is none.
    pub(crate) fn create(&self, holder: Holder, size: u64) -> Result<(u64, Option<HeldBytes>)> {
        let properties = self.properties();
        let create = || {
            let mut handle = 0;
            // SAFETY: both pointers come from references that outlive the call.
            enter(&self.device, || unsafe {
                sys::cuMemCreate(&mut handle, size as usize, &properties, 0)
            })?;
            Ok(handle)
        };
        if self.node().is_some() {
            return Ok((create()?, None));
        }
        let (handle, held) = account_of(&self.device).create(holder, size as usize, create)?;
        Ok((handle, Some(held)))
    }

    /// Releases `handle`. The driver frees its memory once that memory has no mappings left.
    ///
    /// # Safety
    ///
    /// The caller must own the handle, and must not use it again.
    pub(crate) unsafe fn release(&self, handle: u64) {
        // SAFETY: the caller owns the handle and gives it up.
        ext::device::free(&self.device, || unsafe { sys::cuMemRelease(handle) });
    }

    /// Maps all `size` bytes of `handle` at `address`. Nothing can access the mapping until
    /// [`grant`](Self::grant) has been called for it.
    ///
    /// # Safety
    ///
    /// The caller must own the handle and the range of addresses.
    pub(crate) unsafe fn map(&self, address: u64, size: u64, handle: u64) -> Result<()> {
        // SAFETY: the caller owns the handle and the range.
        enter(&self.device, || unsafe { sys::cuMemMap(address, size as usize, 0, handle, 0) })?;
        if self.node().is_none() {
            Peers::of(&self.device).add_mapping(address, size);
        }
        Ok(())
    }

    /// Lets the device read and write a range of whole mappings. The device's peers get access too
    /// if the pages are on the device, and the host does if they are on the host.
    ///
    /// # Safety
    ///
    /// The caller must own the mappings.
    pub(crate) unsafe fn grant(&self, address: u64, size: u64) -> Result<()> {
        let mut locations = match self.node() {
            Some(_) => vec![self.location.clone()],
            None => Peers::of(&self.device).devices().into_iter().map(Location::Device).collect(),
        };
        // The device comes last. If the host is the last to be given access, the driver rejects a
        // fill that crosses from one mapping into the next.
        locations.push(Location::Device(self.device.clone()));
        let access = Vec::from_iter(locations.iter().map(full_access));
        // SAFETY: the pointer and the length are those of `access`, and the caller owns the range.
        enter(&self.device, || unsafe {
            sys::cuMemSetAccess(address, size as usize, access.as_ptr(), access.len())
        })
    }

    /// Removes a mapping. The driver does not wait for work that uses it.
    ///
    /// # Safety
    ///
    /// The range must be a whole mapping that the caller owns, and all work on it must have
    /// finished.
    pub(crate) unsafe fn unmap(&self, address: u64, size: u64) -> Result<()> {
        ext::base::check()?;
        Peers::of(&self.device).remove_mapping(address);
        // SAFETY: the caller owns the mapping, and no work uses it any more.
        let unmap = || unsafe { sys::cuMemUnmap(address, size as usize) };
        ext::base::retry_once(|| enter(&self.device, unmap))
    }

    fn properties(&self) -> sys::CUmemAllocationProp {
        let mut properties = sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: self.sharing.handle_type(),
            location: raw_location(&self.location),
            ..Default::default()
        };
        properties.allocFlags.gpuDirectRDMACapable = self.allows_rdma.into();
        properties
    }
}

/// Returns the host's NUMA node that is nearest to `device`.
pub(crate) fn nearest_node(device: &Device) -> Result<u16> {
    let node = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID)?;
    // The attribute is -1 on a host without NUMA.
    Ok(node.and_then(|node| node.try_into().ok()).unwrap_or(0))
}

/// The type of handle through which memory or a driver pool is shared with other processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    None,
    File,
    Fabric,
}

impl Sharing {
    pub(crate) fn handle_type(self) -> sys::CUmemAllocationHandleType {
        use sys::CUmemAllocationHandleType as Type;
        match self {
            Self::None => Type::CU_MEM_HANDLE_TYPE_NONE,
            Self::File => Type::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            Self::Fabric => Type::CU_MEM_HANDLE_TYPE_FABRIC,
        }
    }

    /// What goes before the name of the memory in a message.
    pub(crate) fn prefix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::File => "shareable ",
            Self::Fabric => "fabric ",
        }
    }
}

/// Fails unless this process can use fabric handles on `device`, which it finds out by creating a
/// page. The driver creates a pool with such handles even if it will refuse to export it.
pub(crate) fn check_fabric(device: &Device) -> Result<()> {
    let Some(pages) = Pages::at(device, None, Sharing::Fabric)? else {
        return Err(Error::new(
            ErrorKind::Unsupported,
            format!("{device:?} has no fabric handles"),
        ));
    };
    let mut handle = 0;
    // SAFETY: both pointers come from references that outlive the call.
    let mut create =
        || unsafe { sys::cuMemCreate(&mut handle, pages.size as usize, &pages.properties(), 0) };
    ext::reclaim::with_room(device, || enter(device, &mut create)).map_err(explain_fabric_error)?;
    // SAFETY: the handle has just been created, and is not used again.
    unsafe { pages.release(handle) };
    Ok(())
}

/// Rewords the error of a call that makes or opens a fabric handle, if the driver has refused to.
pub(crate) fn explain_fabric_error(error: Error) -> Error {
    let is_refusal = matches!(error.kind(), ErrorKind::Forbidden | ErrorKind::Unsupported);
    if !is_refusal || error.code().is_none() {
        return error;
    }
    error.explained(
        ErrorKind::Unsupported,
        "fabric handles need access to an IMEX channel in /dev/nvidia-caps-imex-channels; within \
         one machine, use `shareable` instead",
    )
}
