//! A copy in flight that owns its host buffer.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};

use bytemuck::Pod;
use cuda_sys::Result;

use crate::base::{Rejected, not_capturable, process};
use crate::memory::{Allocation, DeviceSlice};
use crate::ops::future::Completion;
use crate::ordering::{Access, Pending, probe};
use crate::reclaim;
use crate::stream::Stream;

/// A copy that holds its host buffer `B`, and gives it back when it has finished. So it can be
/// stored or sent to another thread, and asked whether the buffer is ready.
///
/// Dropping or forgetting it is safe, and the copy still runs. Dropping it drops the buffer but
/// does not block: memory whose drop would wait is freed later.
#[must_use = "dropping it drops the host's buffer"]
pub struct Transfer<B> {
    host: B,
    work: Pending,
    /// Dropped after `host`, so that it is this that frees the buffer's memory.
    _last_handle: NeverBlocks,
}

/// A handle to some memory whose drop does not wait for the device.
struct NeverBlocks(Option<Allocation>);

// It is only ever dropped, so no state can be seen through it after a panic.
impl UnwindSafe for NeverBlocks {}
impl RefUnwindSafe for NeverBlocks {}

impl Drop for NeverBlocks {
    fn drop(&mut self) {
        reclaim::without_blocking(|| self.0 = None);
    }
}

impl<T: Pod, B: Deref<Target = DeviceSlice<T>>> Transfer<B> {
    /// Queues a copy of `host` into `to`. It blocks as [`DeviceSlice::copy_from`] does, so not
    /// between pinned and device memory.
    ///
    /// # Errors
    ///
    /// Gives `host` back, with an error of [`DeviceSlice::copy_from`], or
    /// [`Capture`](crate::ErrorKind::Capture) during a capture.
    pub fn upload(stream: &Stream, host: B, to: &mut DeviceSlice<T>) -> Result<Self, Rejected<B>> {
        Self::start(stream, host, |host| to.copy_from(stream, host))
    }

    /// As [`upload`](Self::upload), for a copy of `from` into `host`.
    ///
    /// # Errors
    ///
    /// As `upload`.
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
        let queued = process::check().and_then(|()| match stream.is_captured() {
            true => Err(not_capturable("starting a transfer")),
            false => copy(&mut host),
        });
        if let Err(error) = queued {
            return Err(Rejected::new(error, host));
        }
        let used = host.used(Access::Write);
        let (work, _last_handle) = (used.conflicts(), NeverBlocks(Some(used.memory.retain())));
        Ok(Self { host, work, _last_handle })
    }
}

impl<B> Transfer<B> {
    /// Whether the copy, and all earlier work on the host's buffer, has finished. Does not block.
    ///
    /// # Errors
    ///
    /// [`ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted.
    pub fn is_done(&self) -> Result<bool> {
        process::check()?;
        probe(&self.work, 0)
    }

    /// Blocks until it [is done](Self::is_done), and returns the host's buffer.
    ///
    /// # Errors
    ///
    /// As `is_done`, with the buffer.
    pub fn wait(self) -> Result<B, Rejected<B>> {
        let outcome = self.work.wait().map(|()| reclaim::after_wait());
        self.end(outcome)
    }

    /// As [`wait`](Self::wait), but as a future, which waits as a [`Completion`] does. Dropping it
    /// drops the transfer.
    ///
    /// # Errors
    ///
    /// Those of `wait` and of a `Completion`.
    pub async fn finished(self) -> Result<B, Rejected<B>> {
        let outcome = Completion::of(&self.work).await;
        self.end(outcome)
    }

    fn end(self, outcome: Result<()>) -> Result<B, Rejected<B>> {
        match outcome {
            Ok(()) => Ok(self.host),
            Err(error) => Err(Rejected::new(error, self.host)),
        }
    }
}

impl<B: fmt::Debug> fmt::Debug for Transfer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "transfer with {:?}", self.host)
    }
}
