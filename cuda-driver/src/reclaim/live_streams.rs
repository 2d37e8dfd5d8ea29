//! The live streams. Each has a small number, so that tables by stream stay as short as the most
//! that ever lived together.

use std::sync::{Arc, Mutex};

use crate::base::lock;
use crate::ordering::Timeline;

struct Slots {
    timelines: Vec<Option<Arc<Timeline>>>,
    vacant: Vec<usize>,
}

static SLOTS: Mutex<Slots> = Mutex::new(Slots { timelines: Vec::new(), vacant: Vec::new() });

pub(crate) fn take(timeline: &Arc<Timeline>) -> usize {
    let Slots { timelines, vacant } = &mut *lock(&SLOTS);
    let slot = vacant.pop().unwrap_or_else(|| {
        timelines.push(None);
        timelines.len() - 1
    });
    timelines[slot] = Some(timeline.clone());
    slot
}

/// The caller still has the timeline, so that is not dropped under the lock.
pub(crate) fn give_back(slot: usize) {
    let mut slots = lock(&SLOTS);
    slots.timelines[slot] = None;
    slots.vacant.push(slot);
}

pub(crate) fn timelines() -> Vec<Arc<Timeline>> {
    lock(&SLOTS).timelines.iter().flatten().cloned().collect()
}
