//! One allocation of host memory for each block, pinned or not.

use std::alloc::Layout;
use std::ptr;

use cuda_driver::ext::memory::{Anonymous, Owner, PageLocked};
use cuda_driver::{Device, MemoryKind, Result, Stream, ext};

use crate::resource::{Block, MemoryResource};

/// Page-locked host memory, which the host and all devices reach.
///
/// Allocating is slow, and freeing blocks until the memory's work has finished, so put a
/// [`Pool`](crate::Pool) over it.
#[derive(Clone, Debug)]
#[doc(alias = "cuMemHostAlloc")]
pub struct PinnedMemory {
    device: Device,
    is_write_combined: bool,
}

impl PinnedMemory {
    /// Memory that the host caches as it does any other, for the streams of any device. It is
    /// allocated through `device`.
    pub fn new(device: &Device) -> Self {
        Self { device: device.clone(), is_write_combined: false }
    }

    /// Memory that bypasses the host's caches. Uploads from it can be faster, and the host reads it
    /// very slowly.
    pub fn write_combined(device: &Device) -> Self {
        Self { is_write_combined: true, ..Self::new(device) }
    }
}

// SAFETY: each block is pinned memory of its own, freed after its pending work.
unsafe impl MemoryResource for PinnedMemory {
    fn allocate(&self, _: &Stream, layout: Layout) -> Result<Block> {
        ext::reclaim::before_allocating();
        let allocate =
            if self.is_write_combined { PageLocked::write_combined } else { PageLocked::cached };
        allocate(&self.device, layout).map(|memory| block(memory.address(), layout, memory))
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: `allocate` made the block so, and the caller vouches for `pending`.
        unsafe { release::<PageLocked>(block) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pinned
    }

    fn is_reachable_from(&self, _: &Device) -> bool {
        true
    }
}

/// Ordinary host memory, in whole pages from the operating system. It can be copied to and from,
/// but no kernel reaches it. As a [`Pool`](crate::Pool)'s upstream, it is what to fall back on when
/// pinned memory runs out.
///
/// Freeing blocks until the memory's work has finished.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PageableMemory;

impl PageableMemory {
    /// Pageable memory, for the streams of any device.
    pub fn new() -> Self {
        Self
    }
}

// SAFETY: each block is zeroed pages of its own, freed after its pending work.
unsafe impl MemoryResource for PageableMemory {
    fn allocate(&self, _: &Stream, layout: Layout) -> Result<Block> {
        ext::reclaim::before_allocating();
        Anonymous::new(layout).map(|pages| block(pages.address(), layout, pages))
    }

    unsafe fn deallocate(&self, block: Block) {
        // SAFETY: `allocate` made the block so, and the caller vouches for `pending`.
        unsafe { release::<Anonymous>(block) }
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }

    fn is_reachable_from(&self, _: &Device) -> bool {
        false
    }
}

/// A block whose token is its owner.
fn block(address: u64, layout: Layout, owner: impl Owner) -> Block {
    let token = Box::into_raw(Box::new(owner)).expose_provenance() as u64;
    Block { token, ..Block::new(address, layout) }
}

/// # Safety
///
/// The block must come from [`block`] with an owner of this type, and have all of its work.
unsafe fn release<O: Owner>(Block { token, pending, .. }: Block) {
    // SAFETY: the token is such a box, and comes back once.
    let mut owner = unsafe { Box::from_raw(ptr::with_exposed_provenance_mut::<O>(token as usize)) };
    ext::base::clean_up(move || owner.release(pending));
}
