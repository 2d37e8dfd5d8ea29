//! The driver's streams and events, with no ordering of ours.

use std::ptr;

use cuda_sys::driver as sys;

use crate::stream::captured;
use crate::{Device, Error, ErrorKind, Pending, Result, process, reclaim};

/// A handle that may go to any thread.
#[derive(Clone, Copy, Debug)]
pub struct Handle<P>(P);

// SAFETY: the driver's handles are names, not memory that we dereference, and using one is unsafe.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<*mut T> {}

impl<T> Handle<*mut T> {
    /// Wraps `raw`.
    pub fn new(raw: *mut T) -> Self {
        Self(raw)
    }

    /// The handle itself.
    #[inline]
    pub fn get(self) -> *mut T {
        self.0
    }
}

/// A stream that it does not own. Its `Timeline` stops calling it before it is destroyed.
pub(crate) struct RawStream {
    pub(crate) device: Device,
    pub(crate) handle: Handle<sys::CUstream>,
    /// Not created by us, so it may be a default stream, whose meaning depends on the context.
    pub(crate) is_foreign: bool,
}

impl RawStream {
    pub(crate) fn new_event(&self) -> Result<RawEvent> {
        RawEvent::new(&self.device, false)
    }

    pub(crate) fn record(&self, event: &RawEvent) -> Result<()> {
        // SAFETY: both handles are live.
        self.enter(|stream| unsafe { sys::cuEventRecord(event.handle.get(), stream) })
    }

    /// A new event, recorded now.
    pub(crate) fn mark(&self) -> Result<RawEvent> {
        let event = self.new_event()?;
        self.record(&event).map(|()| event)
    }

    pub(crate) fn wait(&self, event: &RawEvent) -> Result<()> {
        // SAFETY: both handles are live.
        self.device
            .enter(|| unsafe { sys::cuStreamWaitEvent(self.handle.get(), event.handle.get(), 0) })
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        done(self.device.enter(|| unsafe { sys::cuStreamQuery(self.handle.get()) }))
    }

    /// Whether it is of the device's context, or of a partition of that.
    pub(crate) fn is_of_its_device(&self) -> Result<bool> {
        let (stream, mut context, mut green) =
            (self.handle.get(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is live, and the pointers are valid for writes.
        self.device.enter(|| unsafe {
            sys::cuStreamGetCtx(stream, &mut context)?;
            if context != self.device.as_raw() {
                // A driver that is too old for this call has no partition's streams either.
                let _ = sys::cuStreamGetCtx_v2(stream, &mut context, &mut green);
            }
            Ok(context == self.device.as_raw())
        })
    }

    /// Fails if anyone is capturing it, or it is the legacy stream and would join a capture.
    pub(crate) fn refuse_capturing(&self, doing: &str) -> Result<()> {
        let mut status = sys::CUstreamCaptureStatus(0);
        // SAFETY: the stream is live, and the pointer is valid for a write.
        let ask = || unsafe { sys::cuStreamIsCapturing(self.handle.get(), &mut status) };
        self.device.enter(ask)?;
        let is_free = status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        if is_free { Ok(()) } else { Err(captured(doing)) }
    }

    /// Runs a launch or an event record. Do not use it for copies.
    ///
    /// Drivers take the context of such calls from the stream, so a thread that has no context
    /// saves making one current. NVIDIA does not promise that, so `call` is repeated with the
    /// context if the driver asks for one.
    #[inline]
    pub(crate) fn enter(&self, mut call: impl FnMut(sys::CUstream) -> Result<()>) -> Result<()> {
        let stream = self.handle.get();
        // A default stream's meaning depends on the context, and a refused call can end a capture.
        if !self.is_foreign && !process::is_capturing() && self.device.is_current_or_none_is()? {
            match call(stream) {
                Err(error) if lacks_context(&error) => {}
                outcome => return outcome.map_err(|error| self.device.diagnose(error)),
            }
        }
        self.device.with_context(|| call(stream))
    }
}

const NO_TIMING: u32 = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING.0;

pub(crate) struct RawEvent {
    pub(crate) device: Device,
    pub(crate) handle: Handle<sys::CUevent>,
}

impl RawEvent {
    pub(crate) fn new(device: &Device, timing: bool) -> Result<Self> {
        Self::with_flags(device, if timing { 0 } else { NO_TIMING })
    }

    pub(crate) fn shareable(device: &Device) -> Result<Self> {
        Self::with_flags(device, NO_TIMING | sys::CUevent_flags::CU_EVENT_INTERPROCESS.0)
    }

    fn with_flags(device: &Device, flags: u32) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is valid for a write.
        device.enter(|| unsafe { sys::cuEventCreate(&mut raw, flags) })?;
        Ok(Self { device: device.clone(), handle: Handle::new(raw) })
    }

    pub(crate) fn is_done(&self) -> Result<bool> {
        // SAFETY: the event is live.
        done(self.device.enter(|| unsafe { sys::cuEventQuery(self.handle.get()) }))
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.device.enter(|| unsafe { sys::cuEventSynchronize(self.handle.get()) })
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        let (device, handle) = (self.device.clone(), self.handle);
        reclaim::clean_up(move || {
            // SAFETY: the event is ours, and the driver keeps it for work that is still queued.
            device.free(|| unsafe { sys::cuEventDestroy_v2(handle.get()) });
        });
    }
}

/// Runs a `step` that frees or restores something, and again if it fails on a live context. Nobody
/// could do anything about its error, and leaving it undone would leak or spoil later calls.
pub fn insist(mut step: impl FnMut() -> Result<()>) -> Result<()> {
    step().or_else(|error| if error.kind() == ErrorKind::ContextDead { Err(error) } else { step() })
}

/// Blocks until `pending` has finished, so that what it uses can be freed. After an error there is
/// no telling whether it has, and that must leak.
pub(crate) fn wait_to_free(pending: &Pending) -> Result<()> {
    insist(|| pending.wait())
}

/// Whether the driver knew what it was asked about. It says no by calling that an invalid value.
pub(crate) fn known(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(e) if e.code() == Some(sys::CUresult::CUDA_ERROR_INVALID_VALUE.0) => Ok(false),
        answer => answer.map(|()| true),
    }
}

/// Whether the driver refused a call because the thread has no current context.
pub(crate) fn lacks_context(error: &Error) -> bool {
    error.code() == Some(sys::CUresult::CUDA_ERROR_INVALID_CONTEXT.0)
}

/// The answer to a query.
fn done(answer: Result<()>) -> Result<bool> {
    match answer {
        Err(error) if error.kind() == ErrorKind::NotReady => Ok(false),
        answer => answer.map(|()| true),
    }
}
