//! Streams and events that run nothing, and keep vector clocks.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use crate::Result;
use crate::sync::Mutex;

/// For each stream, how much of its work comes before.
pub(crate) type Clock = [u32; 3];

pub(crate) struct RawStream {
    pub(crate) index: usize,
    pub(crate) is_foreign: bool,
    /// Whether it is idle whenever it is asked, or never.
    pub(crate) is_quick: bool,
    pub(crate) is_destroyed: AtomicBool,
    pub(crate) clock: Mutex<Clock>,
    /// How much of its work a query has found finished.
    pub(crate) seen_done: AtomicU32,
}

pub(crate) struct RawEvent(Mutex<Clock>);

loom::thread_local! {
    /// The work that this thread has seen finish.
    pub(crate) static SEEN: std::cell::RefCell<Clock> = Default::default();
}

fn join(clock: &mut Clock, other: Clock) {
    clock.iter_mut().zip(other).for_each(|(own, other)| *own = other.max(*own));
}

impl RawStream {
    pub(crate) fn new(index: usize) -> Self {
        let (is_foreign, is_quick, is_destroyed, clock, seen_done) = Default::default();
        Self { index, is_foreign, is_quick, is_destroyed, clock, seen_done }
    }

    /// What a call of the driver sees.
    fn clock(&self) -> Clock {
        let clock = *self.clock.lock();
        assert!(!self.is_destroyed.load(Relaxed), "a destroyed stream is used");
        clock
    }

    pub(crate) fn is_foreign(&self) -> bool {
        self.is_foreign
    }

    pub(crate) fn expects_announcements(&self) -> bool {
        false
    }

    pub(crate) fn has_stand_in(&self) -> bool {
        false
    }

    pub(crate) fn is_of_another_thread(&self) -> bool {
        false
    }

    pub(crate) fn check_not_captured(&self, _operation: &str) -> Result<()> {
        Ok(())
    }

    pub(crate) fn is_idle(&self) -> Result<bool> {
        let queued = self.clock()[self.index];
        self.seen_done.fetch_max(if self.is_quick { queued } else { 0 }, Relaxed);
        Ok(self.is_quick)
    }

    pub(crate) fn new_event(&self) -> Result<RawEvent> {
        Ok(RawEvent(Mutex::default()))
    }

    pub(crate) fn record(&self, event: &RawEvent) -> Result<()> {
        *event.0.lock() = self.clock();
        Ok(())
    }

    pub(crate) fn wait(&self, event: &RawEvent) -> Result<()> {
        let recorded = *event.0.lock();
        join(&mut self.clock.lock(), recorded);
        Ok(())
    }
}

impl RawEvent {
    /// The device is as slow as it may be.
    pub(crate) fn is_done(&self) -> Result<bool> {
        Ok(false)
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        let recorded = *self.0.lock();
        SEEN.with(|seen| join(&mut seen.borrow_mut(), recorded));
        Ok(())
    }
}
