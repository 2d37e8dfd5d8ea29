//! One driver allocation for each block.

use std::alloc::Layout;

use cuda_driver::{Device, Stream, ext};

use crate::resource::check_device;
use crate::{Block, MemoryResource, Result};

/// Asks the driver for every block, and blocks on every free until the memory's work has finished.
///
/// Slow, but compute-sanitizer sees where each buffer ends.
#[derive(Clone, Debug)]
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
        let (base, address) = ext::allocate_device(&self.0, layout)?;
        Ok(Block { token: base, ..Block::new(address, layout) })
    }

    unsafe fn deallocate(&self, block: Block) {
        let device = self.0.clone();
        // SAFETY: the token is what the driver gave, and the caller vouches for `pending`.
        ext::clean_up(move || unsafe { ext::free_device(&device, block.token, &block.pending) });
    }
}
