//! How much of a device's or the host's memory is taken, and by which pools.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::{Home, SharedFile};
use crate::report::{OUT_OF_MEMORY, Status};

/// It changes only under the world's lock.
pub(crate) struct Budget {
    free: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { free: bytes.into() })
    }

    pub(crate) fn free(&self) -> usize {
        self.free.load(Relaxed)
    }

    pub(crate) fn charge(self: &Arc<Self>, bytes: usize) -> Status<Charge> {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.resize(bytes).map(|()| charge)
    }
}

/// Bytes that are taken until this is dropped.
pub(crate) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub(super) fn is_to(&self, budget: &Arc<Budget>) -> bool {
        Arc::ptr_eq(&self.budget, budget)
    }

    fn resize(&mut self, bytes: usize) -> Status {
        let free = (self.budget.free() + self.bytes).checked_sub(bytes).ok_or(OUT_OF_MEMORY)?;
        self.budget.free.store(free, Relaxed);
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.budget.free.fetch_add(self.bytes, Relaxed);
    }
}

/// The accounts of one of the driver's pools. Its allocations have addresses of their own, so that
/// a use after a free is never taken for the next owner's.
pub(crate) struct Pool {
    pub(crate) home: Home,
    /// A bit for each device that reaches it.
    pub(crate) access: u64,
    /// Where its memory is, if that is shareable or on the host.
    pub(crate) file: Option<Arc<SharedFile>>,
    pub(crate) is_shareable: bool,
    /// Another process made it, and keeps its accounts.
    pub(crate) is_imported: bool,
    /// How often it has yet to be destroyed.
    pub(crate) handles: usize,
    reserved: Charge,
    limit: usize,
    pub(crate) used: usize,
    pub(crate) most_used: usize,
    pub(crate) most_reserved: usize,
    pub(crate) release_threshold: u64,
}

impl Pool {
    pub(crate) fn new(home: Home, budget: &Arc<Budget>, limit: usize) -> Arc<Mutex<Self>> {
        let reserved = Charge { budget: budget.clone(), bytes: 0 };
        let (used, most_used, most_reserved, release_threshold) = Default::default();
        Arc::new(Mutex::new(Self {
            home,
            access: if let Home::Device(device) = home { 1 << device } else { 0 },
            file: None,
            is_shareable: false,
            is_imported: false,
            handles: 1,
            reserved,
            limit,
            used,
            most_used,
            most_reserved,
            release_threshold,
        }))
    }

    pub(crate) fn reserved(&self) -> usize {
        self.reserved.bytes
    }

    pub(crate) fn take(&mut self, bytes: usize) -> Status {
        let used =
            self.used.checked_add(bytes).filter(|&used| used <= self.limit).ok_or(OUT_OF_MEMORY)?;
        self.reserved.resize(used.max(self.reserved()))?;
        (self.used, self.most_used) = (used, self.most_used.max(used));
        self.most_reserved = self.most_reserved.max(self.reserved());
        Ok(())
    }

    pub(crate) fn trim_to(&mut self, bytes: usize) {
        let shrunk = self.reserved.resize(bytes.clamp(self.used, self.reserved()));
        debug_assert!(shrunk.is_ok());
    }
}
