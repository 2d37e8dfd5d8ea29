//! The cache's part in memory, which is also where threads that want the same image meet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use super::Key;
use crate::includes::{Dependencies, Verdict};
use crate::sync::lock;
use crate::{Image, Result};

/// What the first thread to ask for a key came up with. The others wait for it.
pub(super) type Flight = Arc<OnceLock<Outcome>>;

pub(super) struct Outcome {
    pub(super) image: Result<Image>,
    /// None if there is no telling whether the image is still right.
    pub(super) dependencies: Option<Mutex<Dependencies>>,
}

impl Outcome {
    pub(super) fn is_current(&self) -> bool {
        self.dependencies.as_ref().is_some_and(|all| lock(all).check() < Verdict::Changed)
    }

    /// Roughly what it takes to keep. None if it is not for keeping.
    fn bytes(&self) -> Option<usize> {
        let (image, paths) = (self.image.as_ref().ok()?, lock(self.dependencies.as_ref()?).0.len());
        Some(image.as_bytes().len() + image.log().len() + 256 * (1 + paths + image.names().count()))
    }
}

pub(super) struct Memory {
    limit: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    slots: HashMap<Key, Slot>,
    /// The sum of the slots'.
    bytes: usize,
    clock: u64,
}

#[derive(Default)]
struct Slot {
    flight: Flight,
    /// 0 until it has landed.
    bytes: usize,
    used: u64,
}

impl Memory {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit: limit as usize, table: Mutex::default() }
    }

    pub(super) fn join(&self, key: &Key) -> Flight {
        let table = &mut *lock(&self.table);
        table.clock += 1;
        let slot = table.slots.entry(key.clone()).or_default();
        slot.used = table.clock;
        slot.flight.clone()
    }

    /// Keeps what `flight` came up with, if that is worth keeping.
    pub(super) fn land(&self, key: &Key, flight: &Flight) {
        let bytes = flight.get().and_then(Outcome::bytes).map(|b| b + key.as_bytes().len());
        let Some(bytes) = bytes.filter(|&bytes| bytes <= self.limit) else {
            return self.forget(key, flight);
        };
        let table = &mut *lock(&self.table);
        if let Some(slot) = table.slots.get_mut(key).filter(|s| Arc::ptr_eq(&s.flight, flight)) {
            (slot.bytes, slot.used) = (bytes, table.clock + 1);
            (table.bytes, table.clock) = (table.bytes + bytes, slot.used);
        }
        if table.bytes > self.limit {
            let landed = table.slots.values().filter(|slot| slot.bytes > 0);
            let sizes = landed.map(|slot| (slot.used, slot.bytes as u64));
            let (doomed, left) = super::least_recent(sizes.collect(), self.limit as u64, 0);
            table.slots.retain(|_, slot| slot.bytes == 0 || Some(&slot.used) > doomed.last());
            table.bytes = left as usize;
        }
    }

    /// Lets the next thread start afresh, unless one has already.
    pub(super) fn forget(&self, key: &Key, flight: &Flight) {
        let table = &mut *lock(&self.table);
        if table.slots.get(key).is_some_and(|slot| Arc::ptr_eq(&slot.flight, flight)) {
            table.bytes -= table.slots.remove(key).map_or(0, |slot| slot.bytes);
        }
    }
}
