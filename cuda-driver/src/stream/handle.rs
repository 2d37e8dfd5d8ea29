//! The [`Stream`] type: what it holds, and how it is destroyed.
//!
//! A `Stream` is a shared handle. The driver's stream and all that is known about the order of its
//! work are in a [`Timeline`], which can outlive the handle because memory refers to it. The handle
//! adds what only the stream's users need, such as its capture index and its small-upload buffer.
//! The other files of this folder add methods to it.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, mem};

use cuda_sys::Result;
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};

use super::foreign_users::ForeignUsers;
use super::upload_buffer::SmallUploadBuffer;
use crate::base::{process, retry_once};
use crate::device::{Device, Partition, RawStream};
use crate::ordering::Timeline;
use crate::reclaim::live_streams;

/// A queue of work on one device. Its work runs in order, and may run at the same time as the work
/// of other streams.
///
/// Clones refer to the same stream. Dropping the last clone does not block, and the work that has
/// been queued still runs.
#[derive(Clone)]
#[doc(alias = "cuStreamDestroy")]
#[doc(alias = "cudaStreamDestroy")]
pub struct Stream(Arc<Inner>);

struct Inner {
    timeline: Arc<Timeline>,
    partition: Option<Partition>,
    /// The stream's index in [`live_streams`].
    slot: usize,
    /// One more than the stream's index among the members of its capture, or 0 outside a capture.
    /// The capturing thread changes it under the stream's lock. Another thread that reads a stale 0
    /// finds the stream suspended once it has that lock.
    capture_index: AtomicUsize,
    foreign_users: ForeignUsers,
    small_uploads: Mutex<SmallUploadBuffer, { rank::SMALL_UPLOADS }>,
    /// Keeps a borrowed stream alive. If this is `None`, we own the stream and must destroy it.
    owner: Option<Box<dyn Any + Send + Sync>>,
}

impl Stream {
    /// Wraps `raw`. Dropping the result destroys the driver's stream unless it has an `owner`.
    pub(super) fn new(
        raw: RawStream,
        partition: Option<Partition>,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let timeline = Timeline::new(raw);
        Self(Arc::new(Inner {
            slot: live_streams::take(&timeline),
            timeline,
            partition,
            capture_index: AtomicUsize::new(0),
            foreign_users: ForeignUsers::default(),
            small_uploads: Mutex::default(),
            owner,
        }))
    }

    /// Returns the driver's handle.
    ///
    /// Work that is queued through the handle runs in stream order, but the library does not know
    /// which memory it uses. Use [`with_raw`](Self::with_raw) to declare that. Before you queue
    /// something that waits for another stream, call [`hand_off`](Self::hand_off). Before
    /// you capture through the handle, call [`Device::announce_capture`].
    #[inline]
    pub fn as_raw(&self) -> sys::CUstream {
        self.timeline().stream.handle()
    }

    /// Gives up ownership of the driver's handle, which the caller then has to destroy.
    ///
    /// # Errors
    ///
    /// Returns the stream unchanged if it has clones, is borrowed, or fails to record an event.
    pub fn into_raw(mut self) -> Result<sys::CUstream, Self> {
        let raw = self.as_raw();
        let is_sole_owner = self.0.owner.is_none() && Arc::get_mut(&mut self.0).is_some();
        if !is_sole_owner || self.hand_off().is_err() {
            return Err(self);
        }
        // From here on the stream counts as borrowed, so dropping `self` does not destroy it.
        Arc::get_mut(&mut self.0).expect("the stream has no clones").owner = Some(Box::new(()));
        Ok(raw)
    }

    /// Returns the device that the stream belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.timeline().stream.device
    }

    /// Returns the partition that the stream was created on, or `None` if it was not created on
    /// one.
    #[inline]
    pub fn partition(&self) -> Option<&Partition> {
        self.0.partition.as_ref()
    }

    /// Returns the stream's priority. Streams with lower numbers run first.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuStreamGetPriority")]
    #[doc(alias = "cudaStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let mut priority = 0;
        // SAFETY: the stream is live, and the pointer is valid for a write.
        let get = || unsafe { sys::cuStreamGetPriority(self.as_raw(), &mut priority) };
        self.device().enter(get)?;
        Ok(priority)
    }

    /// Marks the end of the work queued so far. Another stream that needs the memory of that work
    /// then waits only up to this point, and not for anything that is queued here later.
    ///
    /// Ordering is correct without this call. It helps the first time that some memory passes to
    /// another stream, if this stream will have moved on to long, unrelated work by then. Does not
    /// block, and does nothing during a capture.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    pub fn hand_off(&self) -> Result<()> {
        process::check()?;
        self.timeline().lock().fence_earlier_uses()
    }

    /// Returns whether the stream is being captured, so that its work goes into a graph instead of
    /// running. This makes no driver call, so it does not see a capture that another library began.
    #[inline]
    #[doc(alias = "cuStreamIsCapturing", alias = "cuStreamGetCaptureInfo")]
    #[doc(alias = "cudaStreamIsCapturing", alias = "cudaStreamGetCaptureInfo")]
    pub fn is_captured(&self) -> bool {
        self.capture_index().is_some()
    }

    /// The stream's index among the members of the capture that it is part of.
    #[inline]
    pub(crate) fn capture_index(&self) -> Option<usize> {
        self.0.capture_index.load(Relaxed).checked_sub(1)
    }

    /// The caller must hold the stream's lock.
    pub(super) fn set_capture_index(&self, index: Option<usize>) {
        self.0.capture_index.store(index.map_or(0, |index| index + 1), Relaxed);
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    /// A small number that no other live stream has, for indexing tables by stream.
    #[inline]
    pub(crate) fn slot(&self) -> usize {
        self.0.slot
    }

    pub(crate) fn foreign_users(&self) -> &ForeignUsers {
        &self.0.foreign_users
    }

    pub(crate) fn small_uploads(&self) -> &Mutex<SmallUploadBuffer, { rank::SMALL_UPLOADS }> {
        &self.0.small_uploads
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let timeline = self.timeline.clone();
        let slot = self.slot;
        let owner = self.owner.take();
        let uploads = mem::take(self.small_uploads.get_mut());
        process::clean_up(move || {
            let stream = &timeline.stream;
            let mut lock = timeline.lock();
            // If a use is left with no fence, we leak the stream so that the fence can be recorded
            // later. It stays in the list of live streams, where an announced capture looks for it.
            if lock.is_usable_from_outside() && retry_once(|| lock.fence_earlier_uses()).is_err() {
                mem::forget((uploads, owner));
                return;
            }
            lock.set_suspended(true);
            drop(lock);
            live_streams::give_back(slot);
            uploads.free_on_completion();
            if owner.is_none() {
                // SAFETY: we own the stream, and a suspended timeline makes no call with it.
                stream.device.free(|| unsafe { sys::cuStreamDestroy_v2(stream.handle()) });
            }
        });
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {} of {:?}", self.timeline().id, self.device())
    }
}
