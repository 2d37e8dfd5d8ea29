//! One managed allocation for each block.

use std::alloc::Layout;

use cuda_driver::{Device, Error, ErrorKind, MemoryKind, Result, Stream, ext};
use cuda_sys::driver::CUdevice_attribute as Attribute;

use crate::resource::{Block, MemoryResource};

/// Memory that the host and all devices use at one address, and whose pages follow their users.
///
/// [`advise`](cuda_driver::DeviceSlice::advise), [`prefetch`](cuda_driver::DeviceSlice::prefetch)
/// and [`discard`](cuda_driver::DeviceSlice::discard) steer those. Freeing blocks until the
/// memory's work has finished, so put a [`Pool`](crate::Pool) over it.
#[derive(Clone, Debug)]
#[doc(alias = "cuMemAllocManaged")]
pub struct ManagedMemory(Device);

impl ManagedMemory {
    /// Managed memory, for the streams of any device. It is allocated through `device`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] where the host may not touch managed memory while a kernel runs.
    pub fn new(device: &Device) -> Result<Self> {
        let concurrent = Attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
        if ext::device::attribute(device, concurrent)? != Some(1) {
            let message =
                format!("{device:?} cannot share managed memory with the host; use `PinnedMemory`");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Self(device.clone()))
    }
}

// SAFETY: each block is a managed allocation of its own, freed after its pending work.
unsafe impl MemoryResource for ManagedMemory {
    fn allocate(&self, _: &Stream, layout: Layout) -> Result<Block> {
        let (base, address) = ext::memory::allocate_managed(&self.0, layout)?;
        Ok(Block { token: base, ..Block::new(address, layout) })
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: the token is what the driver gave, and the caller vouches for `pending`.
        unsafe { super::device::free(&self.0, block) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Managed
    }

    fn is_reachable_from(&self, _: &Device) -> bool {
        true
    }
}
