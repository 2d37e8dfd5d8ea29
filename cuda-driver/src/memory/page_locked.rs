//! Allocating page-locked host memory.
//!
//! Small allocations come from `cuMemHostAlloc`. For large ones it is faster to map huge pages
//! ourselves, fault them in on several threads, and register them with the driver.

use std::alloc::Layout;
use std::{mem, ptr};

use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute, CUresult};
use cuda_sys::{Error, ErrorKind, Result};

use super::allocation::Owner;
use super::anonymous::Anonymous;
use super::driver_memory::allocate_aligned;
use super::kind::MemoryKind;
use crate::base::{CheckpointVeto, HUGE_PAGE, Pieces, os, retry_once, thread_pool};
use crate::device::Device;
use crate::ordering::{Access, Pending};
use crate::reclaim::{self, FreedBytes};

/// From this size on, registering huge pages is faster than `cuMemHostAlloc`.
const MIN_REGISTERED_BYTES: usize = 4 * HUGE_PAGE;

/// Page-locked memory, which has the same address for the host and every device.
///
/// [`Owner::release`] waits for the work on the memory and frees it. Dropping the value without
/// that leaks the memory.
pub struct PageLocked {
    device: Device,
    address: u64,
    bytes: usize,
    source: Source,
    /// Set for write-combined memory.
    veto: Option<CheckpointVeto>,
}

/// Where the memory came from, which decides how it is freed.
enum Source {
    /// From `cuMemHostAlloc`, which returned this address.
    Driver(u64),
    /// Our own mapping, registered with the driver.
    Registered(Anonymous),
    /// The memory has been released already.
    Released,
}

impl PageLocked {
    /// Allocates memory that the CPU caches as usual, unlike write-combined memory.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if the host has too little memory, or cannot lock that much.
    pub fn cached(device: &Device, layout: Layout) -> Result<Self> {
        // Touching more memory than is available would get the process killed.
        if layout.size() >= MIN_REGISTERED_BYTES && layout.size() > os::available_memory() {
            return Err(Error::out_of_memory(layout.size()));
        }
        if layout.size() < MIN_REGISTERED_BYTES || !can_register(device)? {
            return Self::from_driver(device, layout, 0);
        }
        let mut pages = Anonymous::new(layout)?;
        pages.exclude_from_forks();
        let address = pages.address();
        // SAFETY: the pages are new, and ours until `release` has unregistered them.
        let registered = unsafe {
            fault_in(address as usize, layout.size())
                .and_then(|()| register(device, address, layout.size(), Access::Write))
        };
        // SAFETY: the pages have not been handed out, so nothing uses them.
        registered.inspect_err(|_| unsafe { pages.unmap() })?;
        Ok(Self {
            device: device.clone(),
            address,
            bytes: layout.size(),
            source: Source::Registered(pages),
            veto: None,
        })
    }

    /// Allocates write-combined memory, which bypasses the CPU's caches.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] if the memory cannot be allocated, and [`ErrorKind::Unsupported`]
    /// if the device would see it at a different address than the host.
    pub fn write_combined(device: &Device, layout: Layout) -> Result<Self> {
        let mut memory = Self::from_driver(device, layout, sys::CU_MEMHOSTALLOC_WRITECOMBINED)?;
        let checked = memory.check_device_address();
        checked.inspect_err(|_| memory.release(Pending::default()))?;
        Ok(memory)
    }

