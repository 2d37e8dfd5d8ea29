//! The ways to get a [`Stream`]: creating one on a device or a partition, or wrapping a raw handle.

use std::any::Any;
use std::ptr;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::handle::Stream;
use crate::base::{ensure, process};
use crate::device::{Captures, Device, Partition, RawStream};
use crate::reclaim::with_room;

const NON_BLOCKING: u32 = sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0;

impl Device {
    /// Creates a stream of default priority. It does not synchronise with the legacy default
    /// stream.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuStreamCreate")]
    #[doc(alias = "cudaStreamCreate", alias = "cudaStreamCreateWithFlags")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// Creates a stream with the given priority. Its kernels start before those of streams whose
    /// priority is a higher number.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `priority` is outside
    /// [`stream_priorities`](Self::stream_priorities).
    #[doc(alias = "cuStreamCreateWithPriority")]
    #[doc(alias = "cudaStreamCreateWithPriority")]
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        with_room(self, || self.new_stream_without_making_room(priority))
    }

    /// Creates a stream. Unlike the public methods, this may be called under any lock that comes
    /// before the list of live streams.
    pub(super) fn new_stream_without_making_room(&self, priority: i32) -> Result<Stream> {
        // SAFETY: the pointer is valid for a write.
        create_stream(self, None, priority, |handle| unsafe {
            sys::cuStreamCreateWithPriority(handle, NON_BLOCKING, priority)
        })
    }

    /// Returns the legacy default stream, which PyTorch and CuPy use unless they are told
    /// otherwise. Makes no driver call.
    ///
    /// That stream synchronises with every blocking stream. The streams that this library creates
    /// are non-blocking, so it does not synchronise with them. It counts as
    /// [borrowed](Stream::borrow_raw), and cannot be captured. [`Stream::borrow_kept`] gives a
    /// faster handle to the same stream.
    ///
    /// # Errors
    ///
    /// Only [`Forbidden`](crate::ErrorKind::Forbidden),
    /// [where the driver may not be called](crate#errors).
    #[doc(alias = "CU_STREAM_LEGACY", alias = "default_stream")]
    pub fn legacy_stream(&self) -> Result<Stream> {
        process::check()?;
        let raw = RawStream::new(self, sys::CU_STREAM_LEGACY, Captures::Unannounced);
        Ok(Stream::new(raw, None, Some(Box::new(()))))
    }
}

impl Partition {
    /// Creates a stream of default priority whose kernels run on this partition's SMs.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if the driver is older than CUDA 12.5.
    #[doc(alias = "cuGreenCtxStreamCreate")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// Creates a stream with the given priority whose kernels run on this partition's SMs.
    ///
    /// # Errors
    ///
    /// Those of [`Device::new_stream_with_priority`] and of [`new_stream`](Self::new_stream).
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        // SAFETY: the partition is live, and the pointer is valid for a write.
        let create = |handle: &mut _| unsafe {
            sys::cuGreenCtxStreamCreate(handle, self.as_raw(), NON_BLOCKING, priority)
        };
        with_room(self.device(), || create_stream(self.device(), Some(self), priority, create))
    }
}

impl Stream {
    /// Takes ownership of a raw stream, which is destroyed when the result is dropped.
    ///
    /// # Safety
    ///
    /// `raw` must be a stream that was created in the device's context, so not a default stream.
    /// Nobody else may destroy it, or capture it without [`Device::announce_capture`].
    pub unsafe fn from_raw(device: &Device, raw: sys::CUstream) -> Self {
        Self::new(RawStream::new(device, raw, Captures::Announced), None, None)
    }

    /// Wraps another library's stream, or a default stream, without taking ownership of it. `owner`
    /// is kept until the result and all its clones have been dropped.
    ///
    /// An event is recorded after each operation on such a stream, so that later uses of the
    /// memory can be ordered even if the owner is capturing the stream by then.
    /// [`borrow_kept`](Self::borrow_kept) saves that cost. While the owner is capturing the stream,
    /// queueing work through the result fails with [`Capture`](crate::ErrorKind::Capture).
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the stream belongs to a context
    /// other than the device's, and [`Capture`](crate::ErrorKind::Capture) if it is being captured.
    ///
    /// # Safety
    ///
    /// `raw` must be a valid stream in every call that is given the result, and while a tensor is
    /// exported to it. An `owner` that keeps the stream alive ensures both. No other thread may
    /// begin to capture the stream while work is being queued through the result. A per-thread
    /// default stream must be used from one thread only.
    #[doc(alias = "cuStreamGetCtx", alias = "ExternalStream")]
    pub unsafe fn borrow_raw(
        device: &Device,
        raw: sys::CUstream,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        Self::wrap(RawStream::new(device, raw, Captures::Unannounced), Box::new(owner))
    }

    /// As [`borrow_raw`](Self::borrow_raw), for a stream whose owner says when it captures. The
    /// result is as fast as a stream of this library's own, because it records an event only when
    /// another stream or the host has to wait. Keep the result and use it again, because each call
    /// makes a new `Stream`.
    ///
    /// Such a late event also follows what the owner has queued in between. So call
    /// [`hand_off`](Self::hand_off) before the owner queues something that waits for a flag or for
    /// another process, as a collective does.
    ///
    /// `CU_STREAM_PER_THREAD` means the default stream of the calling thread. On any other thread,
    /// the legacy default stream stands in for it. That keeps the order of its work, but also makes
    /// all blocking streams wait for each other.
    ///
    /// # Errors
    ///
    /// Those of `borrow_raw`.
    ///
    /// # Safety
    ///
    /// `raw` must stay a valid stream for as long as `owner` lives. While the result lives, another
    /// library may capture the stream only under [`Device::announce_capture`]. For a default
    /// stream, that applies to every capture of a blocking stream, whoever begins it. If another
    /// `Stream` has the same handle, it applies to this library's captures of either one too. No
    /// other thread may begin to capture the stream while work is being queued through the result.
    pub unsafe fn borrow_kept(
        device: &Device,
        raw: sys::CUstream,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        Self::wrap(RawStream::new(device, raw, Captures::Announced), Box::new(owner))
    }

    /// Checks another library's stream, and wraps it.
    fn wrap(raw: RawStream, owner: Box<dyn Any + Send + Sync>) -> Result<Self> {
        ensure(raw.belongs_to_device()?, || {
            format!("the stream {:?} is not of the context of {:?}", raw.handle(), raw.device)
        })?;
        raw.check_not_captured("borrowing a stream")?;
        Ok(Self::new(raw, None, Some(owner)))
    }
}

/// Checks `priority`, and calls `create`, which writes the handle of a new stream.
fn create_stream(
    device: &Device,
    partition: Option<&Partition>,
    priority: i32,
    create: impl FnOnce(&mut sys::CUstream) -> Result<()>,
) -> Result<Stream> {
    let range = device.stream_priorities()?;
    ensure(range.contains(&priority), || {
        format!("{device:?} has stream priorities {range:?}, not {priority}")
    })?;
    let mut handle = ptr::null_mut();
    device.enter(|| create(&mut handle))?;
    Ok(Stream::new(RawStream::new(device, handle, Captures::Announced), partition.cloned(), None))
}
