//! The future type, and the methods that make one.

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

const USUAL_SPIN: Duration = Duration::from_millis(1);

/// A future that is ready when some queued work has finished, or has faulted. It runs on any
/// executor. Dropping or forgetting it is safe, and the work still runs.
///
/// Besides the errors of the call that made it, it gives [`Io`](crate::ErrorKind::Io) if the thread
/// that wakes futures cannot be started.
#[must_use = "a future does nothing unless it is awaited"]
pub struct Completion {
    /// Those that have not been reached yet. It waits for the last.
    points: Result<Vec<Arc<Point>>>,
    spin: Duration,
    /// When it was first polled, and how long it then expected to wait.
    start: Option<(Instant, Duration)>,
    bed: Option<Registration>,
}

impl Completion {
    pub(crate) fn new(points: Result<Vec<Arc<Point>>>) -> Self {
        Self { points, spin: USUAL_SPIN, start: None, bed: None }
    }

    pub(crate) fn of(pending: &Pending) -> Self {
        let fences = process::check().and_then(|()| pending.fences());
        let points =
            |fences: Vec<_>| fences.into_iter().map(|(t, f)| Point::at_fence(t, f)).collect();
        Self::new(fences.map(points))
    }

    /// Sets for how long it spins, which is 1 ms by default: once when it is first polled, and once
    /// around the time that the stream's last longer wait took.
    ///
    /// Spinning keeps a core busy, though it yields to other tasks, and sees the end within
    /// microseconds. At other times the future sleeps, and is late by up to a 32nd of its wait.
    pub fn spin_for(mut self, time: Duration) -> Self {
        self.spin = time;
        self
    }
}

/// When a future that has `waited` so long is to spin next, if ever.
fn next_spin(waited: Duration, spin: Duration, expected: Duration) -> Option<Duration> {
    let second = expected.saturating_sub(spin / 2);
    let mut starts = [Duration::ZERO, second].into_iter().filter(|_| !spin.is_zero());
    starts.find(|start| waited < start.saturating_add(spin))
}

impl Stream {
    /// A future of the work queued so far. What is queued later does not delay it. Does not block
    /// unless the stream's queue is full.
    ///
    /// # Errors
    ///
    /// The future gives those of [`synchronize`](Self::synchronize).
    #[doc(alias = "await", alias = "async")]
    pub fn finished(&self) -> Completion {
        let fence = self.record_fence("awaiting a stream");
        Completion::new(fence.map(|fence| vec![Point::at_fence(self.timeline().clone(), fence)]))
    }
}

impl Event {
    /// A future of the work before its latest recording. Recording it again leaves the future as it
    /// is, unless a graph or another process does that. Does not block, unless another thread is
    /// recording it on a stream whose queue is full.
    ///
    /// # Errors
    ///
    /// The future gives those of [`is_done`](Self::is_done).
    pub fn finished(&self) -> Completion {
        Completion::new(self.watch().map(|point| vec![point]))
    }
}

impl Future for Completion {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        process::check()?;
        let Self { points, spin, start, bed } = self.get_mut();
        *bed = None;
        let points = points.as_mut().map_err(|error| error.clone())?;
        while let Some(point) = points.last() {
            let (since, expected) =
                *start.get_or_insert_with(|| (Instant::now(), point.usual_wait()));
            let (is_reached, waited) = (point.is_reached()?, since.elapsed());
            if is_reached {
                if waited > *spin {
                    point.set_usual_wait(waited);
                }
                points.pop();
                continue;
            }
            match next_spin(waited, *spin, expected) {
                Some(start) if start <= waited => context.waker().wake_by_ref(),
                later => {
                    let until = later.map(|start| since + start);
                    *bed = Some(Registration::new(point, context.waker().clone(), since, until)?);
                }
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
    fn it_spins_at_first_and_around_the_expected_end() {
        let micros = Duration::from_micros;
        let next = |waited, spin, expected| next_spin(micros(waited), spin, micros(expected));
        let seen = [0, 999, 1000, 9600, 10_499, 10_500].map(|at| next(at, micros(1000), 10_000));
        let (first, second) = (Some(Duration::ZERO), Some(micros(9500)));
        assert_eq!(seen, [first, first, second, second, second, None]);
        assert_eq!(next(1000, micros(1000), 0), None);
        assert_eq!(next(0, Duration::ZERO, 10_000), None);
        assert_eq!(next(u64::MAX, Duration::MAX, 10_000), first);
    }
}
