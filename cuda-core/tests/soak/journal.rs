//! The journal of what each thread has done, and the watchdog that prints it if a thread hangs.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

/// How many of each thread's lines the watchdog prints.
const LINES_AFTER_A_HANG: usize = 25;

/// How often each kind of operation has run.
pub(crate) type Counts = BTreeMap<&'static str, u64>;

/// The log of one thread's current program, and the counts of all of the thread's operations.
#[derive(Default)]
pub(crate) struct Journal(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    title: String,
    lines: Vec<String>,
    counts: Counts,
    /// When the thread last made progress, or `None` while it has nothing to do.
    last_progress: Option<Instant>,
}

impl Journal {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts an empty log. The watchdog expects progress until [`close`](Self::close).
    pub(crate) fn open(&self, title: String) {
        let mut entries = self.entries();
        entries.title = title;
        entries.lines.clear();
        entries.last_progress = Some(Instant::now());
    }

    pub(crate) fn close(&self) {
        let mut entries = self.entries();
        entries.lines = Vec::new();
        entries.last_progress = None;
    }

    /// Adds a line. Call it before doing what the line says, so that a hang shows it.
    pub(crate) fn note(&self, line: String) {
        let mut entries = self.entries();
        entries.lines.push(line);
        entries.last_progress = Some(Instant::now());
    }

    /// Counts one operation of that kind.
    pub(crate) fn count(&self, kind: &'static str) {
        *self.entries().counts.entry(kind).or_default() += 1;
    }

    pub(crate) fn add_counts_to(&self, total: &mut Counts) {
        for (kind, count) in &self.entries().counts {
            *total.entry(kind).or_default() += count;
        }
    }

    /// Returns the title and the last `count` lines.
    pub(crate) fn tail(&self, count: usize) -> String {
        let entries = self.entries();
        let skipped = entries.lines.len().saturating_sub(count);
        let mut text = format!("{}:\n", entries.title);
        if skipped > 0 {
            writeln!(text, "  ({skipped} earlier lines are left out)").unwrap();
        }
        for line in &entries.lines[skipped..] {
            writeln!(text, "  {line}").unwrap();
        }
        text
    }
}

/// Prints a line to standard error, bypassing the test harness's capture. Captured text would be
/// lost if the watchdog ended the process.
pub(crate) fn print_line(text: impl std::fmt::Display) {
    writeln!(io::stderr().lock(), "{text}").expect("standard error can be written");
}

/// Calls `body`. If an open journal gets no new line for `limit`, prints the end of every journal
/// and ends the process.
pub(crate) fn with_watchdog<R>(
    journals: &[Journal],
    limit: Duration,
    body: impl FnOnce() -> R,
) -> R {
    let (running, finished) = mpsc::channel::<()>();
    let watch = move || {
        while finished.recv_timeout(limit / 10) == Err(RecvTimeoutError::Timeout) {
            let idle_time = |journal: &Journal| Some(journal.entries().last_progress?.elapsed());
            if journals.iter().filter_map(idle_time).any(|time| time > limit) {
                print_line(format!("HANG: a thread has made no progress for {limit:?}."));
                for journal in journals {
                    if let Some(time) = idle_time(journal) {
                        let tail = journal.tail(LINES_AFTER_A_HANG);
                        print_line(format!("Stuck for {time:.1?} in {tail}"));
                    }
                }
                // SAFETY: `_exit` has no preconditions. It skips exit handlers, which could hang
                // too.
                unsafe { libc::_exit(1) }
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(watch);
        // Dropping the sender stops the watchdog, even if `body` panics.
        let _running = running;
        body()
    })
}
