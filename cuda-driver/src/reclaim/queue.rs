//! A queue of things to do once some work has finished.

use std::collections::VecDeque;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{ErrorKind, Result};

use crate::device::Device;
use crate::ordering::Pending;

/// The memory that a clean-up will give back. The default is none.
#[derive(Clone, Default)]
pub struct FreedBytes {
    /// None for the host's.
    device: Option<Device>,
    bytes: usize,
}

impl FreedBytes {
    /// So many bytes of the memory of `device`, or else of the host.
    pub fn new(device: Option<&Device>, bytes: usize) -> Self {
        Self { device: device.cloned(), bytes }
    }

    pub(super) fn is_on(&self, device: &Device) -> bool {
        self.device.as_ref().is_some_and(|own| own.ordinal() == device.ordinal())
    }
}

pub(super) struct Item {
    pub(super) work: Pending,
    pub(super) held: FreedBytes,
    action: Box<dyn FnOnce() + Send>,
}

impl Item {
    pub(super) fn new(
        work: Pending,
        held: FreedBytes,
        action: impl FnOnce() + Send + 'static,
    ) -> Self {
        Self { work, held, action: Box::new(action) }
    }
}

/// No action runs and no driver call is made under its lock.
pub(super) struct Queue {
    items: Mutex<VecDeque<Item>, { rank::RECLAIM_QUEUE }>,
    /// The length of `items`. Changes under its lock.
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

    /// The bytes of the items whose memory `counts`.
    pub(super) fn bytes(&self, counts: impl Fn(&FreedBytes) -> bool) -> usize {
        self.items.lock().iter().filter(|item| counts(&item.held)).map(|item| item.held.bytes).sum()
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

    /// Runs `item` if it `is_ready`, and otherwise queues it. On a dead context it leaks.
    pub(super) fn run_if(&self, item: Item, is_ready: impl Fn(&Item) -> Result<bool>) {
        match is_ready(&item) {
            // It may be a user's code, and unwinding would drop things whose work goes on.
            Ok(true) => mem::forget(catch_unwind(AssertUnwindSafe(item.action))),
            Err(error) if error.kind() == ErrorKind::ContextDead => mem::forget(item),
            _ => self.push(item),
        }
    }

    /// As [`run_if`](Self::run_if), for up to `max` of the oldest items.
    pub(super) fn run_each(&self, max: usize, is_ready: impl Fn(&Item) -> Result<bool>) {
        for item in (0..self.len().min(max)).map_while(|_| self.change(VecDeque::pop_front)) {
            self.run_if(item, &is_ready);
        }
    }

    fn change<R>(&self, change: impl FnOnce(&mut VecDeque<Item>) -> R) -> R {
        let mut items = self.items.lock();
        let result = change(&mut items);
        self.len.store(items.len(), Relaxed);
        result
    }
}
