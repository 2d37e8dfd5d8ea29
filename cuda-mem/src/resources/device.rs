//! One driver allocation for each block.

use std::alloc::Layout;

use cuda_driver::{Device, Stream, ext};

use crate::resource::check_device;
use crate::{Block, ErrorKind, MemoryResource, Result, Shortage, pool};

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

    /// Allocates on a full device, after trimming its pools if that could help.
    fn retry(&self, layout: Layout) -> Result<(u64, u64)> {
        let (size, free) = (layout.size(), self.0.free_memory()?);
        if pool::make_room(&self.0, size.saturating_sub(free).max(1) as u64, None) {
            return ext::allocate_device(&self.0, layout);
        }
        let (total, mut shortage) = (self.0.properties().total_memory, Shortage::default());
        (shortage.requested, shortage.largest_free) = (size, free);
        (shortage.live, shortage.held, shortage.limit) = (total - free, total, total);
        Err(shortage.into())
    }
}

// SAFETY: each block is an allocation of its own, freed after its pending work.
unsafe impl MemoryResource for DeviceMemory {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        check_device(&self.0, stream)?;
        let (base, address) = match ext::allocate_device(&self.0, layout) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => self.retry(layout)?,
            outcome => outcome?,
        };
        Ok(Block { token: base, ..Block::new(address, layout) })
    }

    unsafe fn deallocate(&self, block: Block) {
        let device = self.0.clone();
        // SAFETY: the token is what the driver gave, and the caller vouches for `pending`.
        ext::clean_up(move || unsafe { ext::free_device(&device, block.token, &block.pending) });
    }
}
