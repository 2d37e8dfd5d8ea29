//! Pinned and pageable host memory, with one allocation for each block.

use std::alloc::Layout;
use std::ptr;

use cuda_driver::ext::memory::{Anonymous, Owner, PageLocked};
use cuda_driver::{Device, MemoryKind, Result, Stream, ext};

use crate::resource::{Block, MemoryResource};

/// Page-locked host memory, which the host and all devices can access.
///
/// Allocating is slow, and freeing blocks the host until the memory's work has finished. So use
/// this as the upstream of a [`Pool`](crate::Pool).
#[derive(Clone, Debug)]
#[doc(alias = "cuMemHostAlloc")]
#[doc(alias = "cudaHostAlloc", alias = "cudaMallocHost")]
pub struct PinnedMemory {
    device: Device,
    is_write_combined: bool,
}

impl PinnedMemory {
    /// Creates a resource for pinned memory that the host caches like any other memory. It
    /// allocates through `device`, and serves the streams of any device.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), is_write_combined: false }
    }

    /// Like [`new`](Self::new), but the memory bypasses the host's caches. Uploads from it can be
    /// faster, but the host reads it very slowly.
    pub fn write_combined(device: &Device) -> Self {
        Self { is_write_combined: true, ..Self::new(device) }
    }
}

// SAFETY: each block is pinned memory of its own, which is freed after its pending work.
unsafe impl MemoryResource for PinnedMemory {
    fn allocate(&self, _: &Stream, layout: Layout) -> Result<Block> {
        ext::reclaim::before_allocating();
        let memory = if self.is_write_combined {
            PageLocked::write_combined(&self.device, layout)?
        } else {
            PageLocked::cached(&self.device, layout)?
        };
        Ok(block_with_owner(memory.address(), layout, memory))
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: `allocate` gave the block an owner of this type, and the caller promises that
        // `pending` is all work on the block.
        unsafe { release::<PageLocked>(block) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pinned
    }

    fn is_reachable_from(&self, _: &Device) -> bool {
        true
    }
}

/// Ordinary host memory, in whole pages from the operating system.
///
/// It can be copied to and from, but no kernel can access it. Use it as the upstream of a
/// [`Pool`](crate::Pool) to fall back on when pinned memory runs out. Freeing blocks the host until
/// the memory's work has finished.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PageableMemory;

impl PageableMemory {
    /// Creates a resource that serves the streams of any device.
    pub fn new() -> Self {
        Self
    }
}

// SAFETY: each block has zeroed pages of its own, which are freed after its pending work.
unsafe impl MemoryResource for PageableMemory {
    fn allocate(&self, _: &Stream, layout: Layout) -> Result<Block> {
        ext::reclaim::before_allocating();
        let pages = Anonymous::new(layout)?;
        Ok(block_with_owner(pages.address(), layout, pages))
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: `allocate` gave the block an owner of this type, and the caller promises that
        // `pending` is all work on the block.
        unsafe { release::<Anonymous>(block) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }

    fn is_reachable_from(&self, _: &Device) -> bool {
        false
    }
}

/// Creates a block whose token points to the boxed `owner` of its memory.
fn block_with_owner(address: u64, layout: Layout, owner: impl Owner) -> Block {
    let token = Box::into_raw(Box::new(owner)).expose_provenance() as u64;
    Block { token, ..Block::new(address, layout) }
}

/// Has the block's owner free the memory once the pending work has finished.
///
/// # Safety
///
/// The block must come from [`block_with_owner`] with an owner of type `O`, and its `pending` must
/// include all work on it.
unsafe fn release<O: Owner>(Block { token, pending, .. }: Block) {
    // SAFETY: the token points to a `Box<O>`, and each block is given back only once.
    let mut owner = unsafe { Box::from_raw(ptr::with_exposed_provenance_mut::<O>(token as usize)) };
    ext::base::clean_up(move || owner.release(pending));
}
