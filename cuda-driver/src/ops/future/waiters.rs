//! The thread that wakes futures. It asks about the first point of each stream, less and less often
//! the longer that has been waited for, and sleeps while nobody waits.
//!
//! The driver's own ways to be told do not serve. Callbacks and blocking events make their caller
//! block once 56 are unfinished in a queue that other streams share, a callback holds up its stream
//! and is held up by any other, and both take some hundred microseconds to arrive.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{mem, thread};

use cuda_sys::Result;
use cuda_sys::ext::{Mutex, rank};

use crate::base::process;
use crate::stream::{Point, next_number};

/// The pause after a look is this part of the wait so far, within these bounds.
const PAUSE_PART: u32 = 32;
const SHORTEST_PAUSE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(10);

/// A point's position, and a number for each sleeper.
type Key = ((u64, u64), u64);

struct Sleeper {
    point: Arc<Point>,
    /// It is a user's code, so it is never woken or dropped under the lock.
    waker: Waker,
    since: Instant,
    /// When it is to be woken even if its point is not reached.
    until: Option<Instant>,
}

struct Sleepers {
    all: BTreeMap<Key, Sleeper>,
    next_look: Option<Instant>,
    has_thread: bool,
}

static SLEEPERS: Mutex<Sleepers, { rank::FUTURE_WAITERS }> =
    Mutex::new(Sleepers { all: BTreeMap::new(), next_look: None, has_thread: false });
/// Notified when `next_look` comes forward.
static HASTENED: Condvar = Condvar::new();

/// A future's place among the sleepers, until it is woken or this is dropped.
pub(super) struct Registration(Key);

impl Registration {
    pub(super) fn new(
        point: &Arc<Point>,
        waker: Waker,
        since: Instant,
        until: Option<Instant>,
    ) -> Result<Self> {
        let key = (point.position(), next_number());
        let sleeper = Sleeper { point: point.clone(), waker, since, until };
        let mut sleepers = SLEEPERS.lock();
        if !sleepers.has_thread {
            thread::Builder::new().name("cuda-wake".into()).spawn(watch)?;
            sleepers.has_thread = true;
        }
        if sleepers.look_by(sleeper.next_look(Instant::now())) {
            HASTENED.notify_one();
        }
        sleepers.all.insert(key, sleeper);
        Ok(Self(key))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if !process::is_forked() {
            drop(take(self.0));
        }
    }
}

fn take(key: Key) -> Option<Sleeper> {
    SLEEPERS.lock().all.remove(&key)
}

impl Sleeper {
    fn next_look(&self, now: Instant) -> Instant {
        let look = now + ((now - self.since) / PAUSE_PART).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.until.map_or(look, |until| look.min(until))
    }
}

impl Sleepers {
    /// Says whether that is sooner than was planned.
    fn look_by(&mut self, time: Instant) -> bool {
        let is_sooner = self.next_look.is_none_or(|planned| time < planned);
        if is_sooner {
            self.next_look = Some(time);
        }
        is_sooner
    }
}

fn watch() {
    loop {
        let mut sleepers = SLEEPERS.lock();
        match sleepers.next_look.map(|time| time.saturating_duration_since(Instant::now())) {
            None => drop(sleepers.wait(&HASTENED)),
            Some(Duration::ZERO) => {
                sleepers.next_look = None;
                drop(sleepers);
                look();
            }
            Some(pause) => drop(sleepers.wait_timeout(&HASTENED, pause)),
        }
    }
}

/// Wakes each line's sleepers up to the first that has to go on waiting.
fn look() {
    let mut from = Bound::Unbounded;
    loop {
        let sleepers = SLEEPERS.lock();
        let Some((&key, first)) = sleepers.all.range((from, Bound::Unbounded)).next() else {
            return;
        };
        let (point, now) = (first.point.clone(), Instant::now());
        let (is_due, next) = (first.until.is_some_and(|until| until <= now), first.next_look(now));
        drop(sleepers);

        // The future finds any error for itself.
        if !is_due && matches!(point.is_reached(), Ok(false)) {
            SLEEPERS.lock().look_by(next);
            from = Bound::Excluded(((key.0.0, u64::MAX), u64::MAX));
        } else {
            from = Bound::Excluded(key);
            let wake = || take(key).map(|sleeper| sleeper.waker.wake());
            mem::forget(catch_unwind(AssertUnwindSafe(wake)));
        }
    }
}
