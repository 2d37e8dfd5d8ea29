//! Device memory, with one driver allocation for each block.

use std::alloc::Layout;

use cuda_driver::ext::base::clean_up;
use cuda_driver::ext::device::reaches;
use cuda_driver::ext::memory::{allocate_device, free_device};
use cuda_driver::{Device, ErrorKind, MemoryKind, Result, Stream};

use crate::registry::make_room;
use crate::resource::{Block, MemoryResource, check_device, out_of_memory_at_limit};

/// Device memory that is allocated from the driver one block at a time.
///
/// This is slow, but it lets compute-sanitizer see where each buffer ends. Freeing blocks the host
/// until the memory's work has finished. On a full device, allocating trims the device's pools,
/// which may block too.
#[derive(Clone, Debug)]
#[doc(alias = "cuMemAlloc", alias = "cuMemFree")]
#[doc(alias = "cudaMalloc", alias = "cudaFree")]
pub struct DeviceMemory(Device);

impl DeviceMemory {
    /// Creates a resource for the memory of `device`.
    pub fn new(device: &Device) -> Self {
        Self(device.clone())
    }
}

// SAFETY: each block is an allocation of its own, which is freed after its pending work.
unsafe impl MemoryResource for DeviceMemory {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        check_device(&self.0, stream)?;
        let allocate = || allocate_device(&self.0, layout);
        let (base, address) = match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                retry_after_trimming(&self.0, layout.size(), allocate)?
            }
            outcome => outcome?,
        };
        Ok(Block { token: base, ..Block::new(address, layout) })
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: the token is the driver's address, and the caller promises that `pending` is all
        // work on the block.
        unsafe { free(&self.0, block) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        reaches(device, &self.0)
    }
}

/// Frees a block of device or managed memory once its pending work has finished.
///
/// # Safety
///
/// The block's token must be the address that the driver allocated, and only the block's pending
/// work may still use that allocation.
pub(super) unsafe fn free(device: &Device, block: Block) {
    let device = device.clone();
    let Block { token, layout, pending, .. } = block;
    // SAFETY: the token is the driver's allocation, and only `pending` still uses it.
    clean_up(move || unsafe { free_device(&device, token, layout.size(), pending) });
}

/// Handles an allocation of `size` bytes that failed because `device` is full: trims the device's
/// pools, and calls `allocate` again. If trimming cannot free enough, fails without trying.
pub(crate) fn retry_after_trimming<R>(
    device: &Device,
    size: usize,
    allocate: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let free = device.free_memory()?;
    // The allocation has failed, so something is lacking even if the driver reports enough.
    let lacking = size.saturating_sub(free).max(1);
    if make_room(device, lacking as u64, None) {
        return allocate();
    }
    let total = device.properties().total_memory;
    Err(out_of_memory_at_limit(size, total - free, total, total))
}
