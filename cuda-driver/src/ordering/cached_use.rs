//! Ordering for a graph that is replayed many times, at a cost that does not grow with its memory.
//!
//! A [`CachedUse`] has one last use, which is the latest replay, and each tracker that the graph
//! uses has an entry that refers to it. Other work that conflicts with an entry first *flushes* it:
//! the tracker copies the last use and drops the entry. So a replay visits only the trackers that
//! other work has used since the previous replay.

use std::iter;
use std::sync::Arc;

use cuda_sys::Result;
use cuda_sys::ext::rank;

use super::access::Access;
use super::cached_entry::{CacheState, CachedEntry};
use super::last_use::LastUse;
use super::pending::Pending;
use super::timeline::StreamLock;
use super::tracker::Tracker;
use crate::base::Mutex;

/// All the uses of one graph.
pub struct CachedUse {
    cache: Arc<Mutex<CacheState, { rank::CACHED_USE }>>,
    /// Each replay counts as writing this tracker, so the latest replay follows all earlier ones.
    replays: Tracker,
    /// The indices of the uses whose trackers have no entry.
    uncached: Vec<usize>,
}

impl CachedUse {
    /// Creates the cached use for a graph that has `count` uses.
    pub fn new(count: usize) -> Self {
        Self {
            cache: Arc::default(),
            replays: Tracker::new(Pending::default()),
            uncached: (0..count).collect(),
        }
    }

    /// Does what [`StreamLock::order_for`] would for all of the graph's uses, which `use_at` gives
    /// by index.
    pub(crate) fn order<'t, 'a>(
        &'a mut self,
        mut stream_lock: StreamLock<'t>,
        use_at: impl Fn(usize) -> (&'a Tracker, Access) + Copy,
    ) -> Result<StreamLock<'t>> {
        let Self { cache, replays, uncached } = self;
        let timeline = stream_lock.timeline;
        // The loop repeats if another thread flushes an entry while the stream is being ordered. It
        // ends, because a use that has no entry cannot be flushed again.
        loop {
            uncached.append(&mut cache.lock().flushed);
            let uses = uncached.iter().map(move |&index| use_at(index));
            stream_lock =
                stream_lock.order_for(iter::once((&*replays, Access::Write)).chain(uses))?;
            if stream_lock.is_suspended() {
                return Ok(stream_lock);
            }
            let mut state = cache.lock();
            if state.flushed.is_empty() {
                let epoch = stream_lock.state.epoch;
                state.latest = Some(LastUse { timeline: timeline.clone(), epoch });
                break;
            }
            drop(state);
            stream_lock.finish(false)?;
            stream_lock = timeline.lock();
        }
        // No other stream has got past the uses that were just noted, because that needs our lock.
        uncached.retain(|&index| {
            let (tracker, access) = use_at(index);
            !tracker.add_cached(CachedEntry { cache: cache.clone(), index, access })
        });
        Ok(stream_lock)
    }

    /// Flushes the graph's entries in `trackers`, which leaves them with the latest replay.
    pub(crate) fn end<'a>(self, trackers: impl Iterator<Item = &'a Tracker>) {
        for tracker in trackers {
            tracker.flush(|entry| Arc::ptr_eq(&entry.cache, &self.cache));
        }
    }
}
