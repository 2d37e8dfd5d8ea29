//! The list of live streams.
//!
//! Each live stream has a *slot*, which is its index in the list. Slots are reused, so a table that
//! is indexed by slot is only as long as the most streams that have been alive at once.

use std::sync::Arc;

use cuda_sys::ext::{Mutex, rank};

use crate::ordering::Timeline;

struct Slots {
    /// The timeline of the stream in each slot.
    timelines: Vec<Option<Arc<Timeline>>>,
    /// The slots that can be reused.
    vacant: Vec<usize>,
}

static SLOTS: Mutex<Slots, { rank::LIVE_STREAMS }> =
    Mutex::new(Slots { timelines: Vec::new(), vacant: Vec::new() });

/// Adds a new stream to the list, and returns its slot.
pub(crate) fn take(timeline: &Arc<Timeline>) -> usize {
    let Slots { timelines, vacant } = &mut *SLOTS.lock();
    let slot = vacant.pop().unwrap_or_else(|| {
        timelines.push(None);
        timelines.len() - 1
    });
    timelines[slot] = Some(timeline.clone());
    slot
}

/// Removes the stream in `slot`. The caller must still hold a reference to its timeline, so that
/// the timeline is not dropped under the list's lock.
pub(crate) fn give_back(slot: usize) {
    let mut slots = SLOTS.lock();
    slots.timelines[slot] = None;
    slots.vacant.push(slot);
}

/// Returns the timelines of all live streams.
pub(crate) fn timelines() -> Vec<Arc<Timeline>> {
    SLOTS.lock().timelines.iter().flatten().cloned().collect()
}
