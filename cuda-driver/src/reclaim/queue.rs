//! A queue of things to do once some work has finished.

use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{ErrorKind, Result};

use crate::device::Device;
use crate::ordering::Pending;

/// The memory that a clean-up will give back. The default value is no memory.
#[derive(Clone, Default)]
pub struct FreedBytes {
    /// The device that holds the memory, or `None` for host memory.
    device: Option<Device>,
    bytes: usize,
}

impl FreedBytes {
    /// Describes `bytes` of the memory of `device`, or of host memory if `device` is `None`.
    pub fn new(device: Option<&Device>, bytes: usize) -> Self {
        Self { device: device.cloned(), bytes }
    }

    /// Whether the memory is on the same GPU as `device`, in any context.
    pub(super) fn is_on(&self, device: &Device) -> bool {
        self.device.as_ref().is_some_and(|own| own.ordinal() == device.ordinal())
    }
}

/// An action to run once `work` has finished.
pub(super) struct Item {
    pub(super) work: Pending,
    pub(super) freed: FreedBytes,
    action: Box<dyn FnOnce() + Send>,
}

impl Item {
    pub(super) fn new(
        work: Pending,
        freed: FreedBytes,
        action: impl FnOnce() + Send + 'static,
    ) -> Self {
        Self { work, freed, action: Box::new(action) }
    }
}

/// A queue of items, the oldest first. No action runs and no driver call is made under its lock.
pub(super) struct Queue {
    items: Mutex<VecDeque<Item>, { rank::RECLAIM_QUEUE }>,
    /// The length of `items`, which can be read without the lock. It changes only under the lock.
    len: AtomicUsize,
    /// Called when an item is added to the empty queue.
    on_first_item: fn(),
}

impl Queue {
    pub(super) const fn new(on_first_item: fn()) -> Self {
        Self { items: Mutex::new(VecDeque::new()), len: AtomicUsize::new(0), on_first_item }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds up the bytes of the items that `counts` selects.
    pub(super) fn bytes(&self, counts: impl Fn(&FreedBytes) -> bool) -> usize {
        self.items
            .lock()
            .iter()
            .filter(|item| counts(&item.freed))
            .map(|item| item.freed.bytes)
            .sum()
    }

    pub(super) fn push(&self, item: Item) {
        let is_first = self.change(|items| {
            items.push_back(item);
            items.len() == 1
        });
        if is_first {
            (self.on_first_item)();
        }
    }

    /// Runs `item` if `is_ready` says so, and otherwise adds it to the back of the queue. If the
    /// context is dead, the item is leaked.
    pub(super) fn run_if(&self, item: Item, is_ready: impl Fn(&Item) -> Result<bool>) {
        match is_ready(&item) {
            // The action may run a user's code. A panic must not unwind into our callers, where it
            // would drop things that queued work still uses.
            Ok(true) => mem::forget(catch_unwind(AssertUnwindSafe(item.action))),
            Err(error) if error.kind() == ErrorKind::ContextDead => mem::forget(item),
            _ => self.push(item),
        }
    }

    /// As [`run_if`](Self::run_if), for up to `max` of the oldest items.
    pub(super) fn run_each(&self, max: usize, is_ready: impl Fn(&Item) -> Result<bool>) {
        for _ in 0..self.len().min(max) {
            let Some(item) = self.change(VecDeque::pop_front) else { return };
            self.run_if(item, &is_ready);
        }
    }

    /// Runs `change` under the lock, and keeps `len` up to date.
    fn change<R>(&self, change: impl FnOnce(&mut VecDeque<Item>) -> R) -> R {
        let mut items = self.items.lock();
        let result = change(&mut items);
        self.len.store(items.len(), Relaxed);
        result
    }
}
