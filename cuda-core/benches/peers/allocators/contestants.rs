//! The allocators, behind one interface.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::path::PathBuf;
use std::{env, ptr};

use cuda_core::sys::driver as sys;
use cuda_core::{Block, Device, MemoryResource, Pool, Stream};
use libloading::Library;

use super::logs::Allocator;
use crate::Result;
use crate::contest::OURS;

pub(super) const NAMES: [&str; 6] =
    [OURS, "RMM pool", "RMM arena", "driver", "PyTorch", "expandable"];

pub(super) trait Contestant: Allocator + Sync {
    /// None if that says nothing about it.
    fn peak_held(&self) -> Option<usize>;
}

pub(super) struct Ours(pub(super) Pool);

impl Ours {
    pub(super) fn new(device: &Device, capacity: Option<usize>) -> Result<Self> {
        let builder = Pool::builder(device);
        Ok(Self(match capacity {
            Some(bytes) => builder.initial_size(bytes).limit(bytes).build()?,
            None => builder.build()?,
        }))
    }

    /// In a way that the compiler cannot see through.
    #[inline(always)]
    pub(super) fn resource(&self) -> &dyn MemoryResource {
        black_box(&self.0)
    }
}

impl Allocator for Ours {
    type Block = Block;

    #[inline(always)]
    fn allocate(&self, stream: &Stream, size: usize) -> Option<Block> {
        Allocator::allocate(self.resource(), stream, size)
    }

    #[inline(always)]
    fn free(&self, stream: &Stream, block: Block, size: usize) {
        self.resource().free(stream, block, size);
    }
}

impl Contestant for Ours {
    fn peak_held(&self) -> Option<usize> {
        Some(self.0.statistics().peak_held_bytes)
    }
}

/// A pool of the driver's, which keeps all that it gets.
pub(super) struct Driver(sys::CUmemoryPool);

// SAFETY: any thread may use a pool.
unsafe impl Sync for Driver {}

impl Driver {
    pub(super) fn new(device: &Device, capacity: Option<usize>) -> Result<Self> {
        let type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: sys::CUmemLocation::new(type_, device.ordinal() as i32),
            maxSize: capacity.map_or(0, |bytes| bytes.next_multiple_of(32 << 20)),
            ..Default::default()
        };
        let (mut pool, mut all) = (Self(ptr::null_mut()), u64::MAX);
        let threshold = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pointers are valid, and that attribute is a `u64`.
        unsafe {
            sys::cuMemPoolCreate(&mut pool.0, &properties)?;
            sys::cuMemPoolSetAttribute(pool.0, threshold, (&raw mut all).cast())?;
        }
        Ok(pool)
    }
}

impl Allocator for Driver {
    type Block = u64;

    #[inline(always)]
    fn allocate(&self, stream: &Stream, size: usize) -> Option<u64> {
        let mut address = 0;
        // SAFETY: the handles are live, and the pointer is valid for a write.
        let outcome =
            unsafe { sys::cuMemAllocFromPoolAsync(&mut address, size, self.0, stream.as_raw()) };
        outcome.is_ok().then_some(address)
    }

    #[inline(always)]
    fn free(&self, stream: &Stream, address: u64, _: usize) {
        // SAFETY: the block is live and unused.
        unsafe { sys::cuMemFreeAsync(address, stream.as_raw()) }.unwrap();
    }
}

impl Contestant for Driver {
    fn peak_held(&self) -> Option<usize> {
        let (attribute, mut bytes) =
            (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, 0_u64);
        // SAFETY: that attribute is a `u64`.
        unsafe { sys::cuMemPoolGetAttribute(self.0, attribute, (&raw mut bytes).cast()) }.ok()?;
        Some(bytes as usize)
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: the pool is ours.
        let _ = unsafe { sys::cuMemPoolDestroy(self.0) };
    }
}

/// The functions of `shims/shim.h`.
pub(super) struct Shim {
    create: unsafe extern "C" fn(c_int, usize, usize) -> *mut c_void,
    allocate: unsafe extern "C" fn(*mut c_void, sys::CUstream, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, sys::CUstream, *mut c_void, usize),
    peak_held: unsafe extern "C" fn(*mut c_void) -> usize,
    destroy: unsafe extern "C" fn(*mut c_void),
}

pub(super) struct Shims {
    pub(super) rmm: Option<Shim>,
    pub(super) torch: Option<Shim>,
}

impl Shims {
    /// From the files that `BENCH_RMM` and `BENCH_TORCH` name. Says which are missing.
    pub(super) fn load() -> Self {
        let [rmm, torch] =
            [("RMM", "BENCH_RMM"), ("PyTorch", "BENCH_TORCH")].map(|(name, variable)| {
                let file =
                    env::var_os(variable).ok_or_else(|| format!("{variable} is not set").into());
                let shim = file.and_then(|file| Shim::load(file.into()));
                shim.inspect_err(|error| println!("{name} is not run: {error:?}")).ok()
            });
        Self { rmm, torch }
    }
}

impl Shim {
    fn load(file: PathBuf) -> Result<Self> {
        // SAFETY: the file is one of our shims, whose functions have these types. It stays loaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(file)?));
            Ok(Self {
                create: *library.get("peer_create")?,
                allocate: *library.get("peer_allocate")?,
                free: *library.get("peer_free")?,
                peak_held: *library.get("peer_peak_held")?,
                destroy: *library.get("peer_destroy")?,
            })
        }
    }

    pub(super) fn create(&self, variant: c_int, capacity: Option<usize>) -> Result<Foreign<'_>> {
        let bytes = capacity.unwrap_or(0);
        // SAFETY: any numbers will do.
        let peer = unsafe { (self.create)(variant, bytes, bytes) };
        if peer.is_null() { Err("it could not be made".into()) } else { Ok(Foreign(self, peer)) }
    }
}

pub(super) struct Foreign<'a>(&'a Shim, *mut c_void);

// SAFETY: all the peers' allocators are made for use from any thread.
unsafe impl Sync for Foreign<'_> {}

impl Allocator for Foreign<'_> {
    type Block = *mut c_void;

    #[inline(always)]
    fn allocate(&self, stream: &Stream, size: usize) -> Option<*mut c_void> {
        // SAFETY: the peer and the stream are live.
        Some(unsafe { (self.0.allocate)(self.1, stream.as_raw(), size) })
            .filter(|block| !block.is_null())
    }

    #[inline(always)]
    fn free(&self, stream: &Stream, block: *mut c_void, size: usize) {
        // SAFETY: the block is the peer's, and has this size.
        unsafe { (self.0.free)(self.1, stream.as_raw(), block, size) }
    }
}

impl Contestant for Foreign<'_> {
    fn peak_held(&self) -> Option<usize> {
        // SAFETY: the peer is live.
        Some(unsafe { (self.0.peak_held)(self.1) }).filter(|&bytes| bytes > 0)
    }
}

impl Drop for Foreign<'_> {
    fn drop(&mut self) {
        // SAFETY: the peer is not used again.
        unsafe { (self.0.destroy)(self.1) }
    }
}
