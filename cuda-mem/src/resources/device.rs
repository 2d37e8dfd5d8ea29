//! Device memory, with one driver allocation for each block.

use std::alloc::Layout;
use std::mem;

use cuda_driver::ext::base::clean_up;
use cuda_driver::ext::device::reaches;
use cuda_driver::ext::memory::{allocate_device, free_device};
use cuda_driver::{Device, MemoryKind, Result, Stream};

use crate::budget::{HeldBytes, Holder, account_of, allocate_with_room};
use crate::resource::{Block, MemoryResource, check_device};

/// Device memory that is allocated from the driver one block at a time.
///
/// This is slow, but it lets compute-sanitizer see where each buffer ends. Freeing blocks the host
/// until the memory's work has finished. Where the device or its [budget](crate::MemoryBudget) has
/// no room, allocating makes room, which may block too.
#[derive(Clone, Debug)]
#[doc(alias = "cuMemAlloc", alias = "cuMemFree")]
#[doc(alias = "cudaMalloc", alias = "cudaFree")]
pub struct DeviceMemory {
    device: Device,
    /// Whose the memory is in the budget.
    holder: Holder,
}

impl DeviceMemory {
    /// Creates a resource for the memory of `device`.
    pub fn new(device: &Device) -> Self {
        Self::for_holder(device, Holder::Direct)
    }

    pub(crate) fn for_holder(device: &Device, holder: Holder) -> Self {
        Self { device: device.clone(), holder }
    }
}

// SAFETY: each block is an allocation of its own, which is freed after its pending work.
unsafe impl MemoryResource for DeviceMemory {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let Self { device, holder } = self;
        check_device(device, stream)?;
        let ((base, address), held) = allocate_with_room(device, layout.size(), || {
            account_of(device).create(*holder, layout.size(), || allocate_device(device, layout))
        })?;
        // A block has no place for this value, so `deallocate` recovers it.
        mem::forget(held);
        Ok(Block { token: base, ..Block::new(address, layout) })
    }

    unsafe fn deallocate(&self, block: Block) {
        let held = HeldBytes::recover(account_of(&self.device), self.holder, block.layout.size());
        // SAFETY: the token is the driver's address, and the caller promises that `pending` is all
        // work on the block.
        unsafe { free(&self.device, block, Some(held)) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Device
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        reaches(device, &self.device)
    }

    fn serves(&self, device: &Device) -> bool {
        *device == self.device
    }
}

/// Frees a block of device or managed memory once its pending work has finished, and then drops
/// `held`.
///
/// # Safety
///
/// The block's token must be the address that the driver allocated, and only the block's pending
/// work may still use that allocation.
pub(super) unsafe fn free(device: &Device, block: Block, held: Option<HeldBytes>) {
    let device = device.clone();
    let Block { token, layout, pending, .. } = block;
    // SAFETY: the token is the driver's allocation, and only `pending` still uses it.
    clean_up(move || unsafe { free_device(&device, token, layout.size(), pending, held) });
}
