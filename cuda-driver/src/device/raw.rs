//! The driver's streams and events, with no ordering of ours.

use std::ptr;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::context::Device;
use crate::base::{Handle, is_ready, lacks_context, not_capturable, process};

/// A stream that it does not own. Its `Timeline` stops calling it before it is destroyed.
pub struct RawStream {
    pub(crate) device: Device,
    pub(crate) handle: Handle<sys::CUstream>,
    /// Not created by us, so it may be a default stream, whose meaning depends on the context.
    pub is_foreign: bool,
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
    pub fn record_new_event(&self) -> Result<RawEvent> {
        let event = self.new_event()?;
        self.record(&event).map(|()| event)
    }

    /// Makes later work on the stream wait for `event`.
    pub fn wait(&self, event: &RawEvent) -> Result<()> {
        // SAFETY: both handles are live.
        self.device
            .enter(|| unsafe { sys::cuStreamWaitEvent(self.handle.get(), event.handle.get(), 0) })
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        is_ready(self.device.enter(|| unsafe { sys::cuStreamQuery(self.handle.get()) }))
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
        if is_free { Ok(()) } else { Err(not_capturable(doing)) }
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

/// An event that is destroyed when this is dropped.
pub struct RawEvent {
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
        is_ready(self.device.enter(|| unsafe { sys::cuEventQuery(self.handle.get()) }))
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is live.
        self.device.enter(|| unsafe { sys::cuEventSynchronize(self.handle.get()) })
    }
}

impl Drop for RawEvent {
    fn drop(&mut self) {
        let (device, handle) = (self.device.clone(), self.handle);
        process::clean_up(move || {
            // SAFETY: the event is ours, and the driver keeps it for work that is still queued.
            device.free(|| unsafe { sys::cuEventDestroy_v2(handle.get()) });
        });
    }
}
