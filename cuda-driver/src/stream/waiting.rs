//! Waiting for the work of a stream or a device, from the host or from another stream.

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::handle::Stream;
use super::op::Op;
use crate::base::{not_capturable, process};
use crate::device::Device;
use crate::ordering::{Fence, Pending};
use crate::reclaim::{self, live_streams};

impl Device {
    /// Blocks until all work on the device has finished.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`] if a kernel faulted. [`ErrorKind::Capture`] while any of the
    /// device's streams is being captured, since this would spoil the capture.
    #[doc(alias = "cuCtxSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.enter_uncaptured("a device cannot be synchronised", || {
            // Later users of the memory need not wait for these streams, whatever those do next.
            let mut streams = live_streams::timelines();
            streams.retain(|timeline| timeline.stream.device == *self);
            let epochs = Vec::from_iter(streams.iter().map(|it| it.end_unfenced_epoch()));
            // SAFETY: the call has no arguments.
            unsafe { sys::cuCtxSynchronize() }?;
            for (timeline, epoch) in streams.iter().zip(epochs) {
                epoch.inspect(|&epoch| timeline.set_reached(epoch));
            }
            Ok(())
        })?;
        reclaim::after_synchronize();
        Ok(())
    }
}

impl Stream {
    /// Blocks until the work queued so far has finished. Other threads can queue more meanwhile.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`] if a kernel faulted, [`ErrorKind::Capture`] during its capture.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let fence = self.record_fence("synchronising")?;
        self.timeline().wait_for(&fence)?;
        reclaim::after_synchronize();
        Ok(())
    }

    /// Whether all of its work has finished. Does not wait for it.
    ///
    /// # Errors
    ///
    /// As [`synchronize`](Self::synchronize).
    #[doc(alias = "cuStreamQuery")]
    pub fn is_idle(&self) -> Result<bool> {
        self.enqueue_with_lock(Op::new("querying a stream", &[]), |lock| {
            let is_idle = self.timeline().stream.is_idle()?;
            if is_idle {
                lock.set_idle();
            }
            Ok(is_idle)
        })
    }

    /// Adds the work queued so far to `pending`, raw calls included.
    ///
    /// This is for memory taken straight from a resource: call it for each stream that used a
    /// block, before giving the block back. Does not wait for the work, and seldom calls the
    /// driver.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`] during the stream's capture, since a graph can run at any time.
    #[inline]
    pub fn add_work_to(&self, pending: &mut Pending) -> Result<()> {
        process::check()?;
        if pending.add(self.timeline())? {
            Ok(())
        } else {
            Err(not_capturable("noting queued work"))
        }
    }

    /// Makes later work on this stream wait for `pending`, such as that of a block straight from a
    /// resource. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`] during the stream's capture.
    pub fn wait_for(&self, pending: &Pending) -> Result<()> {
        process::check()?;
        let waited = self.timeline().queue_after(&mut pending.clone(), || Ok(()))?;
        waited.ok_or_else(|| not_capturable("waiting for queued work"))
    }

    /// Records a fence after the work queued so far, for the operation with this `name`.
    pub(crate) fn record_fence(&self, name: &'static str) -> Result<Fence> {
        self.enqueue_with_lock(Op::new(name, &[]), |lock| lock.record_fence())
    }
}
