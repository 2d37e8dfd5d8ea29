//! The driver's stream-ordered pools.

use std::alloc::Layout;
use std::any::Any;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_driver::ext::base::Handle;
use cuda_driver::{Device, ErrorKind, Location, MemoryKind, Pending, Result, Stream, ext};
use cuda_sys::driver::{self as sys, CUmemPool_attribute as Attribute};

use super::{DriverPoolBuilder, retry_with_room};
use crate::resource::check_device;
use crate::resource::{Block, MemoryResource};
use crate::sharing;

/// The driver grows a pool by about this much more than it is asked for.
const STEP: usize = 32 << 20;

/// One of the driver's stream-ordered pools, of device memory or of pinned host memory.
///
/// Freeing does not block, and allocating blocks only on a full device, where it trims the device's
/// [`Pool`](crate::Pool)s. But each is a driver call, so a `Pool` is faster. Use this one to share
/// freed memory with other libraries, or buffers with other devices and processes. Clones are the
/// same pool.
#[derive(Clone)]
#[doc(alias = "cuMemAllocFromPoolAsync", alias = "cuMemFreeAsync", alias = "cuMemPoolDestroy")]
pub struct DriverPool(Arc<Inner>);

struct Inner {
    raw: Handle<sys::CUmemoryPool>,
    kind: MemoryKind,
    is_shareable: bool,
    /// For frees that no one stream is ordered for. It also names the device.
    spare: Stream,
    /// What keeps a borrowed pool alive. With none, the pool is ours to destroy.
    lender: Option<Box<dyn Any + Send + Sync>>,
}

/// How a [`DriverPool`] stands, counting what other libraries take from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverPoolStatistics {
    /// What is allocated from it.
    pub live_bytes: usize,
    /// The most that has been.
    pub peak_live_bytes: usize,
    /// What it has from the device or the host, live or free.
    pub held_bytes: usize,
    /// The most that it has held.
    pub peak_held_bytes: usize,
    /// What it keeps when a stream, event or device is synchronised.
    pub release_threshold: usize,
}

impl DriverPool {
    /// A new pool of the device's memory, which keeps what is freed until it is trimmed.
    ///
    /// # Errors
    ///
    /// As [`DriverPoolBuilder::build`].
    pub fn new(device: &Device) -> Result<Self> {
        Self::builder(device).build()
    }

    /// Options for a new pool whose memory `device` reaches.
    pub fn builder(device: &Device) -> DriverPoolBuilder {
        DriverPoolBuilder::new(device)
    }

