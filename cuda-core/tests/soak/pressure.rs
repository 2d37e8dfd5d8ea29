//! The pressure callback of the device's budget, which all threads share.
//!
//! Any program can lower the budget's limit, and any other program's allocation can then run into
//! it. The callback makes such an allocation succeed in the end, as a server's would: it drops a
//! spare container, or else raises the limit.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use cuda_core::{Device, MemoryBudget, Shortage, ShortageKind};

use crate::container::Container;
use crate::random::{MAX_SIZE, MIB};

/// The lowest limit. No request is larger, because the callback would not be asked about that.
pub(crate) const MIN_LIMIT: usize = 4 * MAX_SIZE;
const MAX_SPARE_CONTAINERS: usize = 4;

thread_local! {
    /// While this thread's requests are to fail, this counts the callback's calls for them.
    static REFUSALS: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Keeps the callback installed. Dropping it removes the callback and the limit.
pub(crate) struct Pressure(Arc<State>);

struct State {
    budget: MemoryBudget,
    spare: Mutex<Vec<Container>>,
    /// How many changes of the limit have begun, and how many have ended.
    changes_begun: AtomicU64,
    changes_ended: AtomicU64,
    calls: AtomicU64,
}

impl Pressure {
    pub(crate) fn install(device: &Device) -> Self {
        let state = Arc::new(State {
            budget: MemoryBudget::of(device),
            spare: Mutex::default(),
            changes_begun: AtomicU64::new(0),
            changes_ended: AtomicU64::new(0),
            calls: AtomicU64::new(0),
        });
        let shared = state.clone();
        state.budget.on_pressure(move |shortage| shared.make_room(shortage));
        Self(state)
    }

    /// Sets the limit. Returns a function that says whether that limit has certainly applied ever
    /// since.
    pub(crate) fn set_limit(&self, limit: Option<usize>) -> impl Fn() -> bool {
        let change = self.0.set_limit(limit);
        move || change == Some(self.0.changes_begun.load(SeqCst))
    }

    /// Runs `work`, for which the callback makes no room. Also returns how often it was called.
    pub(crate) fn refusing<R>(&self, work: impl FnOnce() -> R) -> (R, u32) {
        REFUSALS.set(Some(0));
        let result = work();
        (result, REFUSALS.take().unwrap_or_default())
    }

    /// Keeps `container` until the callback needs its memory, unless enough are kept already.
    pub(crate) fn keep_spare(&self, container: Container) {
        let mut spare = self.0.spare.lock().unwrap();
        if spare.len() < MAX_SPARE_CONTAINERS {
            spare.push(container);
        }
    }

    /// Returns how often the callback has made room since this was last asked.
    pub(crate) fn take_calls(&self) -> u64 {
        self.0.calls.swap(0, SeqCst)
    }
}

impl State {
    /// Returns the number of this change, unless another change overlapped its start.
    fn set_limit(&self, limit: Option<usize>) -> Option<u64> {
        let earlier = self.changes_begun.fetch_add(1, SeqCst);
        let is_alone = self.changes_ended.load(SeqCst) == earlier;
        self.budget.set_limit(limit);
        self.changes_ended.fetch_add(1, SeqCst);
        is_alone.then_some(earlier + 1)
    }

    fn make_room(&self, shortage: &Shortage) -> bool {
        if let Some(count) = REFUSALS.get() {
            REFUSALS.set(Some(count + 1));
            return false;
        }
        if shortage.kind != ShortageKind::Budget {
            return false;
        }
        self.calls.fetch_add(1, SeqCst);
        let spare = self.spare.lock().unwrap().pop();
        if spare.is_none() {
            self.set_limit(Some(shortage.limit.max(shortage.held) + shortage.requested + 8 * MIB));
        }
        true
    }
}

impl Drop for Pressure {
    fn drop(&mut self) {
        self.0.budget.set_limit(None);
        self.0.budget.on_pressure(|_| false);
    }
}
