//! Whether an allocation holds the values that its user expects.
//!
//! Ordinary work runs in the order in which it is queued, so once a fill has been queued, later
//! work can rely on its values. Captured work runs later, or never. That gives four ways in which
//! safe code could read values that it does not expect:
//!
//! 1. A buffer that a capture allocates has no values until the capture's work is queued.
//! 2. Nor have the new elements of a buffer that a capture grows.
//! 3. Graphs that share an arena reuse its bytes, so one graph's replay can overwrite a buffer of
//!    another.
//! 4. A buffer that moves to a larger block leaves graphs and bindings pointing at the old one.
//!
//! An allocation to which one of these happens gets a [`Validity`]. Its uses are checked against
//! that, and one that would see wrong values fails. An allocation that several buffers share after
//! a split also gets a validity. Other allocations have none, and pay nothing. `docs/graphs.md`
//! lists the rules as users see them.
//!
//! A validity has two parts. The [`Origin`] says which capture allocated the buffer, if any did,
//! and what that capture does with it. The [`ValidityState`] says what is wrong with the buffer
//! now, and has the rules for which uses fail. `cuda-graph` updates both as captures end and as
//! graphs are launched or dropped.
//!
//! A *step* is a capture whose work is queued as soon as it ends. A *kept graph* is one that the
//! user holds and may launch at any time. Whether a kept graph is affected by a move or a growth
//! depends on which came first, and the [`revision()`] counter tells that.

mod origin;
mod revision;
mod state;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use cuda_sys::Result;
use cuda_sys::ext::{Mutex, rank};

use crate::ordering::Access;

pub use origin::Origin;
pub use revision::revision;
pub use state::{MissingValues, Replay, ValidityState};

/// The reasons why uses of one allocation may have to fail.
#[derive(Default)]
pub struct Validity {
    /// The capture that allocated the memory, if one did.
    pub origin: Option<Origin>,
    /// False while `state` allows every use, so that a check can skip the lock. It changes only
    /// under the lock.
    needs_check: AtomicBool,
    state: Mutex<ValidityState, { rank::VALIDITY }>,
}

impl Validity {
    /// Creates the validity of a buffer that an open capture has just allocated.
    pub fn allocated_in(origin: Origin) -> Self {
        let mut state = ValidityState::default();
        state.missing = Some(MissingValues::CaptureIsOpen);
        Self { origin: Some(origin), needs_check: AtomicBool::new(true), state: Mutex::new(state) }
    }

    /// Whether some use of the allocation could fail. This takes no lock.
    #[inline]
    pub fn needs_check(&self) -> bool {
        self.needs_check.load(Acquire)
    }

    /// Returns the origin, if the capture with this id allocated the memory.
    #[inline]
    pub fn origin_in(&self, capture: u64) -> Option<&Origin> {
        self.origin.as_ref().filter(|origin| origin.capture == capture)
    }

    /// Runs `change` under the lock, and then updates what is derived from the state.
    pub fn change<R>(&self, change: impl FnOnce(&mut ValidityState) -> R) -> R {
        let state = &mut *self.state.lock();
        let result = change(state);
        if state.missing.is_none() {
            state.is_being_replaced = false;
        }
        self.needs_check.store(state.needs_check(), Release);
        result
    }

    /// Notes that another graph's replay has used the allocation's bytes for something else.
    pub fn set_overwritten(&self) {
        let previous = self.change(|state| {
            state.is_being_replaced = false;
            state.missing.replace(MissingValues::Overwritten)
        });
        if previous != Some(MissingValues::Overwritten) {
            revision::next_revision();
        }
    }

    /// Notes that several buffers are parts of the allocation.
    pub(super) fn set_split(&self) {
        self.change(|state| state.is_split = true);
    }

    /// Notes that a buffer has moved out of the allocation.
    pub(super) fn set_moved(&self) {
        // The flag is set first, and the revision rises under the lock. So a thread that sees the
        // new revision takes the lock, and finds the new state.
        self.change(|state| {
            self.needs_check.store(true, Release);
            state.moved_at = revision::next_revision();
        });
    }

    /// Fails if the graph whose capture allocated the memory cannot be replayed.
    pub fn check_for_own_graph(&self) -> Result<()> {
        let is_input = self.origin.as_ref().is_some_and(Origin::is_input);
        self.state.lock().check_for_own_graph(is_input)
    }

    /// Fails if a use with `access` would see wrong values, or would be lost. `replay` describes
    /// the graph that makes the use, if a graph does.
    #[cold]
    pub(super) fn check(&self, access: Access, replay: Option<Replay>) -> Result<()> {
        self.state.lock().check(self.origin.as_ref(), access, replay)
    }

    /// Notes that a write which has passed its [`check`](Self::check) has been queued. Unless it is
    /// by the buffer's own graph, that gives the buffer its values.
    #[cold]
    pub(super) fn note_write(&self, replay: Option<Replay>) {
        if self.origin.as_ref().is_some_and(|origin| !state::includes(replay, origin.capture)) {
            self.change(|state| state.missing = None);
        }
    }
}
