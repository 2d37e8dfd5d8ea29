//! Events, for timing and for ordering that memory does not imply.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};

use super::handle::Stream;
use super::op::{MayWait, Op};
use super::recorder::installed;
use super::recording::{Place, Point, Recording};
use crate::base::{Handle, invalid, not_capturable, process};
use crate::device::{Device, RawEvent};
use crate::memory::{ExternalEffect, OwnedUse, keep_for_node};
use crate::reclaim;

/// A point in a stream's work. Memory needs none to be used on several streams.
///
/// During a capture, [recording](Self::record) it marks a point for forks and joins.
#[doc(alias = "cuEventDestroy")]
pub struct Event {
    /// Graphs keep it too.
    raw: Arc<RawEvent>,
    has_timing: bool,
    /// Whether the host or another process is likely to look at it, so that a graph records it.
    is_watched: bool,
    /// The id of the capture that has its latest recording, or 0.
    capture: AtomicU64,
    /// The driver takes an event that was never recorded to be finished.
    is_recorded: AtomicBool,
    /// Whether only `record` records it, and no graph, raw call or other process.
    is_ours: AtomicBool,
    recording: Mutex<Recording, { rank::EVENT_RECORDING }>,
}

impl Device {
    /// A new event without timing, which is several times cheaper to record than one with.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuEventCreate")]
    pub fn new_event(&self) -> Result<Event> {
        Ok(Event::new(RawEvent::new(self, false)?, false, false))
    }

    /// A new event for [`Event::elapsed_since`].
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    pub fn new_timing_event(&self) -> Result<Event> {
        Ok(Event::new(RawEvent::new(self, true)?, true, false))
    }

    /// A new event without timing that other processes can open. Since any of them may record it,
    /// it counts as finished until one does.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    pub fn new_shareable_event(&self) -> Result<Event> {
        Ok(Event::new(RawEvent::shareable(self)?, false, true))
    }
}

impl Stream {
    /// Makes later work on this stream wait for the latest recording of `event`, which may be
    /// another device's. Does not block.
    ///
    /// If that is in an open capture, this is a fork or a join, as by [`follow`](Self::follow).
    /// Otherwise, if the stream is being captured, each replay waits for what is then the latest.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotRecorded`], and [`ErrorKind::Capture`] if it would join two captures, or
    /// reach into or out of the body of a conditional.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn wait(&self, event: &Event) -> Result<()> {
        let capture = event.capture.load(Ordering::Acquire);
        if capture != 0 && installed().wait_for_fork_point(self, capture, event.key())? {
            return Ok(());
        }
        let raw = event.recorded()?;
        if self.is_captured() {
            let flags = sys::CUevent_wait_flags::CU_EVENT_WAIT_EXTERNAL.0;
            // SAFETY: both handles are live.
            return event.add_node(self, || unsafe {
                sys::cuStreamWaitEvent(self.as_raw(), raw.handle.get(), flags)
            });
        }
        let op = Op::new("waiting for an event", &[]).may_wait(MayWait::ForStreams);
        self.enqueue(op, || self.timeline().stream.wait(raw))
    }

    /// Makes later work on this stream wait for all that is queued on `other`. Does not block.
    ///
    /// Memory needs no such call. But if `other` is being captured, this is a *fork*: the stream
    /// becomes part of the capture until that, or the conditional's body that it is in, ends. Then
    /// all forks are joined.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`] if this stream is being captured and `other` is not in the same
    /// capture and the same conditional's body. Also if it would be a fork and this stream cannot
    /// join: it is the legacy default stream or another device's, or a partition's in the body of a
    /// conditional.
    #[doc(alias = "fork", alias = "join")]
    pub fn follow(&self, other: &Self) -> Result<()> {
        if self.is_captured() && !other.is_captured() {
            return Err(not_capturable("following a stream outside the capture"));
        }
        let event = other.device().new_event()?;
        event.record(other).and_then(|()| self.wait(&event))
    }
}

impl Event {
    /// One that `is_shared` may be recorded without our knowledge.
    fn new(raw: RawEvent, has_timing: bool, is_shared: bool) -> Self {
        let (is_watched, is_recorded) = (has_timing || is_shared, is_shared.into());
        let (raw, is_ours, recording) = (Arc::new(raw), (!is_shared).into(), Mutex::default());
        Self { raw, has_timing, is_watched, capture: 0.into(), is_recorded, is_ours, recording }
    }

    /// Takes over an event, and destroys it when dropped. It counts as recorded and as having
    /// timing: where it is not, the driver's own error is returned.
    ///
    /// # Safety
    ///
    /// `raw` must be an event of the device's context that nobody else destroys.
    pub unsafe fn from_raw(device: &Device, raw: sys::CUevent) -> Self {
        Self::new(RawEvent { device: device.clone(), handle: Handle::new(raw) }, true, true)
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.raw.device
    }

    /// The driver's handle. A recording made through it is not known to this `Event`.
    pub fn as_raw(&self) -> sys::CUevent {
        self.is_ours.store(false, Ordering::Release);
        self.raw.handle.get()
    }

