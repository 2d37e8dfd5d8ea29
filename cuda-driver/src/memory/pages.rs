//! The driver's calls for virtual memory, on one device.

use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};

use crate::{Device, Result};

/// Reserves addresses, creates physical memory on a device, and maps one to the other. It owns
/// nothing. Every size and address is a multiple of [`size`](Self::size).
pub struct Pages {
    device: Device,
    size: u64,
}

impl Pages {
    /// None if the device has no virtual memory management.
    #[doc(alias = "cuMemGetAllocationGranularity")]
    pub fn of(device: &Device) -> Result<Option<Self>> {
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
        let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        let (mut is_supported, mut size) = (0, 0);
        // SAFETY: the pointers are valid. A `CUdevice` is its ordinal.
        device.enter(|| unsafe {
            sys::cuDeviceGetAttribute(&mut is_supported, attribute, device.ordinal() as i32)?;
            if is_supported == 0 {
                return Ok(None);
            }
            sys::cuMemGetAllocationGranularity(&mut size, &properties(device), least)?;
            Ok(Some(Self { device: device.clone(), size: size as u64 }))
        })
    }

    /// The device whose memory it maps.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The bytes of a page.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Reserves `size` addresses, and returns the first.
    #[doc(alias = "cuMemAddressReserve")]
    pub fn reserve(&self, size: u64, align: u64) -> Result<u64> {
        let (mut address, size, align) = (0, size as usize, align as usize);
        // SAFETY: the pointer is valid for a write.
        let reserve = || unsafe { sys::cuMemAddressReserve(&mut address, size, align, 0, 0) };
        self.device.enter(reserve).map(|()| address)
    }

    /// # Safety
    ///
    /// The range must be a whole reservation of the caller's, with nothing mapped in it.
    #[doc(alias = "cuMemAddressFree")]
    pub unsafe fn unreserve(&self, address: u64, size: u64) {
        // SAFETY: the caller vouches for the range.
        self.device.free(|| unsafe { sys::cuMemAddressFree(address, size as usize) });
    }

    /// Creates physical memory, and returns its handle.
    #[doc(alias = "cuMemCreate")]
    pub fn create(&self, size: u64) -> Result<u64> {
        let (mut handle, properties) = (0, properties(&self.device));
        // SAFETY: the pointers are valid.
        let create = || unsafe { sys::cuMemCreate(&mut handle, size as usize, &properties, 0) };
        self.device.enter(create).map(|()| handle)
    }

    /// Gives up `handle`. Its memory is freed once it is mapped nowhere.
    ///
    /// # Safety
    ///
    /// The handle must be the caller's, and not be used again.
    #[doc(alias = "cuMemRelease")]
    pub unsafe fn release(&self, handle: u64) {
        // SAFETY: the caller vouches for the handle.
        self.device.free(|| unsafe { sys::cuMemRelease(handle) });
    }

    /// Maps all `size` bytes of `handle` at `address`, where nothing can reach them yet.
    ///
    /// # Safety
    ///
    /// The handle and the range must be the caller's.
    #[doc(alias = "cuMemMap")]
    pub unsafe fn map(&self, address: u64, size: u64, handle: u64) -> Result<()> {
        // SAFETY: the caller vouches for both.
        self.device.enter(|| unsafe { sys::cuMemMap(address, size as usize, 0, handle, 0) })
    }

    /// Lets the device read and write a range of whole mappings.
    ///
    /// # Safety
    ///
    /// The mappings must be the caller's.
    #[doc(alias = "cuMemSetAccess")]
    pub unsafe fn grant(&self, address: u64, size: u64) -> Result<()> {
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = sys::CUmemAccessDesc { location: properties(&self.device).location, flags };
        // SAFETY: the pointer is valid for one element, and the caller vouches for the range.
        self.device.enter(|| unsafe { sys::cuMemSetAccess(address, size as usize, &access, 1) })
    }

    /// Removes a mapping. The driver does not wait for work that uses it.
    ///
    /// # Safety
    ///
    /// The range must be a whole mapping of the caller's, and all work on it must have finished.
    #[doc(alias = "cuMemUnmap")]
    pub unsafe fn unmap(&self, address: u64, size: u64) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        let unmap = || unsafe { sys::cuMemUnmap(address, size as usize) };
        crate::raw::insist(|| self.device.enter(unmap))
    }
}

fn properties(device: &Device) -> sys::CUmemAllocationProp {
    let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        location: sys::CUmemLocation { type_, id: device.ordinal() as i32 },
        ..Default::default()
    }
}
