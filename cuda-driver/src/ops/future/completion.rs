//! The [`Completion`] future, the methods that create one, and the rule for when it spins.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use cuda_sys::Result;

use super::waiters::Registration;
use crate::base::process;
use crate::ordering::Pending;
use crate::reclaim;
use crate::stream::{Event, Point, Stream};

const DEFAULT_SPIN: Duration = Duration::from_millis(1);

/// A future that becomes ready when some queued work has finished or has faulted. It runs on any
/// executor. Dropping or forgetting the future is safe, and the work still runs.
///
/// Its output is an error in the cases that the method which created it lists. It is also an
/// [`Io`](crate::ErrorKind::Io) error if the thread that wakes futures cannot be started.
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion {
    /// The points in the streams' work that have not been reached yet, or the error that the future
    /// is to return. The future waits for the last point in the list first.
    points: Result<Vec<Arc<Point>>>,
    /// The length of each period of spinning.
    spin: Duration,
    /// Set by the first poll.
    wait: Option<Wait>,
    /// Set while the future sleeps.
    registration: Option<Registration>,
}

/// When a future began to wait, and how long it then expected the wait to take.
#[derive(Clone, Copy)]
struct Wait {
    since: Instant,
    expected: Duration,
}

impl Completion {
    fn new(points: Result<Vec<Arc<Point>>>) -> Self {
        Self { points, spin: DEFAULT_SPIN, wait: None, registration: None }
    }

    /// A future that waits for all of `pending`.
    pub(crate) fn of(pending: &Pending) -> Self {
        let fences = process::check().and_then(|()| pending.fences());
        Self::new(fences.map(|fences| {
            fences.into_iter().map(|(timeline, fence)| Point::at_fence(timeline, fence)).collect()
        }))
    }

    /// Sets how long the future spins, which is 1 ms by default.
    ///
    /// The future spins for this long twice: when it is first polled, and again around the time at
    /// which it expects the work to end. It expects the wait to take as long as the last wait for
    /// the same stream that outlasted the first spin.
    ///
    /// A spinning future keeps a core busy, though it yields to other tasks, and notices the end of
    /// the work within microseconds. At other times the future sleeps, and can be late by up to
    /// 1/32 of the time that it has waited, or by 20 µs if that is more.
    pub fn spin_for(mut self, time: Duration) -> Self {
        self.spin = time;
        self
    }
}

/// The start of the period of spinning that a future is in, or else of its next one. Returns `None`
/// if no period is left. All times count from the future's first poll.
///
/// There are two periods of length `spin`. One starts at once, and the other is centred on the
/// `expected` end of the wait.
fn next_spin(waited: Duration, spin: Duration, expected: Duration) -> Option<Duration> {
    if spin.is_zero() {
        return None;
    }
    let starts = [Duration::ZERO, expected.saturating_sub(spin / 2)];
    starts.into_iter().find(|start| waited < start.saturating_add(spin))
}

impl Stream {
    /// Returns a future that waits for the work queued so far. Work that is queued later does not
    /// delay it. This call does not block, unless the stream's queue is full.
    ///
    /// # Errors
    ///
    /// The future gives the errors of [`synchronize`](Self::synchronize).
    #[doc(alias = "await", alias = "async")]
    pub fn finished(&self) -> Completion {
        let fence = self.record_fence("awaiting a stream");
        Completion::new(fence.map(|fence| vec![Point::at_fence(self.timeline().clone(), fence)]))
    }
}

impl Event {
    /// Returns a future that waits for the work before the event's latest recording.
    ///
    /// Recording the event again does not affect the future, unless a graph or another process does
    /// the recording. This call does not block, unless another thread is recording the event on a
    /// stream whose queue is full.
    ///
    /// # Errors
    ///
    /// The future gives the errors of [`is_done`](Self::is_done).
    pub fn finished(&self) -> Completion {
        Completion::new(self.latest_point().map(|point| vec![point]))
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        process::check()?;
        let Self { points, spin, wait, registration } = self.get_mut();
        *registration = None;
        let points = points.as_mut().map_err(|error| error.clone())?;
        while let Some(point) = points.last() {
            let Wait { since, expected } = *wait.get_or_insert_with(|| Wait {
                since: Instant::now(),
                expected: point.expected_wait(),
            });
            let is_reached = point.is_reached()?;
            let waited = since.elapsed();
            if is_reached {
                if waited > *spin {
                    point.set_expected_wait(waited);
                }
                points.pop();
                continue;
            }
            let spin_start = next_spin(waited, *spin, expected);
            if spin_start.is_some_and(|start| start <= waited) {
                context.waker().wake_by_ref();
            } else {
                let waker = context.waker().clone();
                let deadline = spin_start.map(|start| since + start);
                *registration = Some(Registration::new(point, waker, since, deadline)?);
            }
            return Poll::Pending;
        }
        reclaim::after_poll();
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Completion").field("spin", &self.spin).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_future_spins_at_first_and_around_the_expected_end() {
        let micros = Duration::from_micros;
        let next = |waited, spin, expected| next_spin(micros(waited), spin, micros(expected));
        let seen = [0, 999, 1000, 9600, 10_499, 10_500].map(|at| next(at, micros(1000), 10_000));
        let first = Some(Duration::ZERO);
        let second = Some(micros(9500));
        assert_eq!(seen, [first, first, second, second, second, None]);
        assert_eq!(next(1000, micros(1000), 0), None);
        assert_eq!(next(0, Duration::ZERO, 10_000), None);
        assert_eq!(next(u64::MAX, Duration::MAX, 10_000), first);
    }
}
