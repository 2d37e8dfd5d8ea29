//! Small numbers for live streams, so that tables by stream stay as short as the most that ever
//! lived together.

use std::sync::Mutex;

use crate::sync::lock;

/// How many there are, and those that are not in use.
static SLOTS: Mutex<(usize, Vec<usize>)> = Mutex::new((0, Vec::new()));

pub(crate) fn take() -> usize {
    let (count, vacant) = &mut *lock(&SLOTS);
    vacant.pop().unwrap_or_else(|| {
        *count += 1;
        *count - 1
    })
}

pub(crate) fn give_back(slot: usize) {
    lock(&SLOTS).1.push(slot);
}
