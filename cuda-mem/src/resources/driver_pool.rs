//! The driver's stream-ordered pools, and the table of their allocations that can be shared.

use std::alloc::Layout;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, mem, ptr};

use cuda_driver::ext::base::{CheckpointVeto, Handle, clean_up, retry_once};
use cuda_driver::ext::device::{enter, full_access, require_path};
use cuda_driver::ext::memory::allocate_aligned;
use cuda_driver::ext::ordering::{accumulate, queue_after, queue_eagerly};
use cuda_driver::ext::reclaim::{FreedBytes, drop_after};
use cuda_driver::{Device, ErrorKind, Location, MemoryKind, Pending, Result, Stream, ext};
use cuda_sys::driver::{self as sys, CUmemPool_attribute as Attribute};
use cuda_sys::ext::{Mutex, rank};

use super::managed_pool;
use crate::budget::allocate_with_room;
use crate::pages::Sharing;
use crate::resource::{Block, MemoryResource, check_device};

/// The driver grows a pool by up to about this many bytes more than an allocation needs.
const GROWTH_STEP: usize = 32 << 20;

/// One of the driver's stream-ordered pools, of device memory, pinned memory or managed memory.
///
/// Use it to share freed memory with other libraries, or to share buffers with other devices and
/// processes. Otherwise a [`Pool`](crate::Pool) is faster, because here each allocation and each
/// free is a driver call.
///
/// Freeing does not block. Allocating blocks only on a full device, where it trims the device's
/// `Pool`s. Clones refer to the same pool.
#[derive(Clone)]
#[doc(alias = "cuMemAllocFromPoolAsync", alias = "cuMemFreeAsync", alias = "cuMemPoolDestroy")]
#[doc(alias = "cudaMallocAsync", alias = "cudaMallocFromPoolAsync")]
#[doc(alias = "cudaFreeAsync", alias = "cudaMemPoolDestroy")]
pub struct DriverPool(Arc<Inner>);

struct Inner {
    raw: Handle<sys::CUmemoryPool>,
    kind: MemoryKind,
    sharing: Sharing,
    /// Takes the frees that cannot go on the stream that used the block, such as those of a block
    /// with work on several streams. Its device is the pool's device.
    free_stream: Stream,
    /// The frees that have been queued. Although `cuda.h` allows it, a pool must not be destroyed
    /// before those have finished: after a few such pools, driver 580 crashes in a later call.
    frees: Mutex<Pending, { rank::DRIVER_POOL_FREES }>,
    /// Keeps a borrowed pool alive. If this is `None`, the pool is ours to destroy.
    foreign_owner: Option<Box<dyn Any + Send + Sync>>,
    /// Set for a pool on the host.
    veto: Option<CheckpointVeto>,
}

/// The statistics of a [`DriverPool`]. They include what other libraries allocate from the pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverPoolStatistics {
    /// The bytes that are allocated from the pool now.
    pub live_bytes: usize,
    /// The highest value that `live_bytes` has had.
    pub peak_live_bytes: usize,
    /// The bytes that the pool has taken from the device or the host, whether live or free.
    pub held_bytes: usize,
    /// The highest value that `held_bytes` has had.
    pub peak_held_bytes: usize,
    /// How many bytes the pool keeps when a stream, an event or the device is synchronised.
    pub release_threshold: usize,
}

