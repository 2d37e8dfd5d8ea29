//! A tracker's side of a [`CachedUse`](super::CachedUse).

use std::sync::Arc;

use cuda_sys::ext::rank;

use super::access::Access;
use super::last_use::LastUse;
use super::pending::Pending;
use crate::base::Mutex;

/// What a cached use shares with all of its entries.
#[derive(Default)]
pub(super) struct CacheState {
    /// The graph's latest replay.
    pub(super) latest: Option<LastUse>,
    /// The indices of the entries that have been flushed since the last replay.
    pub(super) flushed: Vec<usize>,
}

/// A tracker's reference to a graph's latest replay. The entry stays in place over many replays,
/// and the replay is looked up only when the entry is flushed.
pub(super) struct CachedEntry {
    pub(super) cache: Arc<Mutex<CacheState, { rank::CACHED_USE }>>,
    /// Which of the graph's uses this is.
    pub(super) index: usize,
    pub(super) access: Access,
}

impl CachedEntry {
    /// Whether `other` belongs to another graph, and conflicts with this entry.
    pub(super) fn conflicts_with_entry(&self, other: &Self) -> bool {
        self.access.conflicts_with(other.access) && !Arc::ptr_eq(&self.cache, &other.cache)
    }

    /// Adds the latest replay to `work`, and tells the graph that its next replay has to visit this
    /// entry's tracker again.
    pub(super) fn flush(self, work: &mut Pending) {
        let mut cache = self.cache.lock();
        cache.flushed.push(self.index);
        if let Some(latest) = &cache.latest {
            work.include(&latest.timeline, latest.epoch);
        }
    }
}
