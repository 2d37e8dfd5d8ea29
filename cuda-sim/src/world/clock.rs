//! Which operations are ordered before which, whatever order they happened to run in.
//!
//! An operation follows its stream's earlier ones, all that its stream has waited for, and all that
//! the host had seen finish when it was queued. The host counts as one thread, since its own locks
//! and channels cannot be seen from here.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::process::lock;

/// A sequence of operations: a stream, or a branch of a graph.
pub(crate) struct Track {
    pub(super) name: String,
    /// When the host saw how many of them finished, both ascending.
    sightings: Mutex<Vec<(u64, u64)>>,
}

impl Track {
    pub(super) fn new(name: String) -> Arc<Self> {
        Arc::new(Self { name, sightings: Mutex::default() })
    }

    fn seen_by(&self, serial: u64) -> u64 {
        let sightings = lock(&self.sightings);
        let earlier = sightings.partition_point(|&(when, _)| when <= serial);
        sightings[..earlier].last().map_or(0, |&(_, count)| count)
    }
}

pub(crate) struct Operation {
    pub(super) track: Arc<Track>,
    /// Counted from 1.
    pub(super) number: u64,
    pub(super) what: Arc<str>,
    pub(super) thread: Option<Arc<str>>,
}

pub(crate) type Stamp = Arc<Operation>;

impl Operation {
    /// Whether the host had seen it finish by `serial`.
    pub(crate) fn was_seen_by(&self, serial: u64) -> bool {
        self.track.seen_by(serial) >= self.number
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.what, self.track.name)?;
        self.thread.iter().try_for_each(|thread| write!(f, " (queued by {thread})"))
    }
}

/// A vector clock. What the host had seen by `host` is left out, which keeps it short.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    counts: Vec<(Arc<Track>, u64)>,
    pub(crate) host: u64,
}

impl Clock {
    /// The clock of the host itself.
    pub(crate) fn of_host(serial: u64) -> Self {
        Self { counts: Vec::new(), host: serial }
    }

    pub(crate) fn follows(&self, earlier: &Operation) -> bool {
        let covers = |(track, count): &(_, u64)| {
            Arc::ptr_eq(track, &earlier.track) && *count >= earlier.number
        };
        self.counts.iter().any(covers) || earlier.was_seen_by(self.host)
    }

    fn raise(&mut self, track: &Arc<Track>, count: u64) {
        match self.counts.iter_mut().find(|(known, _)| Arc::ptr_eq(known, track)) {
            Some((_, known)) => *known = count.max(*known),
            None => self.counts.push((track.clone(), count)),
        }
    }

    pub(super) fn hear_host(&mut self, serial: u64) {
        if serial > self.host {
            self.host = serial;
            self.counts.retain(|(track, count)| track.seen_by(serial) < *count);
        }
    }

    pub(super) fn pass(&mut self, operation: &Operation) {
        self.raise(&operation.track, operation.number);
    }

    pub(super) fn join(&mut self, other: &Self) {
        other.counts.iter().for_each(|(track, count)| self.raise(track, *count));
        self.hear_host(other.host);
    }

    /// Notes that the host has seen all of this finish, at `serial`. Nothing that is still queued
    /// was queued before `horizon`.
    pub(super) fn show_host(&self, serial: u64, horizon: u64) {
        for (track, count) in &self.counts {
            let mut sightings = lock(&track.sightings);
            let past = sightings.partition_point(|&(when, _)| when <= horizon);
            sightings.drain(..past.saturating_sub(1));
            if sightings.last().is_none_or(|(_, known)| known < count) {
                sightings.push((serial, *count));
            }
        }
    }
}
