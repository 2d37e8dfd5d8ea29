//! The `Stream` type: its parts, how it is made and how it is destroyed.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fmt, mem, ptr};

use cuda_sys::Result;
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};

use super::foreign_users::ForeignUsers;
use super::upload_buffer::SmallUploadBuffer;
use crate::base::{Handle, ensure, process, retry_once};
use crate::device::{Device, Partition, RawStream};
use crate::ordering::Timeline;
use crate::reclaim::live_streams;

const NON_BLOCKING: u32 = sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0;

/// A queue of work on one device. Its work runs in order, and beside that of other streams.
///
/// Clones are the same stream. Dropping the last one does not block, and queued work still runs.
#[derive(Clone)]
#[doc(alias = "cuStreamDestroy")]
pub struct Stream(Arc<Inner>);

struct Inner {
    timeline: Arc<Timeline>,
    partition: Option<Partition>,
    slot: usize,
    /// One more than the stream's index among the members of its capture, or 0 outside a capture. The
    /// capturing thread changes it under the stream's lock. Another thread that reads a stale 0 finds
    /// the stream suspended once it has that lock.
    capture_index: AtomicUsize,
    foreign_users: ForeignUsers,
    small_uploads: Mutex<SmallUploadBuffer, { rank::SMALL_UPLOADS }>,
    /// What keeps a borrowed handle alive. With none, the handle is ours to destroy.
    lender: Option<Box<dyn Any + Send + Sync>>,
}

impl Device {
    /// A new stream of default priority. It does not synchronise with the legacy default stream.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuStreamCreate")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// A new stream whose kernels start before those of streams with higher numbers.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] outside [`stream_priorities`](Self::stream_priorities).
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        // SAFETY: the pointer is valid for a write.
        Stream::create(self, None, priority, |raw| unsafe {
            sys::cuStreamCreateWithPriority(raw, NON_BLOCKING, priority)
        })
    }

    /// The legacy default stream, on which PyTorch and CuPy work unless they are told otherwise.
    /// It synchronises with every stream that was not made non-blocking, as ours are. Makes no
    /// driver call.
    ///
    /// It counts as [borrowed](Stream::borrow_raw), and cannot be captured.
    ///
    /// # Errors
    ///
    /// Only [`ErrorKind::Forbidden`], [where the driver may not be called](crate#errors).
    #[doc(alias = "CU_STREAM_LEGACY", alias = "default_stream")]
    pub fn legacy_stream(&self) -> Result<Stream> {
        process::check()?;
        Ok(Stream::new(self, None, sys::CU_STREAM_LEGACY, true, Some(Box::new(()))))
    }
}

impl Partition {
    /// A new stream of default priority.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Unsupported`] before the driver of CUDA 12.5.
    #[doc(alias = "cuGreenCtxStreamCreate")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// As [`Device::new_stream_with_priority`].
    ///
    /// # Errors
    ///
    /// As that, and as [`new_stream`](Self::new_stream).
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        // SAFETY: the partition is live, and the pointer is valid for a write.
        Stream::create(self.device(), Some(self), priority, |raw| unsafe {
            sys::cuGreenCtxStreamCreate(raw, self.as_raw(), NON_BLOCKING, priority)
        })
    }
}

impl Stream {
    /// Checks `priority`, and has `create` write the handle of a new stream.
    fn create(
        device: &Device,
        partition: Option<&Partition>,
        priority: i32,
        create: impl FnOnce(&mut sys::CUstream) -> Result<()>,
    ) -> Result<Self> {
        let (range, mut raw) = (device.stream_priorities()?, ptr::null_mut());
        ensure(range.contains(&priority), || {
            format!("{device:?} has stream priorities {range:?}, not {priority}")
        })?;
        device.enter(|| create(&mut raw))?;
        Ok(Self::new(device, partition.cloned(), raw, false, None))
    }

    fn new(
        device: &Device,
        partition: Option<Partition>,
        raw: sys::CUstream,
        is_foreign: bool,
        lender: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let raw = RawStream { device: device.clone(), handle: Handle::new(raw), is_foreign };
        let timeline = Timeline::new(raw);
        Self(Arc::new(Inner {
            slot: live_streams::take(&timeline),
            timeline,
            partition,
            capture_index: AtomicUsize::new(0),
            foreign_users: ForeignUsers::default(),
            small_uploads: Mutex::default(),
            lender,
        }))
    }

    /// Takes over a stream, and destroys it when dropped.
    ///
    /// # Safety
    ///
    /// `raw` must be a created stream of the device's context, which nobody else destroys or
    /// captures.
    pub unsafe fn from_raw(device: &Device, raw: sys::CUstream) -> Self {
        Self::new(device, None, raw, true, None)
    }

