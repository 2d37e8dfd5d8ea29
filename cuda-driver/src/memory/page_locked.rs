//! Getting page-locked memory.

use std::alloc::Layout;
use std::{mem, ptr};

use cuda_sys::driver::{self as sys, CUdevice_attribute as Attribute};
use cuda_sys::{Error, ErrorKind, Result};

use super::allocation::Owner;
use super::anonymous::Anonymous;
use super::kind::MemoryKind;
use super::owned::allocate_aligned;
use crate::base::{HUGE_PAGE, os, retry_once, thread_pool};
use crate::device::Device;
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// From this size, registering huge pages is faster than asking the driver.
const LEAST_REGISTERED: usize = 4 * HUGE_PAGE;

/// Page-locked memory, at one address for the host and every device. As an [`Owner`] it waits for
/// its work and frees it. Just dropping it leaks it.
pub struct PageLocked {
    device: Device,
    address: u64,
    bytes: usize,
    source: Source,
}

enum Source {
    /// With the address to free.
    Driver(u64),
    Registered(Anonymous),
    Released,
}

impl PageLocked {
    /// Memory that the host's caches hold as they do any other.
    pub fn cached(device: &Device, layout: Layout) -> Result<Self> {
        // Touching more than there is would get the process killed.
        if layout.size() >= LEAST_REGISTERED && layout.size() > os::available_memory() {
            return Err(Error::out_of_memory(layout.size()));
        }
        if layout.size() < LEAST_REGISTERED || !can_register(device)? {
            return Self::from_driver(device, layout, 0);
        }
        let mut pages = Anonymous::new(layout)?;
        pages.keep_from_children();
        let address = pages.address();
        // SAFETY: the pages are new, and ours until `release` has unregistered them.
        let registered = unsafe {
            fault_in(address as usize, layout.size())
                .and_then(|()| register(device, address, layout.size()))
        };
        // SAFETY: nobody has been told of them.
        registered.inspect_err(|_| unsafe { pages.unmap() })?;
        Ok(Self {
            device: device.clone(),
            address,
            bytes: layout.size(),
            source: Source::Registered(pages),
        })
    }

    /// Memory that bypasses the host's caches.
    pub fn write_combined(device: &Device, layout: Layout) -> Result<Self> {
        let mut memory = Self::from_driver(device, layout, sys::CU_MEMHOSTALLOC_WRITECOMBINED)?;
        let (host, mut seen) = (memory.address, 0);
        // SAFETY: the memory is mapped, and the pointer is valid for a write.
        let ask = || unsafe { sys::cuMemHostGetDevicePointer_v2(&mut seen, host as *mut _, 0) };
        let checked = device.enter(ask).and_then(|()| {
            let message = "this device sees write-combined memory at another address than the host";
            if seen == host { Ok(()) } else { Err(Error::new(ErrorKind::Unsupported, message)) }
        });
        checked.inspect_err(|_| memory.release(Pending::default()))?;
        Ok(memory)
    }

    fn from_driver(device: &Device, layout: Layout, flags: u32) -> Result<Self> {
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
        })
    }

    /// The first byte of the layout.
    pub fn address(&self) -> u64 {
        self.address
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_zeroed(&self) -> bool {
        matches!(self.source, Source::Registered(_))
    }
}

impl Owner for PageLocked {
    fn release(&mut self, pending: Pending) {
        let (device, address) = (self.device.clone(), self.address);
        let held = FreedBytes::new(None, self.bytes);
        match mem::replace(&mut self.source, Source::Released) {
            Source::Released => {}
            Source::Driver(base) => {
                // SAFETY: the memory is ours, and its last use has finished by then.
                reclaim::free_after(&device, pending, held, move || unsafe {
                    sys::cuMemFreeHost(base as *mut _)
                });
            }
            Source::Registered(mut pages) => {
                // SAFETY: as above.
                reclaim::wait_and_free_blocking(pending, held, move || unsafe {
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

/// Has the copy threads fault in and clear the pages, which the driver would do on one.
///
/// # Safety
///
/// The range must be zeros that nothing else uses.
unsafe fn fault_in(address: usize, len: usize) -> Result<()> {
    let (helpers, page) = (thread_pool::copy_threads()?, os::page_size());
    if helpers > 0 {
        let pieces = thread_pool::Pieces::new(address, len, HUGE_PAGE);
        thread_pool::share(helpers.min(len / HUGE_PAGE), &|| {
            for offset in pieces.take().flat_map(|piece| piece.step_by(page)) {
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

/// # Safety
///
/// The range must stay allocated until it is unregistered.
pub(super) unsafe fn register(device: &Device, address: u64, len: usize) -> Result<()> {
    let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
    // SAFETY: the caller vouches for the range.
    let register = || unsafe { sys::cuMemHostRegister_v2(address as *mut _, len, flags) };
    device.enter(register).map_err(|error| error.context(format!("pinning {len} bytes")))
}

/// The driver waits for the whole device. After an error the memory must leak.
///
/// # Safety
///
/// `address` must have been registered by the caller, and all work on it must have finished.
pub(super) unsafe fn unregister(device: &Device, address: u64) -> Result<()> {
    // SAFETY: as the caller promises.
    retry_once(|| device.enter(|| unsafe { sys::cuMemHostUnregister(address as *mut _) }))
}