impl DriverPool {
    /// Borrows the pool that `cudaMallocAsync` uses on `device`.
    ///
    /// If the pool's release threshold is still 0, this raises it for all of the pool's users.
    /// Otherwise each synchronisation would empty the pool, and make the next allocation about
    /// fifty times slower.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::Unsupported`] if the device has no pools.
    #[doc(alias = "cuDeviceGetMemPool")]
    #[doc(alias = "cudaDeviceGetMemPool")]
    pub fn of_device(device: &Device) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is valid for a write, and a `CUdevice` is the device's ordinal.
        enter(device, || unsafe { sys::cuDeviceGetMemPool(&mut raw, device.ordinal() as i32) })?;
        // SAFETY: this is the device's current pool, and whoever made it current keeps it alive for
        // all users of the device.
        let pool = unsafe { Self::borrow_raw(device, raw, ()) }?;
        if pool.attribute(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)? == 0 {
            pool.set_release_threshold(usize::MAX)?;
        }
        Ok(pool)
    }

    /// Borrows another library's pool without changing its settings. `owner` is kept until the pool
    /// is no longer used.
    ///
    /// # Errors
    ///
    /// Fails only with the [common errors](cuda_driver#errors).
    ///
    /// # Safety
    ///
    /// `raw` must be a pool of the device's memory for as long as `owner` lives.
    pub unsafe fn borrow_raw(
        device: &Device,
        raw: sys::CUmemoryPool,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let free_stream = device.new_stream()?;
        Ok(Self(Arc::new(Inner {
            raw: Handle::new(raw),
            kind: MemoryKind::Device,
            sharing: Sharing::None,
            free_stream,
            frees: Mutex::default(),
            foreign_owner: Some(Box::new(owner)),
            veto: None,
        })))
    }

    /// Takes ownership of the pool `raw`.
    ///
    /// # Safety
    ///
    /// The caller must own `raw`, which must match `kind` and `sharing` and have been created
    /// for the device of `free_stream`.
    pub(super) unsafe fn own(
        raw: sys::CUmemoryPool,
        kind: MemoryKind,
        sharing: Sharing,
        free_stream: Stream,
        veto: Option<CheckpointVeto>,
    ) -> Self {
        let raw = Handle::new(raw);
        let frees = Mutex::default();
        Self(Arc::new(Inner { raw, kind, sharing, free_stream, frees, foreign_owner: None, veto }))
    }

    /// The driver's handle for the pool.
    pub fn as_raw(&self) -> sys::CUmemoryPool {
        self.0.raw.get()
    }

    /// Lets kernels on `device` use the pool's buffers, including those that already exist.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::Unsupported`] if `device` has no path to the pool's device.
    #[doc(alias = "cuMemPoolSetAccess")]
    #[doc(alias = "cudaMemPoolSetAccess")]
    pub fn grant_access(&self, device: &Device) -> Result<()> {
        if self.0.kind == MemoryKind::Device {
            require_path(device, self.device())?;
        }
        let access = full_access(&Location::Device(device.clone()));
        // SAFETY: the pool is live, and the pointer is to one descriptor.
        enter(self.device(), || unsafe { sys::cuMemPoolSetAccess(self.as_raw(), &access, 1) })
    }

    /// Makes the pool keep up to `bytes`, and release its other free memory, whenever a stream, an
    /// event or the device is synchronised.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::Unsupported`] for a pool of managed memory, unless `bytes` is
    /// `usize::MAX`.
    #[doc(alias = "cuMemPoolSetAttribute")]
    #[doc(alias = "cudaMemPoolSetAttribute")]
    pub fn set_release_threshold(&self, mut bytes: usize) -> Result<()> {
        managed_pool::check_can_release(self.0.kind, bytes)?;
        let which = Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool is live, and the attribute has 64 bits, as `bytes` does.
        enter(self.device(), || unsafe {
            sys::cuMemPoolSetAttribute(self.as_raw(), which, (&raw mut bytes).cast())
        })
    }

    /// Returns the pool's statistics. The driver reports them one at a time, so they need not be a
    /// consistent snapshot.
    ///
    /// # Errors
    ///
    /// Fails only with the [common errors](cuda_driver#errors).
    #[doc(alias = "cuMemPoolGetAttribute")]
    #[doc(alias = "cudaMemPoolGetAttribute")]
    pub fn statistics(&self) -> Result<DriverPoolStatistics> {
        Ok(DriverPoolStatistics {
            live_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            peak_live_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
            held_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            peak_held_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)?,
            release_threshold: self.attribute(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)?,
        })
    }

    /// Releases free memory until the pool holds about `bytes`.
    ///
    /// Memory that was freed on a stream counts as free once that stream has been synchronised.
    /// This blocks until the frees that had to wait for several streams are done.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::Unsupported`] for a pool of managed memory.
    #[doc(alias = "cuMemPoolTrimTo")]
    #[doc(alias = "cudaMemPoolTrimTo")]
    pub fn trim_to(&self, bytes: usize) -> Result<()> {
        managed_pool::check_can_release(self.0.kind, bytes)?;
        // SAFETY: `self` keeps the stream and the pool alive.
        enter(self.device(), || unsafe {
            ext::device::synchronize_stream(self.0.free_stream.as_raw())?;
            sys::cuMemPoolTrimTo(self.as_raw(), bytes)
        })
    }

    pub(crate) fn device(&self) -> &Device {
        self.0.free_stream.device()
    }

    pub(crate) fn sharing(&self) -> Sharing {
        self.0.sharing
    }

    /// Reads an attribute that has 64 bits.
    fn attribute(&self, which: Attribute) -> Result<usize> {
        let mut value = 0usize;
        // SAFETY: the pool is live, and every caller asks for an attribute that has 64 bits.
        enter(self.device(), || unsafe {
            sys::cuMemPoolGetAttribute(self.as_raw(), which, (&raw mut value).cast())
        })?;
        Ok(value)
    }

    /// Makes one attempt to allocate. The block's token is the address that the driver gave.
    fn try_allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let mut pending = Pending::default();
        let mut padded_size = 0;
        let allocated = queue_eagerly(stream, &mut pending, || {
            allocate_aligned(stream.device(), layout, |base, size| {
                padded_size = size;
                // SAFETY: the pool and the stream are live, and `base` is valid for a write.
                unsafe { sys::cuMemAllocFromPoolAsync(base, size, self.as_raw(), stream.as_raw()) }
            })
        })?;
        let Some((base, address)) = allocated else {
            // The stream is being captured. A captured allocation would belong to the graph and not
            // exist until a replay, so allocate on another stream.
            return self.try_allocate(&stream.device().new_stream()?, layout);
        };
        if self.0.sharing != Sharing::None {
            ShareableAllocation::register(self, base, padded_size as u64);
        }
        Ok(Block { address, layout, token: base, pending })
    }
}

