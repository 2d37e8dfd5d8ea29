//! One recording of an event, as futures wait for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use cuda_sys::Result;
use cuda_sys::ext::{Mutex, rank};

use super::handle::Stream;

use crate::device::RawEvent;
use crate::ordering::{Fence, StreamLock, Timeline};

/// Never 0, and never given out again.
pub(crate) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Where a point lies in its stream, which is always at the end of an epoch.
#[derive(Clone)]
pub(crate) struct Place {
    timeline: Arc<Timeline>,
    epoch: u64,
}

impl Place {
    /// Of an event that is recorded in `turn`, which is one of `timeline`.
    pub(crate) fn new(timeline: &Arc<Timeline>, stream_lock: &mut StreamLock) -> Self {
        Self { timeline: timeline.clone(), epoch: stream_lock.end_epoch() }
    }

    /// Spares later users of the memory a wait for the work up to here.
    pub(crate) fn set_reached(&self) {
        self.timeline.set_reached(self.epoch);
    }
}

impl PartialEq for Place {
    /// No two streams share an epoch.
    fn eq(&self, other: &Self) -> bool {
        self.epoch == other.epoch
    }
}

pub(crate) struct Point {
    /// Replaced by a copy before it is recorded again.
    event: Mutex<Arc<RawEvent>, { rank::AWAITED_EVENT }>,
    /// None if a graph or another process may have recorded it.
    place: Option<Place>,
    /// What records the copy. Under compute-sanitizer, destroying it would wait for its work.
    side: OnceLock<Stream>,
}

impl Point {
    fn new(event: Arc<RawEvent>, place: Option<Place>) -> Arc<Self> {
        Arc::new(Self { event: Mutex::new(event), place, side: OnceLock::new() })
    }

    pub(crate) fn at_fence(timeline: Arc<Timeline>, Fence { epoch, event }: Fence) -> Arc<Self> {
        Self::new(event, Some(Place { timeline, epoch }))
    }

    /// A line, and its rank in that. The points of one line are reached in that order.
    pub(crate) fn position(&self) -> (u64, u64) {
        match &self.place {
            Some(place) => (place.timeline.id, place.epoch),
            // A line of its own, far from those of streams.
            None => (!next_number(), 0),
        }
    }

    pub(crate) fn is_reached(&self) -> Result<bool> {
        let is_reached = self.event.lock().is_done()?;
        if is_reached && let Some(place) = &self.place {
            place.set_reached();
        }
        Ok(is_reached)
    }

    pub(crate) fn usual_wait(&self) -> Duration {
        let place = self.place.as_ref();
        Duration::from_nanos(place.map_or(0, |place| place.timeline.expected_wait.load(Relaxed)))
    }

    pub(crate) fn set_usual_wait(&self, wait: Duration) {
        if let Some(place) = &self.place {
            place.timeline.expected_wait.store(wait.as_nanos() as u64, Relaxed);
        }
    }
}

/// The latest recording of an event.
#[derive(Default)]
pub(crate) struct Recording {
    place: Option<Place>,
    /// While futures wait for it.
    point: Weak<Point>,
}

impl Recording {
    pub(crate) fn place(&self) -> Option<Place> {
        self.place.clone()
    }

    /// `is_ours` unless a graph or another process may record the event.
    pub(crate) fn watch(&mut self, event: &Arc<RawEvent>, is_ours: bool) -> Arc<Point> {
        let place = self.place.clone().filter(|_| is_ours);
        let point = self.point.upgrade().unwrap_or_else(|| Point::new(event.clone(), place));
        self.point = Arc::downgrade(&point);
        point
    }

    /// Calls `record`, which may give the event a new recording at `place`. Any futures so far keep
    /// to the old one, through a stream that waits for it and records an event of their own.
    ///
    /// Their point is left in `old_point`. The caller drops that with no lock held, because it may be
    /// the last handle to that stream.
    pub(crate) fn replace(
        &mut self,
        place: Option<Place>,
        old_point: &mut Option<Arc<Point>>,
        record: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        *old_point = self.point.upgrade();
        if let Some(point) = old_point {
            let mut event = point.event.lock();
            *event = Arc::new(if event.is_done()? {
                // The driver takes one that was never recorded to be finished.
                RawEvent::new(&event.device, false)?
            } else {
                // The lock of `event` keeps any other thread from setting it meanwhile.
                let side = match point.side.get() {
                    Some(side) => side,
                    None => {
                        let side = event.device.new_stream()?;
                        point.side.get_or_init(|| side)
                    }
                };
                let side = &side.timeline().stream;
                side.wait(&event).and_then(|()| side.record_new_event())?
            });
        }
        self.point = Weak::new();
        record().map(|()| self.place = place)
    }
}
