//! The part of the cache that is in memory. It also lets threads that want the same image share one
//! compilation.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Image, Result};

use super::eviction;
use super::key::Key;
use crate::includes::{Dependencies, Freshness};

/// The estimated memory for each dependency, for each name, and for the entry itself.
const OVERHEAD_BYTES: usize = 256;

/// The outcome for one key. The first thread that asks for the key fills it in, and other threads
/// wait for that thread.
pub(super) type SharedOutcome = Arc<OnceLock<Outcome>>;

pub(super) struct Outcome {
    pub(super) image: Result<Image>,
    /// `None` if there is no way to check whether the image is still valid.
    pub(super) dependencies: Option<Mutex<Dependencies, { rank::COMPILE_DEPENDENCIES }>>,
}

impl Outcome {
    /// Checks the dependencies against the disk.
    pub(super) fn is_up_to_date(&self) -> bool {
        let Some(dependencies) = &self.dependencies else { return false };
        dependencies.lock().check() != Freshness::Changed
    }

    /// Estimates the memory that the outcome uses. Returns `None` if it must not be cached.
    fn cached_size(&self) -> Option<usize> {
        let image = self.image.as_ref().ok()?;
        let dependency_count = self.dependencies.as_ref()?.lock().0.len();
        let overhead = OVERHEAD_BYTES * (1 + dependency_count + image.names().count());
        Some(image.as_bytes().len() + image.log().len() + overhead)
    }
}

pub(super) struct Memory {
    max_bytes: usize,
    table: Mutex<Table, { rank::COMPILE_TABLE }>,
}

#[derive(Default)]
struct Table {
    slots: HashMap<Key, Slot>,
    /// The total size of all slots.
    bytes: usize,
    /// A counter that increases with every use of a slot.
    clock: u64,
}

#[derive(Default)]
struct Slot {
    outcome: SharedOutcome,
    /// The slot's size, which is 0 until [`Memory::commit`]. Only committed slots are evicted.
    bytes: usize,
    /// The table's clock when the slot was last used.
    last_use: u64,
}

impl Memory {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self { max_bytes: max_bytes as usize, table: Mutex::default() }
    }

    /// Returns the outcome for `key`, which is empty if the key is new.
    pub(super) fn get_or_insert(&self, key: &Key) -> SharedOutcome {
        let table = &mut *self.table.lock();
        table.clock += 1;
        let slot = table.slots.entry(key.clone()).or_default();
        slot.last_use = table.clock;
        slot.outcome.clone()
    }

    /// Accounts for an `outcome` that has just been filled in, and evicts older slots if necessary.
    /// Removes the outcome instead if it must not be cached or is too large.
    pub(super) fn commit(&self, key: &Key, outcome: &SharedOutcome) {
        let size = outcome.get().and_then(Outcome::cached_size);
        let bytes = match size.map(|size| size + key.as_bytes().len()) {
            Some(bytes) if bytes <= self.max_bytes => bytes,
            _ => return self.remove(key, outcome),
        };
        let table = &mut *self.table.lock();
        if let Some(slot) = table.slots.get_mut(key)
            && Arc::ptr_eq(&slot.outcome, outcome)
        {
            table.clock += 1;
            table.bytes += bytes;
            slot.last_use = table.clock;
            slot.bytes = bytes;
        }
        if table.bytes > self.max_bytes {
            table.evict(self.max_bytes);
        }
    }

    /// Removes `outcome`, so that the next thread builds the image again. Does nothing if another
    /// thread has already replaced it.
    pub(super) fn remove(&self, key: &Key, outcome: &SharedOutcome) {
        let table = &mut *self.table.lock();
        if let Some(slot) = table.slots.get(key)
            && Arc::ptr_eq(&slot.outcome, outcome)
        {
            table.bytes -= slot.bytes;
            table.slots.remove(key);
        }
    }
}

impl Table {
    fn evict(&mut self, max_bytes: usize) {
        let committed = self.slots.values().filter(|slot| slot.bytes > 0);
        let entries = committed.map(|slot| (slot.last_use, slot.bytes as u64)).collect();
        let (evicted, remaining) = eviction::choose(entries, max_bytes as u64, 0);
        // No two slots have the same last use, so this removes exactly the chosen slots.
        if let Some(&newest_evicted) = evicted.last() {
            self.slots.retain(|_, slot| slot.bytes == 0 || slot.last_use > newest_evicted);
        }
        self.bytes = remaining as usize;
    }
}