// SAFETY: a block's pending work includes its allocation, which the driver orders after the last
// free of the same bytes. Each free is queued after its block's work. The host can access the
// memory of a pinned or managed pool from the pool's creation.
unsafe impl MemoryResource for DriverPool {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::reclaim::run_deferred();
        let allocate = || self.try_allocate(stream, layout);
        if self.0.kind == MemoryKind::Managed {
            managed_pool::check_size(self.device(), layout.size())?;
        }
        if self.0.kind != MemoryKind::Device {
            return allocate();
        }
        let device = self.device();
        check_device(device, stream)?;
        match allocate() {
            // If the device has more free memory than this, the pool has hit its own limit, and
            // trimming other pools would not help.
            Err(error)
                if error.kind() == ErrorKind::OutOfMemory
                    && device.free_memory()? < layout.size() + GROWTH_STEP =>
            {
                allocate_with_room(device, layout.size(), allocate)
            }
            outcome => outcome,
        }
    }

    unsafe fn deallocate(&self, Block { token: base, pending, .. }: Block) {
        let pool = self.clone();
        clean_up(move || {
            if pool.0.sharing != Sharing::None {
                ShareableAllocation::unregister(base);
            }
            // SAFETY: `base` is the driver's address, and `queue_after` passes a stream that is
            // ordered after all work on the block.
            let free = |stream| unsafe { sys::cuMemFreeAsync(base, stream) };
            let _ = retry_once(|| {
                let freed = queue_after(&pending, &pool.0.free_stream, free)?;
                accumulate(&mut pool.0.frees.lock(), freed);
                Ok(())
            });
        });
    }

    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    fn serves(&self, device: &Device) -> bool {
        self.0.kind != MemoryKind::Device || device == self.device()
    }

    /// Asks the driver, so the answer includes access that other libraries have granted.
    #[doc(alias = "cuMemPoolGetAccess")]
    fn is_reachable_from(&self, device: &Device) -> bool {
        // Every device can access a managed pool, although the driver says that none can.
        if self.0.kind == MemoryKind::Managed {
            return true;
        }
        let mut wanted = full_access(&Location::Device(device.clone()));
        let mut flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
        // SAFETY: the pool is live, and both pointers come from references that outlive the call.
        let queried = enter(device, || unsafe {
            sys::cuMemPoolGetAccess(&mut flags, self.as_raw(), &mut wanted.location)
        });
        queried.is_ok() && flags == wanted.flags
    }

    /// Calls [`trim_to(0)`](DriverPool::trim_to), and ignores any error.
    fn trim(&self) {
        let _ = self.trim_to(0);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let device = self.free_stream.device().clone();
        let raw = self.raw;
        let frees = mem::take(self.frees.get_mut());
        let veto = self.veto.take();
        let destroy = scopeguard::guard(self.foreign_owner.take(), move |foreign_owner| {
            if foreign_owner.is_none() {
                // SAFETY: the pool is ours, and its frees have finished.
                ext::device::free(&device, || unsafe { sys::cuMemPoolDestroy(raw.get()) });
            }
            drop(veto);
        });
        // A foreign owner waits for the frees too, because its drop may destroy the pool.
        clean_up(move || drop_after(frees, FreedBytes::default(), destroy));
    }
}

impl fmt::Debug for DriverPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the driver's pool of {} for {:?}", self.0.kind, self.device())
    }
}

/// The live allocations of all shareable pools, by address. Exporting a buffer needs the start of
/// its allocation, which the driver cannot report for host memory.
static SHAREABLE: Mutex<BTreeMap<u64, ShareableAllocation>, { rank::SHAREABLE_BUFFERS }> =
    Mutex::new(BTreeMap::new());

/// A live allocation of a shareable pool.
#[derive(Clone)]
pub(crate) struct ShareableAllocation {
    pub(crate) pool: DriverPool,
    /// The address that the driver gave.
    pub(crate) base: u64,
    pub(crate) size: u64,
    /// Identifies the allocation within this process. Unlike an address, it is never reused.
    pub(crate) serial: u64,
}

impl ShareableAllocation {
    /// Returns the allocation that contains all `size` bytes at `address`.
    pub(crate) fn containing(address: u64, size: u64) -> Option<Self> {
        let allocations = SHAREABLE.lock();
        let (_, nearest) = allocations.range(..=address).next_back()?;
        (address + size <= nearest.base + nearest.size).then(|| nearest.clone())
    }

    /// Returns the allocation with this serial number, or `None` if it has been freed.
    pub(crate) fn with_serial(serial: u64) -> Option<Self> {
        SHAREABLE.lock().values().find(|allocation| allocation.serial == serial).cloned()
    }

    fn register(pool: &DriverPool, base: u64, size: u64) {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let serial = NEXT_SERIAL.fetch_add(1, Relaxed);
        SHAREABLE.lock().insert(base, Self { pool: pool.clone(), base, size, serial });
    }

    fn unregister(base: u64) {
        let _dropped_after_the_lock = SHAREABLE.lock().remove(&base);
    }
}
