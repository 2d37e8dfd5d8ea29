//! When queued work runs. The seed decides.

use std::time::Instant;

use super::queues::Queue;
use super::replay::Branch;
use super::{Action, World};

/// Simulated nanoseconds that a call takes, and that pass before a query is answered.
const CALL_TIME: u64 = 1_000;
const QUERY_TIME: u64 = 100_000;

/// In how many calls, on average, one piece of work runs, for seeds 0, 1, 2, 3, 4 and so on.
const LAZINESS: [u32; 4] = [64, 1, 16, 4];

/// Work beyond this much in one queue is run whatever the seed, which bounds the memory it takes.
const DEPTH: usize = 1024;

/// A host that makes only these calls is waiting, so work runs by itself as if it made none.
const POLLING_CALLS: [&str; 6] = [
    "cuEventQuery",
    "cuStreamQuery",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuThreadExchangeStreamCaptureMode",
];

impl World {
    /// Lets the device get on with its work a little, or not, as a call begins.
    pub(crate) fn pass_call(&mut self, name: &str) {
        self.now += CALL_TIME;
        if !POLLING_CALLS.contains(&name) {
            self.last_call = Instant::now();
        }
        if self.random.u32(..LAZINESS[self.seed as usize % LAZINESS.len()]) == 0 {
            self.step();
        }
        let longest = self.queues.values().map(|queue| queue.work.len()).max().unwrap_or(0);
        (DEPTH..longest).all(|_| self.advance() && !self.only_awaits_values());
    }

    /// Such waits may never end, and looking again in the same call would show nothing new.
    fn only_awaits_values(&self) -> bool {
        let live = self.queues.values().filter(|queue| self.start_time(queue).is_some());
        live.filter_map(|queue| queue.work.front())
            .all(|work| matches!(work.action, Action::WaitValue(..)))
    }

    /// Makes sure that a host which keeps asking gets another answer in the end.
    pub(crate) fn pass_query(&mut self) {
        self.now += QUERY_TIME;
        self.step();
    }

    /// Runs one piece of work, or else skips to when there is one. False if there will be none.
    pub(crate) fn advance(&mut self) -> bool {
        self.step() || {
            let wake = self.queues.values().filter_map(|queue| self.start_time(queue)).min();
            wake.inspect(|&time| self.now = time).is_some()
        }
    }

    fn step(&mut self) -> bool {
        let is_due = |queue| self.start_time(queue).is_some_and(|time| time <= self.now);
        let due = Vec::from_iter(
            self.queues.iter().filter(|(_, queue)| is_due(queue)).map(|(&id, _)| id),
        );
        self.random.choice(due).inspect(|&queue| self.run_first(queue)).is_some()
    }

    /// When the queue's first work can go on, unless it waits for something other than time.
    fn start_time(&self, queue: &Queue) -> Option<u64> {
        match &queue.work.front()?.action {
            Action::Calling => None,
            Action::Host(_) if self.has_exited => None,
            Action::Branch(Branch { running: Some((_, end)), .. }) => end.get().map(|_| 0),
            _ if self.fault_of(queue.context).is_some() => Some(0),
            Action::Wait(marker) => marker.get().map(|_| 0),
            _ => Some(queue.wake),
        }
    }
}