    /// Fails unless the device sees the memory at the host's address.
    fn check_device_address(&self) -> Result<()> {
        let mut device_address = 0;
        // SAFETY: the memory is mapped, and the pointer is valid for a write.
        self.device.enter(|| unsafe {
            sys::cuMemHostGetDevicePointer_v2(&mut device_address, self.address as *mut _, 0)
        })?;
        if device_address != self.address {
            let message = "this device sees write-combined memory at another address than the host";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    fn from_driver(device: &Device, layout: Layout, flags: u32) -> Result<Self> {
        let is_write_combined = flags & sys::CU_MEMHOSTALLOC_WRITECOMBINED != 0;
        let veto = is_write_combined.then(CheckpointVeto::for_host_memory);
        let flags = flags | sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is valid for a write, and a pointer has the size of a `u64`.
        let allocate = |base: &mut u64, size| unsafe {
            sys::cuMemHostAlloc(ptr::from_mut(base).cast(), size, flags)
        };
        let (base, address) = allocate_aligned(device, layout, allocate)
            .map_err(|error| error.context("pinning host memory"))?;
        Ok(Self {
            device: device.clone(),
            address,
            bytes: layout.size(),
            source: Source::Driver(base),
            veto,
        })
    }

    /// Returns the aligned address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether the memory was all zeros when it was allocated.
    pub(super) fn is_zeroed(&self) -> bool {
        matches!(self.source, Source::Registered(_))
    }
}

impl Owner for PageLocked {
    fn release(&mut self, pending: Pending) {
        let device = self.device.clone();
        let address = self.address;
        let freed = FreedBytes::new(None, self.bytes);
        // The host will not touch the memory again.
        self.veto = None;
        match mem::replace(&mut self.source, Source::Released) {
            Source::Released => {}
            Source::Driver(base) => {
                // SAFETY: the memory is ours, and its last use has finished when this runs.
                reclaim::free_after(&device, pending, freed, move || unsafe {
                    sys::cuMemFreeHost(base as *mut _)
                });
            }
            Source::Registered(mut pages) => {
                // SAFETY: `cached` registered the pages, and their last use has finished when this
                // runs.
                reclaim::wait_and_free_blocking(pending, freed, move || unsafe {
                    if unregister(&device, address).is_ok() {
                        pages.unmap();
                    }
                });
            }
        }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pinned
    }
}

/// Faults the pages in on the copy threads. The system clears each page as it does so, and the
/// driver would do all of that on one thread.
///
/// # Safety
///
/// The range must be mapped and hold only zeros, and nothing else may use it.
unsafe fn fault_in(address: usize, len: usize) -> Result<()> {
    let helpers = thread_pool::copy_threads()?;
    let page_size = os::page_size();
    if helpers > 0 {
        let pieces = Pieces::new(address, len, HUGE_PAGE);
        thread_pool::share(helpers.min(len / HUGE_PAGE), &|| {
            for offset in pieces.take().flat_map(|piece| piece.step_by(page_size)) {
                // SAFETY: the byte is in the range, and no other thread gets this piece.
                unsafe {
                    ptr::with_exposed_provenance_mut::<u8>(address + offset).write_volatile(0)
                };
            }
        });
    }
    Ok(())
}

/// Whether kernels can use registered memory at the host's address.
pub(super) fn can_register(device: &Device) -> Result<bool> {
    let has = |attribute| device.attribute(attribute).map(|value| value == Some(1));
    Ok(has(Attribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED)?
        && has(Attribute::CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM)?)
}

/// Pins the `len` bytes at `address`, so that all devices can make this `access` to them.
///
/// # Safety
///
/// The range must stay allocated until it is unregistered.
pub(super) unsafe fn register(
    device: &Device,
    address: u64,
    len: usize,
    access: Access,
) -> Result<()> {
    let mut flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    let read_only = Attribute::CU_DEVICE_ATTRIBUTE_READ_ONLY_HOST_REGISTER_SUPPORTED;
    // The driver cannot pin one page both for reading only and for writing. A page of the heap can
    // hold other values that the program is going to pin, so it is always pinned for writing.
    let is_read_only = !access.is_write() && !os::is_on_heap(address as usize);
    if is_read_only && device.attribute(read_only)? == Some(1) {
        flags |= sys::CU_MEMHOSTREGISTER_READ_ONLY;
    }
    // SAFETY: the caller keeps the range allocated until it is unregistered.
    let register = || unsafe { sys::cuMemHostRegister_v2(address as *mut _, len, flags) };
    device.enter(register).map_err(|error| {
        let cause = match error.code().map(CUresult) {
            Some(CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED) => {
                "some of that memory is pinned already"
            }
            Some(CUresult::CUDA_ERROR_INVALID_VALUE | CUresult::CUDA_ERROR_OPERATING_SYSTEM) => {
                "the system does not let those pages be pinned, or they are pinned already"
            }
            _ => return error.context(format!("pinning {len} bytes")),
        };
        error.explained(ErrorKind::InvalidArgument, cause).context(format!("pinning {len} bytes"))
    })
}

/// Unpins the memory at `address`, for which the driver waits for the whole device. After an error
/// the memory may still be pinned, so the caller must leak it.
///
/// # Safety
///
/// `address` must have been registered by the caller, and all work on it must have finished.
pub(super) unsafe fn unregister(device: &Device, address: u64) -> Result<()> {
    // SAFETY: the caller registered the address, and no work uses the memory any more.
    retry_once(|| device.enter(|| unsafe { sys::cuMemHostUnregister(address as *mut _) }))
}
