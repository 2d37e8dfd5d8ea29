//! Vector clocks, which tell whether one operation is ordered after another, whichever of them
//! happened to run first.
//!
//! An operation is ordered after:
//!
//! - the earlier operations of its stream,
//! - everything that its stream has waited for, and
//! - everything that the host had seen finish when the operation was queued.
//!
//! The host counts as a single thread, because the simulator cannot see the program's own locks and
//! channels. A point in the host's history is called a *serial*: it is the value of a counter that
//! rises whenever the host does something that can order work.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// A sequence of operations that run in order: a stream, or a branch of a graph.
pub(crate) struct Sequence {
    /// What the sequence is called in reports.
    pub(crate) name: String,
    /// What the host has learnt about the sequence's progress. Both fields of the entries ascend.
    observations: Mutex<Vec<Observation>>,
}

/// At `serial`, the host saw that the first `finished` operations of a sequence had finished.
struct Observation {
    serial: u64,
    finished: u64,
}

impl Sequence {
    pub(crate) fn new(name: String) -> Arc<Self> {
        Arc::new(Self { name, observations: Mutex::default() })
    }

    /// How many operations the host had seen finish by `serial`.
    fn seen_by(&self, serial: u64) -> u64 {
        let observations = lock(&self.observations);
        let earlier = observations.partition_point(|observation| observation.serial <= serial);
        observations[..earlier].last().map_or(0, |observation| observation.finished)
    }
}

/// The identity of one piece of queued work. It displays as a description for reports.
pub(crate) struct Operation {
    pub(crate) sequence: Arc<Sequence>,
    /// The operation's position in its sequence, counted from 1.
    pub(crate) number: u64,
    pub(crate) description: Arc<str>,
    /// The name of the thread that queued the operation.
    pub(crate) thread: Option<Arc<str>>,
}

impl Operation {
    /// Whether the host had seen this operation finish by `serial`.
    pub(crate) fn was_seen_by(&self, serial: u64) -> bool {
        self.sequence.seen_by(serial) >= self.number
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.description, self.sequence.name)?;
        if let Some(thread) = &self.thread {
            write!(f, " (queued by {thread})")?;
        }
        Ok(())
    }
}

/// The set of operations that some point in the program is ordered after.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    /// How many operations of each sequence are in the set. Entries that `host_serial` already
    /// covers are dropped, which keeps the list short.
    counts: Vec<(Arc<Sequence>, u64)>,
    /// Everything that the host had seen finish by this serial is in the set too.
    pub(crate) host_serial: u64,
}

impl Clock {
    /// The clock of the host itself at `serial`.
    pub(crate) fn of_host(serial: u64) -> Self {
        Self { counts: Vec::new(), host_serial: serial }
    }

    /// Whether this point is ordered after the operation `earlier`.
    pub(crate) fn is_after(&self, earlier: &Operation) -> bool {
        let covers = |(sequence, count): &(_, u64)| {
            Arc::ptr_eq(sequence, &earlier.sequence) && *count >= earlier.number
        };
        self.counts.iter().any(covers) || earlier.was_seen_by(self.host_serial)
    }

    fn raise(&mut self, sequence: &Arc<Sequence>, count: u64) {
        match self.counts.iter_mut().find(|(known, _)| Arc::ptr_eq(known, sequence)) {
            Some((_, known)) => *known = count.max(*known),
            None => self.counts.push((sequence.clone(), count)),
        }
    }

    /// Adds everything that the host had seen finish by `serial`.
    pub(crate) fn join_host(&mut self, serial: u64) {
        if serial > self.host_serial {
            self.host_serial = serial;
            self.counts.retain(|(sequence, count)| sequence.seen_by(serial) < *count);
        }
    }

    /// Adds `operation`, and the earlier operations of its sequence.
    pub(crate) fn include(&mut self, operation: &Operation) {
        self.raise(&operation.sequence, operation.number);
    }

    /// Adds everything that `other` is ordered after.
    pub(crate) fn join(&mut self, other: &Self) {
        for (sequence, count) in &other.counts {
            self.raise(sequence, *count);
        }
        self.join_host(other.host_serial);
    }

    /// Records that at `serial` the host saw every operation in this clock finish.
    ///
    /// No pending work was queued before the serial `oldest_pending`, so nothing will ask what the
    /// host knew before then. Observations that only such a question would need are dropped.
    pub(crate) fn record_seen_by_host(&self, serial: u64, oldest_pending: u64) {
        for &(ref sequence, finished) in &self.counts {
            let mut observations = lock(&sequence.observations);
            let old =
                observations.partition_point(|observation| observation.serial <= oldest_pending);
            observations.drain(..old.saturating_sub(1));
            if observations.last().is_none_or(|last| last.finished < finished) {
                observations.push(Observation { serial, finished });
            }
        }
    }
}
