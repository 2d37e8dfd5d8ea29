//! Resources of a user's own, to put under a pool.

use std::alloc::{self, Layout};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_core::sys::driver as sys;
use cuda_core::{Block, Error, MemoryResource, Result, Stream};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Kind {
    Pinned,
    Managed,
    /// No kernel can reach it.
    Pageable,
}

/// Counts the bytes that it has given out, and refuses to go over `capacity`.
pub(crate) struct Upstream {
    kind: Kind,
    capacity: usize,
    given: AtomicUsize,
}

impl Upstream {
    pub(crate) fn new(kind: Kind, capacity: usize) -> Arc<Self> {
        Arc::new(Self { kind, capacity, given: 0.into() })
    }

    pub(crate) fn given(&self) -> usize {
        self.given.load(Relaxed)
    }
}

// SAFETY: each block is an allocation of its own, freed after its pending work.
unsafe impl MemoryResource for Upstream {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let (size, mut host, mut address) = (layout.size(), ptr::null_mut(), 0);
        if size > self.capacity - self.given() {
            return Err(Error::out_of_memory(size));
        }
        stream.device().make_current()?;
        // SAFETY: the pointers are valid for writes, and a pool asks for no empty slab.
        unsafe {
            match self.kind {
                Kind::Pinned => {
                    sys::cuMemHostAlloc(&mut host, size, sys::CU_MEMHOSTALLOC_DEVICEMAP)?
                }
                Kind::Managed => sys::cuMemAllocManaged(&mut address, size, 1)?,
                Kind::Pageable => host = alloc::alloc(layout).cast(),
            }
        }
        self.given.fetch_add(size, Relaxed);
        Ok(Block::new(address + host.expose_provenance() as u64, layout))
    }

    unsafe fn deallocate(&self, block: Block) {
        block.pending.wait().unwrap();
        let host = ptr::with_exposed_provenance_mut(block.address as usize);
        // SAFETY: the block is as `allocate` made it, and its work has finished.
        unsafe {
            match self.kind {
                Kind::Pinned => sys::cuMemFreeHost(host).unwrap(),
                Kind::Managed => sys::cuMemFree_v2(block.address).unwrap(),
                Kind::Pageable => alloc::dealloc(host.cast(), block.layout),
            }
        }
        self.given.fetch_sub(block.layout.size(), Relaxed);
    }
}
