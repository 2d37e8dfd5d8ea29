//! Dropping something once its work has finished, with nobody waiting for that.

use std::collections::VecDeque;
use std::mem;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::ordering::probe;
use crate::raw::wait_to_free;
use crate::sync::lock;
use crate::{ErrorKind, Pending};

type Lingering = (Pending, Box<dyn Send>);

static WAITING: Mutex<VecDeque<Lingering>> = Mutex::new(VecDeque::new());
/// The length of `WAITING`. Changes under its lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

/// How many others each newcomer asks about. That keeps the list within 1.5 times of what is
/// unfinished.
const ASKED: usize = 3;

/// Drops `thing` once `pending` has finished: now, or else in a later call of this or after a
/// synchronisation. Does not block. Call it where the driver may be called, with no lock held.
pub fn drop_after(pending: Pending, thing: impl Send + 'static) {
    ask_about(ASKED);
    drop_if_finished((pending, Box::new(thing)));
}

/// Drops all whose work has finished.
#[inline]
pub(crate) fn drop_finished() {
    ask_about(usize::MAX);
}

/// Blocks until all that [`drop_after`] was given can be dropped, and says whether there was any.
pub fn finish_lingering() -> bool {
    let all = Vec::from_iter((0..COUNT.load(Relaxed)).map_while(|_| change(VecDeque::pop_front)));
    let count = all.len();
    all.into_iter().filter(|(pending, _)| wait_to_free(pending).is_err()).for_each(mem::forget);
    count > 0
}

#[inline]
fn ask_about(most: usize) {
    let count = COUNT.load(Relaxed).min(most);
    (0..count).map_while(|_| change(VecDeque::pop_front)).for_each(drop_if_finished);
}

fn drop_if_finished(lingering: Lingering) {
    match probe(&lingering.0, 0) {
        Ok(true) => {}
        Err(error) if error.kind() == ErrorKind::ContextDead => mem::forget(lingering),
        _ => change(|waiting| waiting.push_back(lingering)),
    }
}

fn change<R>(change: impl FnOnce(&mut VecDeque<Lingering>) -> R) -> R {
    let mut waiting = lock(&WAITING);
    let result = change(&mut waiting);
    COUNT.store(waiting.len(), Relaxed);
    result
}
