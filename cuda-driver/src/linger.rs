//! Dropping something once its work has finished, with nobody waiting for that.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ordering::probe;
use crate::raw::wait_to_free;
use crate::sync::lock;
use crate::{Device, ErrorKind, Pending, Result};

struct Lingering {
    pending: Pending,
    thing: Box<dyn Send>,
    holds: Option<(Device, usize)>,
}

static WAITING: Mutex<VecDeque<Lingering>> = Mutex::new(VecDeque::new());
/// The length of `WAITING`. Changes under its lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// How many others each newcomer asks about. That keeps the list within 1.5 times of what is
/// unfinished.
const ASKED: usize = 3;

/// Drops `thing` once `pending` has finished: now, or else in a later call of this or after a
/// synchronisation. `holds` is the device memory that it has, if any.
///
/// Does not wait for the work. Call it where the driver may be called, with no lock held.
pub fn drop_after(pending: Pending, thing: impl Send + 'static, holds: Option<(Device, usize)>) {
    ask_about(ASKED);
    let lingering = Lingering { pending, thing: Box::new(thing), holds };
    lingering.drop_if(|pending| probe(pending, 0));
}

/// Drops all whose work has finished.
#[inline]
pub(crate) fn drop_finished() {
    ask_about(usize::MAX);
}

/// How much of the device's memory waits to be dropped.
pub fn lingering_bytes(device: &Device) -> usize {
    lock(&WAITING).iter().map(|lingering| lingering.bytes_of(device)).sum()
}

/// Blocks until those can be dropped, and drops them.
pub fn finish_lingering(device: &Device) {
    let take = |waiting: &mut VecDeque<Lingering>| {
        waiting.remove(waiting.iter().position(|l| l.bytes_of(device) > 0)?)
    };
    for lingering in (0..COUNT.load(Relaxed)).map_while(|_| change(take)) {
        lingering.drop_if(|pending| wait_to_free(pending).map(|()| true));
    }
}

#[inline]
fn ask_about(most: usize) {
    thread_local! {
        /// A thing's own drop can come here, which must not nest as deep as the list is long.
        static IS_ASKING: Cell<bool> = const { Cell::new(false) };
    }
    let count = COUNT.load(Relaxed).min(most);
    if count == 0 || IS_ASKING.replace(true) {
        return;
    }
    for lingering in (0..count).map_while(|_| change(VecDeque::pop_front)) {
        lingering.drop_if(|pending| probe(pending, 0));
    }
    IS_ASKING.set(false);
}

impl Lingering {
    fn bytes_of(&self, device: &Device) -> usize {
        let held = self.holds.as_ref().filter(|(own, _)| own.ordinal() == device.ordinal());
        held.map_or(0, |&(_, bytes)| bytes)
    }

    fn drop_if(self, has_finished: impl FnOnce(&Pending) -> Result<bool>) {
        match has_finished(&self.pending) {
            // It may be a user's closure, and unwinding would drop things whose work goes on.
            Ok(true) => mem::forget(catch_unwind(AssertUnwindSafe(|| drop(self.thing)))),
            Err(error) if error.kind() == ErrorKind::ContextDead => mem::forget(self),
            _ => change(|waiting| waiting.push_back(self)),
        }
    }
}

fn change<R>(change: impl FnOnce(&mut VecDeque<Lingering>) -> R) -> R {
    let mut waiting = lock(&WAITING);
    let result = change(&mut waiting);
    COUNT.store(waiting.len(), Relaxed);
    result
}
