//! One driver allocation for each block.

use std::alloc::Layout;

use cuda_driver::{Device, ErrorKind, MemoryKind, Result, Stream, ext};

use crate::pool;
use crate::resource::{Block, MemoryResource};
use crate::resource::{check_device, refusal_at_limit};

/// Asks the driver for every block, and blocks on every free until the memory's work has finished.
///
/// Slow, but compute-sanitizer sees where each buffer ends. On a full device, allocating trims its
/// pools, and may block as that does.
#[derive(Clone, Debug)]
#[doc(alias = "cuMemAlloc", alias = "cuMemFree")]
pub struct DeviceMemory(Device);

impl DeviceMemory {
    /// The plain memory of `device`.
    pub fn new(device: &Device) -> Self {
        Self(device.clone())
    }
}

// SAFETY: each block is an allocation of its own, freed after its pending work.
unsafe impl MemoryResource for DeviceMemory {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        check_device(&self.0, stream)?;
        let allocate = || ext::memory::allocate_device(&self.0, layout);
        let (base, address) = match allocate() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                retry_with_room(&self.0, layout.size(), allocate)?
            }
            outcome => outcome?,
        };
        Ok(Block { token: base, ..Block::new(address, layout) })
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: the token is what the driver gave, and the caller vouches for `pending`.
        unsafe { free(&self.0, block) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        ext::device::reaches(device, &self.0)
    }
}

/// # Safety
///
/// As [`ext::memory::free_device`], for the block's token and its pending work.
pub(super) unsafe fn free(device: &Device, block: Block) {
    let device = device.clone();
    let Block { token, layout, pending, .. } = block;
    // SAFETY: as the caller promises.
    ext::base::clean_up(move || unsafe {
        ext::memory::free_device(&device, token, layout.size(), pending)
    });
}

/// Tries to `allocate` `size` bytes again on a full device, after trimming its pools, if that could
/// help.
pub(crate) fn retry_with_room<R>(
    device: &Device,
    size: usize,
    allocate: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let free = device.free_memory()?;
    if pool::make_room(device, size.saturating_sub(free).max(1) as u64, None) {
        return allocate();
    }
    let total = device.properties().total_memory;
    Err(refusal_at_limit(size, total - free, total, total))
}
