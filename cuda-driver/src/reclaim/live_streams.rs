//! The live streams. Each has a small number, so that tables by stream stay as short as the most
//! that ever lived together.

use std::sync::Arc;

use cuda_sys::ext::{Mutex, rank};

use crate::ordering::Timeline;

struct Slots {
    timelines: Vec<Option<Arc<Timeline>>>,
    vacant: Vec<usize>,
}

static SLOTS: Mutex<Slots, { rank::LIVE_STREAMS }> =
    Mutex::new(Slots { timelines: Vec::new(), vacant: Vec::new() });

pub(crate) fn take(timeline: &Arc<Timeline>) -> usize {
    let Slots { timelines, vacant } = &mut *SLOTS.lock();
    let slot = vacant.pop().unwrap_or_else(|| {
        timelines.push(None);
        timelines.len() - 1
    });
    timelines[slot] = Some(timeline.clone());
    slot
}

/// The caller still has the timeline, so that is not dropped under the lock.
pub(crate) fn give_back(slot: usize) {
    let mut slots = SLOTS.lock();
    slots.timelines[slot] = None;
    slots.vacant.push(slot);
}

pub(crate) fn timelines() -> Vec<Arc<Timeline>> {
    SLOTS.lock().timelines.iter().flatten().cloned().collect()
}
