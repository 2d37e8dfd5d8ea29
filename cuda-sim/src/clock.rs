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
//!
//! A program can make any number of short-lived streams, so a clock must not keep an entry for
//! each. It drops the entries that the host has seen finish. Also, when a sequence ends, it becomes
//! the next element of a *chain*: a sequence whose elements are ended sequences, each of them
//! ordered after the one before. One entry for the chain then stands for all of them.

use std::cmp::Reverse;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use crate::sync::lock;

/// A sequence of operations that run in order: a stream, or a branch of a graph. A chain is a
/// sequence too.
#[derive(Default)]
pub(crate) struct Sequence {
    /// What the sequence is called in reports.
    pub(crate) name: String,
    /// What the host has learnt about the sequence's progress. Both fields of the entries ascend.
    observations: Mutex<Vec<Observation>>,
    end: OnceLock<End>,
    /// How many elements the sequence has if it is a chain, and 0 otherwise.
    chain_len: AtomicU64,
}

/// A sequence has ended after `count` operations, and is element number `position` of `chain`.
struct End {
    count: u64,
    chain: Arc<Sequence>,
    position: u64,
}

/// At `serial`, the host saw that the first `finished` operations of a sequence had finished.
struct Observation {
    serial: u64,
    finished: u64,
}

impl Sequence {
    pub(crate) fn new(name: String) -> Arc<Self> {
        Arc::new(Self { name, ..Self::default() })
    }

    /// How many operations the host had seen finish by `serial`.
    fn seen_by(&self, serial: u64) -> u64 {
        let observations = lock(&self.observations);
        let earlier = observations.partition_point(|observation| observation.serial <= serial);
        match self.end.get() {
            Some(end) if end.chain.seen_by(serial) >= end.position => end.count,
            _ => observations[..earlier].last().map_or(0, |observation| observation.finished),
        }
    }

    /// Returns the sequence's end, if it has ended and `count` is all of its operations.
    fn end_at(&self, count: u64) -> Option<&End> {
        self.end.get().filter(|end| count >= end.count)
    }

    /// Records that at `serial` the host saw that `finished` operations had finished.
    fn record_seen(&self, finished: u64, serial: u64, oldest_pending: u64) {
        let mut observations = lock(&self.observations);
        let old = observations.partition_point(|observation| observation.serial <= oldest_pending);
        observations.drain(..old.saturating_sub(1));
        if observations.last().is_none_or(|last| last.finished < finished) {
            observations.push(Observation { serial, finished });
        }
        if let Some(end) = self.end_at(finished) {
            end.chain.record_seen(end.position, serial, oldest_pending);
        }
    }
}

/// The identity of one piece of queued work. It displays as a description for reports.
pub(crate) struct Operation {
    pub(crate) sequence: Arc<Sequence>,
    /// The operation's position in its sequence, counted from 1. An operation that only sets a
    /// marker has the number of the one before it, since nothing needs to be ordered after it.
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
    /// How many operations of each sequence are in the set, sorted by the sequences' addresses.
    counts: Vec<(Arc<Sequence>, u64)>,
    /// Everything that the host had seen finish by this serial is in the set too.
    pub(crate) host_serial: u64,
}

impl Clock {
    /// The clock of the host itself at `serial`.
    pub(crate) fn of_host(serial: u64) -> Self {
        Self { counts: Vec::new(), host_serial: serial }
    }

    /// Joins any number of `clocks` with that of the host at `serial`, which is the current one.
    pub(crate) fn union(clocks: Vec<Self>, serial: u64) -> Self {
        let counts = clocks.into_iter().flat_map(|clock| clock.counts).collect();
        let mut union = Self { counts, host_serial: serial };
        union.compact();
        union
    }

    /// Whether this point is ordered after the operation `earlier`.
    pub(crate) fn is_after(&self, earlier: &Operation) -> bool {
        self.count_of(&earlier.sequence) >= earlier.number
            || self.has_chained(&earlier.sequence)
            || earlier.was_seen_by(self.host_serial)
    }

    /// Finds the entry for `sequence`, or else the index at which it belongs.
    fn search(&self, sequence: &Arc<Sequence>) -> Result<usize, usize> {
        self.counts.binary_search_by_key(&Arc::as_ptr(sequence), |(known, _)| Arc::as_ptr(known))
    }

    fn count_of(&self, sequence: &Arc<Sequence>) -> u64 {
        self.search(sequence).map_or(0, |index| self.counts[index].1)
    }

    /// Whether the set has all of `sequence` as an element of a chain.
    fn has_chained(&self, sequence: &Sequence) -> bool {
        sequence.end.get().is_some_and(|end| self.count_of(&end.chain) >= end.position)
    }

    /// How many entries the clock has, which is what copying or joining it costs.
    pub(crate) fn len(&self) -> usize {
        self.counts.len()
    }

    /// Drops the entries that the host's serial or a chain covers, and sorts the others.
    fn compact(&mut self) {
        self.counts.retain_mut(|(sequence, count)| {
            let is_needed = sequence.seen_by(self.host_serial) < *count;
            if let Some(end) = sequence.end_at(*count) {
                (*sequence, *count) = (end.chain.clone(), end.position);
            }
            is_needed
        });
        self.counts.sort_by_key(|(sequence, count)| (Arc::as_ptr(sequence), Reverse(*count)));
        self.counts.dedup_by_key(|(sequence, _)| Arc::as_ptr(sequence));
        for index in (0..self.counts.len()).rev() {
            if self.has_chained(&self.counts[index].0) {
                self.counts.remove(index);
            }
        }
    }

    /// Adds everything that the host had seen finish by `serial`.
    pub(crate) fn join_host(&mut self, serial: u64) {
        if serial > self.host_serial {
            self.host_serial = serial;
            self.compact();
        }
    }

    /// Adds `operation`, and the earlier operations of its sequence.
    pub(crate) fn include(&mut self, operation: &Operation) {
        let Operation { sequence, number, .. } = operation;
        match self.search(sequence) {
            Ok(index) => self.counts[index].1 = self.counts[index].1.max(*number),
            Err(index) => self.counts.insert(index, (sequence.clone(), *number)),
        }
    }

    /// Adds everything that `other` is ordered after.
    pub(crate) fn join(&mut self, other: &Self) {
        self.counts.extend_from_slice(&other.counts);
        self.host_serial = self.host_serial.max(other.host_serial);
        self.compact();
    }

    /// Notes that `sequence`, whose own clock this is, has ended after `count` operations. Unless
    /// the host has seen them finish, the sequence extends a chain that it is ordered after, or
    /// else starts a new one.
    pub(crate) fn end_sequence(&mut self, sequence: &Sequence, count: u64) {
        if sequence.seen_by(u64::MAX) >= count {
            return;
        }
        self.compact();
        let is_whole_chain =
            |(known, count): &&(Arc<Sequence>, u64)| known.chain_len.load(Relaxed) == *count;
        let chain = self.counts.iter().find(is_whole_chain).map(|(chain, _)| chain.clone());
        let chain = chain.unwrap_or_default();
        let position = chain.chain_len.fetch_add(1, Relaxed) + 1;
        sequence.end.get_or_init(|| End { count, chain, position });
        self.compact();
    }

    /// Records that at `serial` the host saw every operation in this clock finish.
    ///
    /// No pending work was queued before the serial `oldest_pending`, so nothing will ask what the
    /// host knew before then. Observations that only such a question would need are dropped.
    pub(crate) fn record_seen_by_host(&self, serial: u64, oldest_pending: u64) {
        for (sequence, finished) in &self.counts {
            sequence.record_seen(*finished, serial, oldest_pending);
        }
    }
}
