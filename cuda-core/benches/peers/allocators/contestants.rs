//! The allocators that are compared, behind one interface.

use std::ffi::{c_int, c_void};
use std::hint::black_box;
use std::{env, ptr};

use cuda_core::sys::driver as sys;
use cuda_core::{Block, Device, MemoryResource, Pool, Stream};
use libloading::Library;

use super::logs::Allocator;
use crate::contest::OURS;
use crate::setup::Result;

pub(super) const RMM_POOL: &str = "RMM pool";
pub(super) const RMM_ARENA: &str = "RMM arena";
pub(super) const DRIVER: &str = "driver";
pub(super) const TORCH: &str = "PyTorch";
pub(super) const TORCH_EXPANDABLE: &str = "expandable";
/// The contestants' names, in the order of the table's columns.
pub(super) const NAMES: [&str; 6] = [OURS, RMM_POOL, RMM_ARENA, DRIVER, TORCH, TORCH_EXPANDABLE];

// The numbers by which `shims/rmm.cpp` and `shims/torch.cpp` know their allocators.
pub(super) const RMM_POOL_VARIANT: c_int = 0;
pub(super) const RMM_ARENA_VARIANT: c_int = 1;
pub(super) const TORCH_VARIANT: c_int = 0;
pub(super) const TORCH_EXPANDABLE_VARIANT: c_int = 1;

pub(super) trait Contestant: Allocator + Sync {
    /// Returns the most bytes that the allocator has held, or `None` if it has no such figure.
    fn peak_held(&self) -> Option<usize>;
}

/// This library's pool. With `WAITS`, each allocation also makes its stream wait for the block's
/// pending work, which is otherwise left to the block's first use.
pub(super) struct OurPool<const WAITS: bool = false>(pub(super) Pool);

impl<const WAITS: bool> OurPool<WAITS> {
    /// Creates a pool. A `capacity` is both its initial size and its limit.
    pub(super) fn new(device: &Device, capacity: Option<usize>) -> Result<Self> {
        let builder = Pool::builder(device);
        Ok(Self(match capacity {
            Some(bytes) => builder.initial_size(bytes).limit(bytes).build()?,
            None => builder.build()?,
        }))
    }

    /// Returns the pool as a trait object, so that the compiler cannot inline it into the
    /// benchmark.
    #[inline(always)]
    fn resource(&self) -> &dyn MemoryResource {
        black_box(&self.0)
    }
}

impl<const WAITS: bool> Allocator for OurPool<WAITS> {
    type Block = Block;

    #[inline(always)]
    fn allocate(&self, stream: &Stream, size: usize) -> Option<Block> {
        let block = Allocator::allocate(self.resource(), stream, size)?;
        if WAITS {
            stream.wait_for(&block.pending).unwrap();
        }
        Some(block)
    }

    #[inline(always)]
    fn free(&self, stream: &Stream, block: Block, size: usize) {
        self.resource().free(stream, block, size);
    }
}

impl<const WAITS: bool> Contestant for OurPool<WAITS> {
    fn peak_held(&self) -> Option<usize> {
        Some(self.0.statistics().peak_held_bytes)
    }
}

/// A stream-ordered pool of the driver's, set never to release its memory.
pub(super) struct DriverPool(sys::CUmemoryPool);

// SAFETY: the driver lets any thread use a pool.
unsafe impl Sync for DriverPool {}

impl DriverPool {
    /// Creates a pool. A `capacity`, rounded up to a multiple of 32 MiB, is its limit.
    pub(super) fn new(device: &Device, capacity: Option<usize>) -> Result<Self> {
        let location_type = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        let properties = sys::CUmemPoolProps {
            allocType: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: sys::CUmemLocation::new(location_type, device.ordinal() as i32),
            maxSize: capacity.map_or(0, |bytes| bytes.next_multiple_of(32 << 20)),
            ..Default::default()
        };
        let mut pool = Self(ptr::null_mut());
        let mut threshold = u64::MAX;
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pointers are valid, and the attribute's value is a `u64`.
        unsafe {
            sys::cuMemPoolCreate(&mut pool.0, &properties)?;
            sys::cuMemPoolSetAttribute(pool.0, attribute, (&raw mut threshold).cast())?;
        }
        Ok(pool)
    }
}

