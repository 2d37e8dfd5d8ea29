//! A pool's options.

use std::alloc::Layout;
use std::fmt;
use std::sync::Arc;

use cuda_driver::{Device, MemoryKind};

use super::backing::{Backing, Mapped, Slabs};
use super::exclusive::Exclusive;
use super::ordering::Shards;
use super::placement::GRANULE;
use super::{Core, OnPressure, Pool};
use crate::ext::Pages;
use crate::{DeviceMemory, Error, MemoryResource, Result, Shortage, invalid};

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
    on_pressure: Option<OnPressure>,
}

impl PoolBuilder {
    pub(super) fn new(device: &Device) -> Self {
        let (upstream, initial_size, limit, release_threshold, on_pressure) = Default::default();
        let (device, may_wait) = (device.clone(), true);
        Self { device, upstream, initial_size, limit, release_threshold, may_wait, on_pressure }
    }

    /// Takes slabs from `upstream`, of whatever kind its memory is.
    ///
    /// Without one, the pool maps the device's memory itself, which wastes less. On a device that
    /// cannot do that, it takes slabs from [`DeviceMemory`].
    pub fn upstream(mut self, upstream: impl MemoryResource) -> Self {
        self.upstream = Some(Arc::new(upstream));
        self
    }

    /// Starts with at least `bytes`. The default is 0.
    pub fn initial_size(mut self, bytes: usize) -> Self {
        self.initial_size = bytes;
        self
    }

    /// Never holds more than `bytes`, rounded down to 512. The default is no limit.
    pub fn limit(mut self, bytes: usize) -> Self {
        self.limit = Some(bytes);
        self
    }

    /// Whenever the host has waited for the device, and otherwise five times a second, releases idle
    /// memory until the pool holds at most `bytes`. The default is to release none.
    pub fn release_threshold(mut self, bytes: usize) -> Self {
        self.release_threshold = Some(bytes);
        self
    }

    /// Whether a stream may be given memory that another is still using, and so has to wait for it.
    /// If not, the pool grows as far as it can, and then fails. The default is true.
    pub fn may_wait(mut self, may_wait: bool) -> Self {
        self.may_wait = may_wait;
        self
    }

    /// Calls `callback` before an allocation fails, and tries again for as long as it returns true.
    ///
    /// It runs on the allocating thread with no lock held, so it can drop or spill buffers. If it
    /// allocates from the same pool and that fails, it is not called for that.
    pub fn on_pressure(
        mut self,
        callback: impl Fn(&Shortage) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.on_pressure = Some(Box::new(callback));
        self
    }

    /// Makes the pool. Blocks while the initial memory is allocated. A failure leaves nothing
    /// behind.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the initial size is over the
    /// limit, and [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if it cannot be had.
    pub fn build(self) -> Result<Pool> {
        let Self { device, upstream, initial_size, may_wait, on_pressure, .. } = self;
        let limit = self.limit.map_or(u64::MAX, |limit| limit as u64 / GRANULE * GRANULE);
        if let Some(limit) = self.limit.filter(|&limit| initial_size > limit) {
            let message =
                format!("a pool cannot start with {initial_size} bytes under a limit of {limit}");
            return Err(invalid(message));
        }
        let initial_size = initial_size.min(limit as usize);
        let initial =
            Layout::array::<u8>(initial_size).map_err(|_| Error::out_of_memory(initial_size))?;

        let slabs = |upstream| Box::new(Slabs::new(upstream, initial_size > 0));
        let backing: Box<dyn Backing> = match upstream.clone() {
            Some(upstream) => slabs(upstream),
            None => match Pages::of(&device)? {
                Some(pages) => Box::new(Mapped::new(pages)),
                None => slabs(Arc::new(DeviceMemory::new(&device))),
            },
        };
        let pool = Pool::from_core(Core {
            device: device.clone(),
            kind: upstream.as_ref().map_or(MemoryKind::Device, |upstream| upstream.kind()),
            upstream,
            shards: Shards::new(limit),
            backing: Exclusive::new(backing),
            release_threshold: self.release_threshold.map(|bytes| bytes as u64),
            may_wait,
            on_pressure,
        });
        if initial_size > 0 {
            let block = pool.allocate(&device.new_stream()?, initial)?;
            // SAFETY: the block is as it came, and unused.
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
