//! The [`Transfer`] type: a queued copy that owns its host buffer until it has finished.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};

use bytemuck::Pod;
use cuda_sys::Result;

use crate::base::{Rejected, not_capturable, process, rejected};
use crate::memory::{Allocation, DeviceSlice};
use crate::ops::future::Completion;
use crate::ordering::{Access, Pending, probe};
use crate::reclaim;
use crate::stream::Stream;

/// A queued copy that holds its host buffer `B`, and gives the buffer back once it has finished. A
/// transfer can be stored, sent to another thread, and asked whether the buffer is ready.
///
/// Dropping or forgetting a transfer is safe, and the copy still runs. Dropping it also drops the
/// buffer, but does not block: if freeing the buffer's memory would have to wait, it is freed
/// later.
#[must_use = "dropping it drops the host's buffer"]
pub struct Transfer<B> {
    host: B,
    /// The copy, and all earlier work on the buffer.
    work: Pending,
    /// A second handle to the buffer's memory. It is dropped after `host`, so that dropping `host`
    /// never frees the memory, which could block.
    _last_handle: NonBlockingHandle,
}

/// A handle to some memory that can be dropped without waiting for the device.
struct NonBlockingHandle(Option<Allocation>);

// The handle is only ever dropped, so no state can be seen through it after a panic.
impl UnwindSafe for NonBlockingHandle {}
impl RefUnwindSafe for NonBlockingHandle {}

impl Drop for NonBlockingHandle {
    fn drop(&mut self) {
        reclaim::without_blocking(|| self.0 = None);
    }
}

impl<T: Pod, B: Deref<Target = DeviceSlice<T>>> Transfer<B> {
    /// Queues a copy of `host` into `to`. This blocks in the same cases as
    /// [`DeviceSlice::copy_from`], so it does not block for a copy from pinned to device memory.
    ///
    /// # Errors
    ///
    /// Those of [`DeviceSlice::copy_from`], and [`Capture`](crate::ErrorKind::Capture) during a
    /// capture. The error gives `host` back.
    pub fn upload(stream: &Stream, host: B, to: &mut DeviceSlice<T>) -> Result<Self, Rejected<B>> {
        Self::start(stream, host, |host| to.copy_from(stream, host))
    }

    /// Queues a copy of `from` into `host`. This blocks in the same cases as
    /// [`upload`](Self::upload).
    ///
    /// # Errors
    ///
    /// Those of [`upload`](Self::upload).
    pub fn download(stream: &Stream, from: &DeviceSlice<T>, host: B) -> Result<Self, Rejected<B>>
    where
        B: DerefMut,
    {
        Self::start(stream, host, |host| host.copy_from(stream, from))
    }

    fn start(
        stream: &Stream,
        mut host: B,
        copy: impl FnOnce(&mut B) -> Result<()>,
    ) -> Result<Self, Rejected<B>> {
        let queued = process::check().and_then(|()| {
            if stream.is_captured() {
                return Err(not_capturable("starting a transfer"));
            }
            copy(&mut host)
        });
        if let Err(error) = queued {
            return Err(rejected(error, host));
        }
        let used = host.used_exactly(Access::Write);
        let work = used.conflicts();
        let _last_handle = NonBlockingHandle(Some(used.memory.retain()));
        Ok(Self { host, work, _last_handle })
    }
}

impl<B> Transfer<B> {
    /// Returns whether the copy and all earlier work on the host buffer have finished. Does not
    /// block.
    ///
    /// # Errors
    ///
    /// [`ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted.
    pub fn is_done(&self) -> Result<bool> {
        process::check()?;
        probe(&self.work, 0)
    }

    /// Blocks until the transfer [is done](Self::is_done), and returns the host buffer.
    ///
    /// # Errors
    ///
    /// Those of [`is_done`](Self::is_done). The error gives the buffer back.
    pub fn wait(self) -> Result<B, Rejected<B>> {
        let outcome = self.work.wait().map(|()| reclaim::after_wait());
        self.into_buffer(outcome)
    }

    /// The asynchronous form of [`wait`](Self::wait). The future waits in the same way as a
    /// [`Completion`]. Dropping the future drops the transfer.
    ///
    /// # Errors
    ///
    /// Those of [`wait`](Self::wait) and of a [`Completion`].
    pub async fn finished(self) -> Result<B, Rejected<B>> {
        let outcome = Completion::of(&self.work).await;
        self.into_buffer(outcome)
    }

    fn into_buffer(self, outcome: Result<()>) -> Result<B, Rejected<B>> {
        match outcome {
            Ok(()) => Ok(self.host),
            Err(error) => Err(rejected(error, self.host)),
        }
    }
}

impl<B: fmt::Debug> fmt::Debug for Transfer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transfer with {:?}", self.host)
    }
}
