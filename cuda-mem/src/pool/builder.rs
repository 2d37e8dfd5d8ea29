//! Creating a pool, and its options.

use std::alloc::Layout;
use std::fmt;
use std::sync::Arc;

use cuda_driver::ext::base::invalid;
use cuda_driver::{Device, MemoryKind};
use cuda_sys::ext::Mutex;
use cuda_sys::{Error, Result, Shortage};

use super::backing::{Backing, Mapped, Slabs};
use super::heap::GRANULE;
use super::inner::{PoolInner, SharedPool};
use super::resource::Pool;
use super::shards::Shards;
use crate::budget::{self, Holder, PressureCallback};
use crate::pages::Pages;
use crate::resource::MemoryResource;
use crate::resources::DeviceMemory;

impl Pool {
    /// Creates an empty pool of the device's memory, with no limit.
    ///
    /// # Errors
    ///
    /// Fails only if the driver cannot report what the device supports.
    pub fn new(device: &Device) -> Result<Self> {
        Self::builder(device).build()
    }

    /// Returns the default options for a pool that serves the streams of `device`.
    pub fn builder(device: &Device) -> PoolBuilder {
        PoolBuilder {
            device: device.clone(),
            upstream: None,
            initial_size: 0,
            limit: None,
            release_threshold: None,
            may_wait: true,
            on_pressure: None,
        }
    }
}

/// The options of a new [`Pool`], from [`Pool::builder`].
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::Device;
/// use cuda_mem::{Buffer, Pool};
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let pool = Pool::builder(&device).initial_size(16 << 20).limit(64 << 20).build()?;
///
/// let error = Buffer::<u8>::uninit_in(&stream, 65 << 20, pool.clone()).unwrap_err();
/// assert_eq!(error.shortage().unwrap().held, 16 << 20);
/// # Ok::<(), cuda_mem::Error>(())
/// ```
#[must_use = "options do nothing until `build` is called"]
pub struct PoolBuilder {
    device: Device,
    upstream: Option<Arc<dyn MemoryResource>>,
    initial_size: usize,
    limit: Option<usize>,
    release_threshold: Option<usize>,
    may_wait: bool,
    on_pressure: Option<Box<PressureCallback>>,
}

impl PoolBuilder {
    /// Makes the pool take its memory in slabs from `upstream`. The pool then has the same kind of
    /// memory as `upstream`.
    ///
    /// By default the pool maps the device's memory itself, which wastes less. On a device that
    /// does not support that, it takes slabs from [`DeviceMemory`].
    pub fn upstream(mut self, upstream: impl MemoryResource) -> Self {
        self.upstream = Some(Arc::new(upstream));
        self
    }

    /// Makes the pool start with at least `bytes`. The default is 0.
    pub fn initial_size(mut self, bytes: usize) -> Self {
        self.initial_size = bytes;
        self
    }

    /// Keeps the pool from holding more than `bytes`, rounded down to a multiple of 512. By default
    /// there is no limit.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Makes the pool release idle memory until it holds at most `bytes`. It does so whenever the
    /// host has waited for the device, and otherwise five times a second. By default it releases
    /// nothing.
    pub fn release_threshold(mut self, bytes: usize) -> Self {
        self.release_threshold = Some(bytes);
        self
    }

    /// Sets whether a stream may be given memory that another stream is still using, and so be made
    /// to wait for that stream. If not, the pool grows as far as it can and then fails. The default
    /// is true.
    pub fn may_wait(mut self, may_wait: bool) -> Self {
        self.may_wait = may_wait;
        self
    }

    /// Makes the pool call `callback` before an allocation fails, and try the allocation again for
    /// as long as the callback returns true.
    ///
    /// The callback runs on the allocating thread with none of the pool's locks held, so it can
    /// drop or spill buffers. If the callback itself allocates from this pool and runs out, it is
    /// not called again for that.
    pub fn on_pressure(
        mut self,
        callback: impl Fn(&Shortage) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.on_pressure = Some(Box::new(callback));
        self
    }

    /// Creates the pool. Blocks while the initial memory is allocated. A failure leaks nothing.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidArgument`](cuda_sys::ErrorKind::InvalidArgument) if the initial size is
    /// over the limit, and with [`OutOfMemory`](cuda_sys::ErrorKind::OutOfMemory) if that much
    /// memory is not available.
    pub fn build(self) -> Result<Pool> {
        self.build_for(Holder::OtherPools)
    }

    /// As [`build`](Self::build), for a pool whose memory counts as that of `holder`.
    pub(crate) fn build_for(self, holder: Holder) -> Result<Pool> {
        let Self {
            device,
            upstream,
            initial_size,
            limit,
            release_threshold,
            may_wait,
            on_pressure,
        } = self;
        if let Some(limit) = limit.filter(|&limit| initial_size > limit) {
            let message =
                format!("a pool cannot start with {initial_size} bytes under a limit of {limit}");
            return Err(invalid(message));
        }
        let limit = limit.map_or(u64::MAX, |limit| limit as u64 / GRANULE * GRANULE);
        // Rounding may have put the limit just below the initial size.
        let initial_size = initial_size.min(limit as usize);
        let initial_layout =
            Layout::array::<u8>(initial_size).map_err(|_| Error::out_of_memory(initial_size))?;

        let slabs = |upstream| Backing::Slabs(Slabs::new(upstream));
        let backing = match upstream.clone() {
            Some(upstream) => slabs(upstream),
            None => match Pages::of(&device)? {
                Some(pages) => Backing::Mapped(Mutex::new(Mapped::new(pages, holder))),
                None => slabs(Arc::new(DeviceMemory::for_holder(&device, holder))),
            },
        };
        let page_size = match &backing {
            Backing::Mapped(mapped) => mapped.lock().page_size(),
            Backing::Slabs(_) => GRANULE,
        };
        let inner = PoolInner {
            page_size,
            device: device.clone(),
            account: budget::account_of(&device),
            holder,
            kind: upstream.as_ref().map_or(MemoryKind::Device, |upstream| upstream.kind()),
            upstream,
            shards: Shards::new(limit, initial_size > 0),
            backing,
            release_threshold: release_threshold.map(|bytes| bytes as u64),
            may_wait,
            on_pressure,
        };
        let shared: SharedPool = scopeguard::guard(inner, PoolInner::close);
        let pool = Pool(Arc::new(shared));
        budget::register(pool.0.clone());

        if initial_size > 0 {
            let block = pool.allocate(&device.new_stream()?, initial_layout)?;
            // SAFETY: the block came from this pool unchanged, and no work has used it.
            unsafe { pool.deallocate(block) };
        }
        Ok(pool)
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder")
            .field("device", &self.device)
            .field("initial_size", &self.initial_size)
            .field("limit", &self.limit)
            .field("release_threshold", &self.release_threshold)
            .field("may_wait", &self.may_wait)
            .finish_non_exhaustive()
    }
}