impl Allocator for DriverPool {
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
        // SAFETY: the block is allocated, and no work uses it.
        unsafe { sys::cuMemFreeAsync(address, stream.as_raw()) }.unwrap();
    }
}

impl Contestant for DriverPool {
    fn peak_held(&self) -> Option<usize> {
        let attribute = sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH;
        let mut bytes = 0_u64;
        // SAFETY: the pool is live, and the attribute's value is a `u64`.
        unsafe { sys::cuMemPoolGetAttribute(self.0, attribute, (&raw mut bytes).cast()) }.ok()?;
        Some(bytes as usize)
    }
}

impl Drop for DriverPool {
    fn drop(&mut self) {
        // SAFETY: this value owns the pool, which is not used again.
        let _ = unsafe { sys::cuMemPoolDestroy(self.0) };
    }
}

/// A shared library that wraps a peer's C++ allocator in the functions of `shims/shim.h`.
pub(super) struct Shim {
    create: unsafe extern "C" fn(c_int, usize, usize) -> *mut c_void,
    allocate: unsafe extern "C" fn(*mut c_void, sys::CUstream, usize) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void, sys::CUstream, *mut c_void, usize),
    peak_held: unsafe extern "C" fn(*mut c_void) -> usize,
    destroy: unsafe extern "C" fn(*mut c_void),
}

/// The shims that could be loaded.
pub(super) struct Shims {
    pub(super) rmm: Option<Shim>,
    pub(super) torch: Option<Shim>,
}

impl Shims {
    /// Loads the files that `BENCH_RMM` and `BENCH_TORCH` name, and prints which peers are missing.
    pub(super) fn load() -> Self {
        let load = |peer: &str, variable: &str| {
            Shim::load(variable).inspect_err(|error| println!("{peer} is not run: {error:?}")).ok()
        };
        Self { rmm: load("RMM", "BENCH_RMM"), torch: load("PyTorch", "BENCH_TORCH") }
    }
}

impl Shim {
    /// Loads the file that the environment variable `variable` names.
    fn load(variable: &str) -> Result<Self> {
        let file = env::var_os(variable).ok_or_else(|| format!("{variable} is not set"))?;
        // SAFETY: the file is one of our shims, whose functions have these types. The library is
        // leaked, so the function pointers stay valid.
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

    /// Creates one of the peer's allocators. A `capacity` is both its initial size and its limit.
    pub(super) fn create(
        &self,
        variant: c_int,
        capacity: Option<usize>,
    ) -> Result<ShimAllocator<'_>> {
        let bytes = capacity.unwrap_or(0);
        // SAFETY: the function accepts any numbers.
        let handle = unsafe { (self.create)(variant, bytes, bytes) };
        if handle.is_null() {
            return Err("the allocator could not be created".into());
        }
        Ok(ShimAllocator { shim: self, handle })
    }
}

/// An allocator of RMM's or PyTorch's.
pub(super) struct ShimAllocator<'a> {
    shim: &'a Shim,
    handle: *mut c_void,
}

// SAFETY: RMM's and PyTorch's allocators are thread-safe.
unsafe impl Sync for ShimAllocator<'_> {}

impl Allocator for ShimAllocator<'_> {
    type Block = *mut c_void;

    #[inline(always)]
    fn allocate(&self, stream: &Stream, size: usize) -> Option<*mut c_void> {
        // SAFETY: the allocator and the stream are live.
        let block = unsafe { (self.shim.allocate)(self.handle, stream.as_raw(), size) };
        if block.is_null() { None } else { Some(block) }
    }

    #[inline(always)]
    fn free(&self, stream: &Stream, block: *mut c_void, size: usize) {
        // SAFETY: the block came from this allocator, and has this size.
        unsafe { (self.shim.free)(self.handle, stream.as_raw(), block, size) }
    }
}

impl Contestant for ShimAllocator<'_> {
    fn peak_held(&self) -> Option<usize> {
        // SAFETY: the allocator is live.
        let bytes = unsafe { (self.shim.peak_held)(self.handle) };
        (bytes > 0).then_some(bytes)
    }
}

impl Drop for ShimAllocator<'_> {
    fn drop(&mut self) {
        // SAFETY: this value owns the allocator, which is not used again.
        unsafe { (self.shim.destroy)(self.handle) }
    }
}
