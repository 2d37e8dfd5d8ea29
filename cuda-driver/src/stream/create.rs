//! The ways to get a [`Stream`]: creating one on a device or a partition, or wrapping a raw handle.

use std::any::Any;
use std::ptr;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::handle::Stream;
use crate::base::{Handle, ensure, process};
use crate::device::{Device, Partition, RawStream};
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
    /// [borrowed](Stream::borrow_raw), and cannot be captured.
    ///
    /// # Errors
    ///
    /// Only [`Forbidden`](crate::ErrorKind::Forbidden),
    /// [where the driver may not be called](crate#errors).
    #[doc(alias = "CU_STREAM_LEGACY", alias = "default_stream")]
    pub fn legacy_stream(&self) -> Result<Stream> {
        process::check()?;
        Ok(Stream::new(foreign_stream(self, sys::CU_STREAM_LEGACY), None, Some(Box::new(()))))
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
    /// Nobody else may destroy or capture it.
    pub unsafe fn from_raw(device: &Device, raw: sys::CUstream) -> Self {
        Self::new(foreign_stream(device, raw), None, None)
    }

    /// Wraps another library's stream, or a default stream, without taking ownership of it. `owner`
    /// is kept until the result and all its clones have been dropped.
    ///
    /// An event is recorded after each operation on such a stream, so that later uses of the
    /// memory can be ordered even if the stream has been destroyed by then.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the stream belongs to a context
    /// other than the device's, and [`Capture`](crate::ErrorKind::Capture) if it is being captured.
    ///
    /// # Safety
    ///
    /// `raw` must stay a valid stream for as long as `owner` lives, and nobody else may be
    /// capturing it when work is queued through the result. A per-thread default stream must be
    /// used from one thread only.
    #[doc(alias = "cuStreamGetCtx", alias = "ExternalStream")]
    pub unsafe fn borrow_raw(
        device: &Device,
        raw: sys::CUstream,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let stream = foreign_stream(device, raw);
        ensure(stream.belongs_to_device()?, || {
            format!("the stream {raw:?} is not of the context of {device:?}")
        })?;
        stream.check_not_captured("borrowing a stream")?;
        Ok(Self::new(stream, None, Some(Box::new(owner))))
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
    let raw = RawStream { device: device.clone(), handle: Handle::new(handle), is_foreign: false };
    Ok(Stream::new(raw, partition.cloned(), None))
}

/// Wraps the handle of a stream that this library did not create.
fn foreign_stream(device: &Device, handle: sys::CUstream) -> RawStream {
    RawStream { device: device.clone(), handle: Handle::new(handle), is_foreign: true }
}
