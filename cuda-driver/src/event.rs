//! Events, for timing and for ordering that memory does not imply.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cuda_sys::driver as sys;

use crate::raw::{Handle, RawEvent};
use crate::{Device, Error, ErrorKind, Result, Stream};

/// A point in a stream's work. Memory needs none to be used on several streams.
pub struct Event {
    raw: RawEvent,
    has_timing: bool,
    /// The driver takes an event that was never recorded to be finished.
    is_recorded: AtomicBool,
}

impl Device {
    /// A new event without timing, which is several times cheaper to record than one with.
    #[doc(alias = "cuEventCreate")]
    pub fn new_event(&self) -> Result<Event> {
        Event::new(self, false)
    }

    /// A new event for [`Event::elapsed_since`].
    pub fn new_timing_event(&self) -> Result<Event> {
        Event::new(self, true)
    }

    /// A new event without timing that other processes can open. Since any of them may record it,
    /// it counts as finished until one does.
    pub fn new_shareable_event(&self) -> Result<Event> {
        Ok(Event { raw: RawEvent::shareable(self)?, has_timing: false, is_recorded: true.into() })
    }
}

impl Stream {
    /// Makes later work on this stream wait for the latest recording of `event`, which may be
    /// another device's. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotRecorded`], or [`ErrorKind::Capture`] during the stream's capture.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        let event = event.recorded()?;
        let mut turn = self.eager_turn("waiting for an event")?;
        turn.hand_off()?;
        self.timeline().stream.wait(event)
    }
}

impl Event {
    fn new(device: &Device, has_timing: bool) -> Result<Self> {
        Ok(Self { raw: RawEvent::new(device, has_timing)?, has_timing, is_recorded: false.into() })
    }

    /// Takes over an event, and destroys it when dropped. It counts as recorded and as having
    /// timing: where it is not, the driver's own error is returned.
    ///
    /// # Safety
    ///
    /// `raw` must be an event of the device's primary context that nobody else destroys.
    pub unsafe fn from_raw(device: &Device, raw: sys::CUevent) -> Self {
        let raw = RawEvent { device: device.clone(), handle: Handle::new(raw) };
        Self { raw, has_timing: true, is_recorded: true.into() }
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.raw.device
    }

    /// The driver's handle. A recording made through it is not known to this `Event`.
    pub fn as_raw(&self) -> sys::CUevent {
        self.raw.handle.get()
    }

    /// Gives up the handle, for the caller to destroy.
    pub fn into_raw(self) -> sys::CUevent {
        std::mem::ManuallyDrop::new(self).as_raw()
    }

    /// Sets the event to the end of the work queued on `stream` so far. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for another device's stream, [`ErrorKind::Capture`] during
    /// its capture.
    #[doc(alias = "cuEventRecord")]
    pub fn record(&self, stream: &Stream) -> Result<()> {
        if *stream.device() != self.raw.device {
            let message =
                format!("an event of {:?} cannot be recorded on {stream:?}", self.raw.device);
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let _turn = stream.eager_turn("recording an event")?;
        stream.timeline().stream.record(&self.raw)?;
        self.is_recorded.store(true, Ordering::Release);
        Ok(())
    }

    /// Whether the work before it has finished. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotRecorded`], or [`ErrorKind::ContextDead`] if a kernel faulted.
    #[doc(alias = "cuEventQuery")]
    pub fn is_done(&self) -> Result<bool> {
        self.recorded()?.is_done()
    }

    /// Blocks until the work before it has finished.
    ///
    /// # Errors
    ///
    /// As [`is_done`](Self::is_done).
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.recorded()?.synchronize()
    }

    /// The device's time from `start` to this event, good to about half a microsecond. Does not
    /// block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TimingDisabled`], [`ErrorKind::NotRecorded`] or [`ErrorKind::NotReady`] if
    /// either event is so, and [`ErrorKind::InvalidArgument`] if `start` is the later one.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        if !(self.has_timing && start.has_timing) {
            let message = "an event has no timing: make it with `Device::new_timing_event`";
            return Err(Error::new(ErrorKind::TimingDisabled, message));
        }
        let (start, end) = (start.recorded()?.handle.get(), self.recorded()?.handle.get());
        let mut milliseconds = 0.0;
        // SAFETY: the events are live, and the pointer is valid for a write.
        let measure = || unsafe { sys::cuEventElapsedTime(&mut milliseconds, start, end) };
        self.raw.device.enter(measure).map_err(|error| match error.kind() {
            ErrorKind::NotReady => error.context("timing events that are not both finished"),
            _ => error,
        })?;
        Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).map_err(|_| {
            let message = format!("the start is {} ms after the end", -milliseconds);
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }

    fn recorded(&self) -> Result<&RawEvent> {
        if !self.is_recorded.load(Ordering::Acquire) {
            return Err(Error::new(ErrorKind::NotRecorded, "the event was never recorded"));
        }
        Ok(&self.raw)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event of {:?}", self.raw.device)
    }
}