    /// Gives up the handle, for the caller to destroy once no graph has the event. Its futures go
    /// on without it, unless this is called in a host callback.
    pub fn into_raw(self) -> sys::CUevent {
        self.give_away();
        let raw = self.as_raw();
        std::mem::forget(Arc::try_unwrap(self.raw));
        raw
    }

    /// Sets the event to the end of the work queued on `stream` so far. Does not block.
    ///
    /// During a capture, it marks a point that other streams can [wait](Stream::wait) for. Each
    /// replay records it if it has timing or is shareable, and until the first it counts as
    /// finished. Any other event counts as not recorded once the capture has ended.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] for another device's stream, and [`ErrorKind::Capture`] if a
    /// replay would have to record it in the body of a conditional.
    #[doc(alias = "cuEventRecord", alias = "cuEventRecordWithFlags")]
    pub fn record(&self, stream: &Stream) -> Result<()> {
        if *stream.device() != self.raw.device {
            let message =
                format!("an event of {:?} cannot be recorded on {stream:?}", self.raw.device);
            return Err(invalid(message));
        }
        let Some(recorder) = stream.recorder() else {
            let timeline = stream.timeline();
            let record = || timeline.stream.record(&self.raw).map(|()| self.set_recorded(true, 0));
            let mut old_point = None;
            return stream.enqueue_with_lock(Op::new("recording an event", &[]), |stream_lock| {
                let place = Place::new(timeline, stream_lock);
                self.recording.lock().replace(Some(place), &mut old_point, record)
            });
        };
        if self.is_watched {
            self.give_away();
            let flags = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL.0;
            // SAFETY: both handles are live.
            self.add_node(stream, || unsafe {
                sys::cuEventRecordWithFlags(self.as_raw(), stream.as_raw(), flags)
            })?;
        }
        let capture = recorder.add_fork_point(stream, self.key())?;
        self.set_recorded(self.is_watched, capture);
        Ok(())
    }

    /// A replay, or a new owner, may record it at any time from now on.
    fn give_away(&self) {
        self.is_ours.store(false, Ordering::Release);
        if process::is_allowed() {
            let mut old_point = None;
            let _ = self.recording.lock().replace(None, &mut old_point, || Ok(()));
        }
    }

    fn set_recorded(&self, is_recorded: bool, capture: u64) {
        self.is_recorded.store(is_recorded, Ordering::Release);
        self.capture.store(capture, Ordering::Release);
    }

    /// Differs between any two live events.
    fn key(&self) -> usize {
        Arc::as_ptr(&self.raw).addr()
    }

    fn add_node(&self, stream: &Stream, queue: impl FnOnce() -> Result<()>) -> Result<()> {
        let kept = event_node(self, false);
        stream.enqueue(Op::capturable(&[kept.borrow()]), || stream.device().enter(queue))
    }

    /// Whether the work before it has finished. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotRecorded`], or [`ErrorKind::ContextDead`] if a kernel faulted.
    #[doc(alias = "cuEventQuery")]
    pub fn is_done(&self) -> Result<bool> {
        self.observe(RawEvent::is_done)
    }

    /// Blocks until the work before it has finished.
    ///
    /// # Errors
    ///
    /// As [`is_done`](Self::is_done).
    #[doc(alias = "cuEventSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.observe(|raw| raw.synchronize().map(|()| true))?;
        reclaim::after_wait();
        Ok(())
    }

    /// Calls `is_reached`, and if it says so, notes that the stream has got as far as the event.
    fn observe(&self, is_reached: impl FnOnce(&RawEvent) -> Result<bool>) -> Result<bool> {
        process::check()?;
        let place = || {
            let place = self.recording.try_lock()?.place();
            place.filter(|_| self.is_ours.load(Ordering::Acquire))
        };
        let before = place();
        let is_reached = is_reached(self.recorded()?)?;
        // If it has been recorded again meanwhile, the answer may be about another stream.
        if let Some(reached) =
            before.filter(|before| is_reached && place().as_ref() == Some(before))
        {
            reached.set_reached();
        }
        Ok(is_reached)
    }

    /// The latest recording, as a point that futures can wait for.
    pub(crate) fn watch(&self) -> Result<Arc<Point>> {
        process::check()?;
        self.recorded()?;
        Ok(self.recording.lock().watch(&self.raw, self.is_ours.load(Ordering::Acquire)))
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
            invalid(message)
        })
    }

    fn recorded(&self) -> Result<&RawEvent> {
        if !self.is_recorded.load(Ordering::Acquire) {
            let message = match self.capture.load(Ordering::Acquire) {
                0 => "the event was never recorded",
                _ => {
                    "the event was last recorded in a capture, and a graph records only events \
                     with timing"
                }
            };
            return Err(Error::new(ErrorKind::NotRecorded, message));
        }
        Ok(&self.raw)
    }
}

/// What keeps `event` alive for a node. If that `records` it, it counts as recorded from now on.
pub fn event_node(event: &Event, records: bool) -> OwnedUse {
    if records {
        event.give_away();
        event.set_recorded(true, 0);
    }
    keep_for_node(event.raw.clone(), ExternalEffect::Other)
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event of {:?}", self.raw.device)
    }
}
