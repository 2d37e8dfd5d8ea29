//! Semaphores that streams share with another API.
//!
//! Every use of a semaphore is tracked as a read, as those of a [`Signal`](crate::Signal) are. So
//! one stream's signal can overtake another's wait, and yet the semaphore outlives both.

use std::fmt;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use crate::base::{CheckpointVeto, Handle, ensure};
use crate::device::Device;
use crate::interop::Lend;
use crate::memory::{Allocation, Owner, Use};
use crate::ordering::{Access, Pending};
use crate::reclaim::{self, FreedBytes};
use crate::stream::{MayWait, Op, Stream};

/// A Vulkan timeline semaphore: a number that only rises, and that streams and Vulkan's queues wait
/// for and set.
///
/// Clones refer to the same semaphore. Dropping it does not block, and it lives until the work that
/// uses it has finished.
#[derive(Clone, Debug)]
#[doc(alias = "CUexternalSemaphore", alias = "cuDestroyExternalSemaphore")]
#[doc(alias = "cudaDestroyExternalSemaphore")]
pub struct TimelineSemaphore(pub(super) Semaphore);

/// A Vulkan binary semaphore, on which each signal lets one wait through. It is cloned and dropped
/// as a [`TimelineSemaphore`] is.
#[derive(Clone, Debug)]
pub struct BinarySemaphore(pub(super) Semaphore);

impl TimelineSemaphore {
    /// Makes later work on `stream` wait until the semaphore has reached `value`. Does not block.
    ///
    /// `memory` is what the other API hands over with that value, such as `&mut pixels`, a tuple of
    /// slices and images, or `()`. The wait counts as a write to it, so its later uses on any
    /// stream follow the wait.
    ///
    /// Until the wait is over, calls that wait for the whole device block, and freeing memory is
    /// put off, as during [`Stream::wait_value`].
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the semaphore or `memory` is on
    ///   another device.
    /// - [`Capture`](crate::ErrorKind::Capture) during a capture or a step. Wait before it instead.
    #[doc(alias = "cuWaitExternalSemaphoresAsync")]
    #[doc(alias = "cudaWaitExternalSemaphoresAsync")]
    pub fn wait(&self, stream: &Stream, value: u64, memory: impl Lend) -> Result<()> {
        self.0.wait(stream, value, memory)
    }

    /// Sets the semaphore to `value` once the work that is queued on `stream` has finished. Does
    /// not block.
    ///
    /// `memory` is what is handed over to the other API, as for [`wait`](Self::wait). The signal
    /// also follows all earlier work on that memory, on any stream.
    ///
    /// # Errors
    ///
    /// The same as for `wait`.
    #[doc(alias = "cuSignalExternalSemaphoresAsync")]
    #[doc(alias = "cudaSignalExternalSemaphoresAsync")]
    pub fn signal(&self, stream: &Stream, value: u64, memory: impl Lend) -> Result<()> {
        self.0.signal(stream, value, memory)
    }
}

impl BinarySemaphore {
    /// As [`TimelineSemaphore::wait`], but waits for the semaphore's signal, and then resets it.
    /// That signal must have been queued already.
    ///
    /// # Errors
    ///
    /// The same as for `TimelineSemaphore::wait`.
    pub fn wait(&self, stream: &Stream, memory: impl Lend) -> Result<()> {
        self.0.wait(stream, 0, memory)
    }

    /// As [`TimelineSemaphore::signal`], with no value.
    ///
    /// # Errors
    ///
    /// The same as for [`TimelineSemaphore::wait`].
    pub fn signal(&self, stream: &Stream, memory: impl Lend) -> Result<()> {
        self.0.signal(stream, 0, memory)
    }
}

/// A semaphore of either kind. The driver ignores the values of a binary one.
#[derive(Clone)]
pub(super) struct Semaphore {
    raw: Handle<sys::CUexternalSemaphore>,
    device: Device,
    /// Keeps `raw` alive, and tracks the work that uses it.
    allocation: Allocation,
}

struct SemaphoreOwner {
    raw: Handle<sys::CUexternalSemaphore>,
    device: Device,
    veto: CheckpointVeto,
}

impl Owner for SemaphoreOwner {
    fn release(&mut self, pending: Pending) {
        let raw = self.raw;
        // SAFETY: this is the handle's only owner, and `free_after` waits for its last use.
        let destroy = move || unsafe { sys::cuDestroyExternalSemaphore(raw.get()) };
        let destroy = self.veto.until(destroy);
        // The driver waits for the whole device, where a wait may be pending that only this thread
        // can end.
        reclaim::without_blocking(|| {
            reclaim::free_after(&self.device, pending, FreedBytes::default(), destroy);
        });
    }
}

impl Semaphore {
    /// # Safety
    ///
    /// `raw` must be a new import in the context of `device`.
    pub(super) unsafe fn new(
        device: &Device,
        raw: sys::CUexternalSemaphore,
        veto: CheckpointVeto,
    ) -> Self {
        let raw = Handle::new(raw);
        let owner = SemaphoreOwner { raw, device: device.clone(), veto };
        let allocation = Allocation::new(Some(device.clone()), Pending::default(), owner);
        Self { raw, device: device.clone(), allocation }
    }

    fn wait(&self, stream: &Stream, value: u64, memory: impl Lend) -> Result<()> {
        let mut params = sys::CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS::default();
        params.params.fence.value = value;
        // SAFETY: the stream and the semaphore are live, and each array has one element.
        let wait = || unsafe {
            sys::cuWaitExternalSemaphoresAsync(&self.raw.get(), &params, 1, stream.as_raw())
        };
        self.enqueue(stream, "waiting for a semaphore", MayWait::ForSignal, memory, wait)
    }

    fn signal(&self, stream: &Stream, value: u64, memory: impl Lend) -> Result<()> {
        let mut params = sys::CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS::default();
        params.params.fence.value = value;
        // SAFETY: the stream and the semaphore are live, and each array has one element.
        let signal = || unsafe {
            sys::cuSignalExternalSemaphoresAsync(&self.raw.get(), &params, 1, stream.as_raw())
        };
        self.enqueue(stream, "signalling a semaphore", MayWait::Never, memory, signal)
    }

    /// Calls `queue` as an operation that uses the semaphore and writes `memory`.
    fn enqueue(
        &self,
        stream: &Stream,
        name: &'static str,
        may_wait: MayWait,
        mut memory: impl Lend,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        ensure(*stream.device() == self.device, || {
            format!("{self:?} cannot be used on {stream:?}, which is on another device")
        })?;
        let mut uses = Vec::new();
        memory.lend(&mut uses);
        for used in &mut uses {
            used.check_reach(&self.device)?;
            // However the memory was borrowed, the other API may both read and write it.
            used.access = Access::Write;
        }
        uses.push(Use { memory: self.allocation.borrow(), access: Access::Read });
        stream.enqueue(Op::new(name, &uses).may_wait(may_wait), || self.device.enter(queue))
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a semaphore of {:?}", self.device)
    }
}