    /// Uses another library's stream, or a default stream, and keeps `owner` until dropped.
    ///
    /// An event is recorded after each operation, so memory stays ordered when the stream is gone.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it is of another context than the device's, and
    /// [`ErrorKind::Capture`] if it is being captured.
    ///
    /// # Safety
    ///
    /// `raw` must be a stream for as long as `owner` lives, and nobody else may be capturing it
    /// when work is queued through the result. A per-thread default stream must be used from one
    /// thread only.
    #[doc(alias = "cuStreamGetCtx", alias = "ExternalStream")]
    pub unsafe fn borrow_raw(
        device: &Device,
        raw: sys::CUstream,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let foreign =
            RawStream { device: device.clone(), handle: Handle::new(raw), is_foreign: true };
        ensure(foreign.is_of_its_device()?, || {
            format!("the stream {raw:?} is not of the context of {device:?}")
        })?;
        foreign.refuse_capturing("borrowing a stream")?;
        Ok(Self::new(device, None, raw, true, Some(Box::new(owner))))
    }

    /// The driver's handle. Work queued through it is in stream order, but no memory knows of it,
    /// as it does with [`with_raw`](Self::with_raw). Before queueing something that waits on
    /// another stream, call [`hand_off`](Self::hand_off).
    #[inline]
    pub fn as_raw(&self) -> sys::CUstream {
        self.timeline().stream.handle.get()
    }

    /// Gives up the handle, for the caller to destroy.
    ///
    /// # Errors
    ///
    /// Gives the stream back if it has clones, is borrowed, or cannot record an event.
    pub fn into_raw(mut self) -> Result<sys::CUstream, Self> {
        let raw = self.as_raw();
        let is_ours = self.0.lender.is_none() && Arc::get_mut(&mut self.0).is_some();
        if !is_ours || self.hand_off().is_err() {
            return Err(self);
        }
        Arc::get_mut(&mut self.0).expect("has no clones").lender = Some(Box::new(()));
        Ok(raw)
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.timeline().stream.device
    }

    /// The SMs that its kernels run on, unless that is all of the device's.
    #[inline]
    pub fn partition(&self) -> Option<&Partition> {
        self.0.partition.as_ref()
    }

    /// Its priority. Lower numbers run first.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let mut priority = 0;
        // SAFETY: the stream is live, and the pointer is valid for a write.
        let get = || unsafe { sys::cuStreamGetPriority(self.as_raw(), &mut priority) };
        self.device().enter(get)?;
        Ok(priority)
    }

    /// Marks this point, so that streams that need the memory used so far wait for nothing queued
    /// later.
    ///
    /// Ordering is right without it. It helps the first time that memory goes to another stream,
    /// if this one will have moved on to long, unrelated work by then. Does not block, and does
    /// nothing during a capture.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    pub fn hand_off(&self) -> Result<()> {
        process::check()?;
        self.timeline().lock().fence_earlier_uses()
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    #[inline]
    pub(crate) fn slot(&self) -> usize {
        self.0.slot
    }

    /// The stream's index among the members of the capture that it is part of.
    #[inline]
    pub(crate) fn capture_index(&self) -> Option<usize> {
        self.0.capture_index.load(Relaxed).checked_sub(1)
    }

    pub(super) fn set_capture_index(&self, index: Option<usize>) {
        self.0.capture_index.store(index.map_or(0, |index| index + 1), Relaxed);
    }

    /// Whether its work goes into a graph instead of running. Makes no driver call, and so does not
    /// know of another library's capture.
    #[inline]
    #[doc(alias = "cuStreamIsCapturing", alias = "cuStreamGetCaptureInfo")]
    pub fn is_captured(&self) -> bool {
        self.capture_index().is_some()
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
        let lender = self.lender.take();
        let uploads = self.small_uploads.get_mut();
        let uploads = mem::take(uploads);
        process::clean_up(move || {
            live_streams::give_back(slot);
            let stream = &timeline.stream;
            let mut lock = timeline.lock();
            // If a use is left with no fence, the handle must stay so that one can be recorded later.
            if !stream.is_foreign && retry_once(|| lock.fence_earlier_uses()).is_err() {
                return mem::forget(uploads);
            }
            lock.set_suspended(true);
            drop(lock);
            uploads.free_on_completion();
            if lender.is_none() {
                // SAFETY: the stream is ours, and a suspended timeline makes no call with it.
                stream.device.free(|| unsafe { sys::cuStreamDestroy_v2(stream.handle.get()) });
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