    /// Borrows the pool that `cudaMallocAsync` uses on `device`.
    ///
    /// If its release threshold is still 0, that is raised for all its users. Otherwise each
    /// synchronisation would empty it, and make the next allocation about fifty times slower.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if the device has no pools.
    #[doc(alias = "cuDeviceGetMemPool")]
    pub fn of_device(device: &Device) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is valid for a write. A `CUdevice` is its ordinal.
        ext::device::enter(device, || unsafe {
            sys::cuDeviceGetMemPool(&mut raw, device.ordinal() as i32)
        })?;
        // SAFETY: it is the device's, and whoever made it current keeps it for all to use.
        let pool = unsafe { Self::borrow_raw(device, raw, ()) }?;
        if pool.attribute(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)? == 0 {
            pool.set_release_threshold(usize::MAX)?;
        }
        Ok(pool)
    }

    /// Borrows another library's pool as it is, and keeps `owner` until it is no longer used.
    ///
    /// # Errors
    ///
    /// Only the [common ones](cuda_driver#errors).
    ///
    /// # Safety
    ///
    /// `raw` must be a pool of the device's memory for as long as `owner` lives.
    pub unsafe fn borrow_raw(
        device: &Device,
        raw: sys::CUmemoryPool,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let (raw, kind, spare) = (Handle::new(raw), MemoryKind::Device, device.new_stream()?);
        let lender = Some(Box::new(owner) as _);
        Ok(Self(Arc::new(Inner { raw, kind, is_shareable: false, spare, lender })))
    }

    /// # Safety
    ///
    /// `raw` must be such a pool, for the device of `spare`, and be the caller's to give away.
    pub(super) unsafe fn own(
        raw: sys::CUmemoryPool,
        kind: MemoryKind,
        is_shareable: bool,
        spare: Stream,
    ) -> Self {
        Self(Arc::new(Inner { raw: Handle::new(raw), kind, is_shareable, spare, lender: None }))
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> sys::CUmemoryPool {
        self.0.raw.get()
    }

    /// Lets kernels on `device` use its buffers, those that exist included.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] if `device` has no path to the pool's device.
    #[doc(alias = "cuMemPoolSetAccess")]
    pub fn grant_access(&self, device: &Device) -> Result<()> {
        let (own, access) =
            (self.device(), ext::device::full_access(&Location::Device(device.clone())));
        if self.0.kind == MemoryKind::Device {
            ext::device::require_path(device, own)?;
        }
        // SAFETY: the pool is live, and the pointer is valid.
        ext::device::enter(own, || unsafe { sys::cuMemPoolSetAccess(self.as_raw(), &access, 1) })
    }

    /// Has it keep up to `bytes` whenever a stream, event or device is synchronised.
    ///
    /// # Errors
    ///
    /// Only the [common ones](cuda_driver#errors).
    #[doc(alias = "cuMemPoolSetAttribute")]
    pub fn set_release_threshold(&self, mut bytes: usize) -> Result<()> {
        let (which, value) =
            (Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, (&raw mut bytes).cast());
        // SAFETY: the pool is live, and the attribute has 64 bits.
        ext::device::enter(self.device(), || unsafe {
            sys::cuMemPoolSetAttribute(self.as_raw(), which, value)
        })
    }

    /// Its figures, which the driver gives one at a time.
    ///
    /// # Errors
    ///
    /// Only the [common ones](cuda_driver#errors).
    #[doc(alias = "cuMemPoolGetAttribute")]
    pub fn statistics(&self) -> Result<DriverPoolStatistics> {
        Ok(DriverPoolStatistics {
            live_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)?,
            peak_live_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_USED_MEM_HIGH)?,
            held_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)?,
            peak_held_bytes: self.attribute(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)?,
            release_threshold: self.attribute(Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)?,
        })
    }

    /// Releases free memory until it holds about `bytes`. What was freed on a stream counts as free
    /// once that has been synchronised. Blocks until frees that several streams held up are done.
    ///
    /// # Errors
    ///
    /// Only the [common ones](cuda_driver#errors).
    #[doc(alias = "cuMemPoolTrimTo")]
    pub fn trim_to(&self, bytes: usize) -> Result<()> {
        // SAFETY: the stream and the pool are live.
        ext::device::enter(self.device(), || unsafe {
            sys::cuStreamSynchronize(self.0.spare.as_raw())?;
            sys::cuMemPoolTrimTo(self.as_raw(), bytes)
        })
    }

    pub(crate) fn device(&self) -> &Device {
        self.0.spare.device()
    }

    fn attribute(&self, which: Attribute) -> Result<usize> {
        let mut value = 0usize;
        // SAFETY: the pool is live, and each attribute that is asked for has 64 bits.
        let get =
            || unsafe { sys::cuMemPoolGetAttribute(self.as_raw(), which, (&raw mut value).cast()) };
        ext::device::enter(self.device(), get).map(|()| value)
    }

    fn allocate_on(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        let (mut pending, mut size) = (Pending::default(), 0);
        let allocate = |base: &mut u64, bytes| {
            size = bytes;
            // SAFETY: the pool and the stream are live, and the pointer is valid for a write.
            unsafe { sys::cuMemAllocFromPoolAsync(base, bytes, self.as_raw(), stream.as_raw()) }
        };
        let allocate = || ext::memory::allocate_aligned(stream.device(), layout, allocate);
        let Some((base, address)) = ext::ordering::queue_eagerly(stream, &mut pending, allocate)?
        else {
            // A captured allocation would be the graph's, and not exist until it is replayed.
            return self.allocate_on(&stream.device().new_stream()?, layout);
        };
        if self.0.is_shareable {
            sharing::offer(self, base, size);
        }
        Ok(Block { address, layout, token: base, pending })
    }
}

// SAFETY: a block's pending work includes its allocation, which the driver orders after the bytes'
// last free. That is queued after the block's work. Pinned pools are created with host access.
unsafe impl MemoryResource for DriverPool {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::reclaim::run_deferred();
        let (device, allocate) = (self.device(), || self.allocate_on(stream, layout));
        if self.0.kind != MemoryKind::Device {
            return allocate();
        }
        check_device(device, stream)?;
        match allocate() {
            // With more than that free, it is the pool's own limit that is in the way.
            Err(error)
                if error.kind() == ErrorKind::OutOfMemory
                    && device.free_memory()? < layout.size() + STEP =>
            {
                retry_with_room(device, layout.size(), allocate)
            }
            outcome => outcome,
        }
    }

    unsafe fn deallocate(&self, Block { token: base, pending, .. }: Block) {
        let pool = self.clone();
        ext::base::clean_up(move || {
            if pool.0.is_shareable {
                sharing::withdraw(base);
            }
            // SAFETY: the address is what the driver gave, and the stream follows all of its work.
            let free = |stream| unsafe { sys::cuMemFreeAsync(base, stream) };
            let _ =
                ext::base::retry_once(|| ext::ordering::queue_after(&pending, &pool.0.spare, free));
        });
    }

    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    /// Asks the driver, so it sees what other libraries have granted.
    #[doc(alias = "cuMemPoolGetAccess")]
    fn is_reachable_from(&self, device: &Device) -> bool {
        let mut wanted = ext::device::full_access(&Location::Device(device.clone()));
        let mut flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
        // SAFETY: the pool is live, and the pointers are valid.
        let get =
            || unsafe { sys::cuMemPoolGetAccess(&mut flags, self.as_raw(), &mut wanted.location) };
        ext::device::enter(device, get).is_ok() && flags == wanted.flags
    }

    /// As [`trim_to(0)`](DriverPool::trim_to).
    fn trim(&self) {
        let _ = self.trim_to(0);
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (device, raw, lender) = (self.spare.device().clone(), self.raw, self.lender.take());
        ext::base::clean_up(move || {
            if lender.is_none() {
                // SAFETY: the pool is ours, and the driver keeps it for frees that are still
                // queued.
                ext::device::free(&device, || unsafe { sys::cuMemPoolDestroy(raw.get()) });
            }
        });
    }
}

impl fmt::Debug for DriverPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the driver's pool of {} for {:?}", self.0.kind, self.device())
    }
}
