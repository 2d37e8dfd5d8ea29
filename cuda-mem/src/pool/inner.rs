//! What the clones of a pool share: its options, its shards (each stream's part of the pool) and
//! its backing (where the pool gets its memory).

use std::sync::Arc;

use cuda_driver::{Device, MemoryKind};
use cuda_sys::Shortage;
use scopeguard::ScopeGuard;

use super::backing::Backing;
use super::shards::{Shards, StateGuard};
use crate::budget::{Account, Holder, PressureCallback};
use crate::nesting::unless_nested;
use crate::resource::MemoryResource;

/// A pool with its destructor. The destructor gets the pool by value, because it may have to defer
/// its work to a thread that is allowed to call the driver.
pub(super) type SharedPool = ScopeGuard<PoolInner, fn(PoolInner)>;

pub(super) struct PoolInner {
    pub(super) device: Device,
    /// The budget of `device`.
    pub(super) account: &'static Account,
    /// Whose the pool's memory is in that budget, unless it comes from `upstream`.
    pub(super) holder: Holder,
    /// The resource given to `PoolBuilder::upstream`, if any.
    pub(super) upstream: Option<Arc<dyn MemoryResource>>,
    pub(super) kind: MemoryKind,
    pub(super) shards: Shards,
    pub(super) backing: Backing,
    /// What the pool's memory comes in multiples of: a page if it maps that, and otherwise a
    /// granule.
    pub(super) page_size: u64,
    pub(super) release_threshold: Option<u64>,
    pub(super) may_wait: bool,
    pub(super) on_pressure: Option<Box<PressureCallback>>,
}

impl PoolInner {
    /// Returns how much more the pool may hold under its own limit and that of the budget.
    #[inline]
    pub(super) fn room(&self, state: &StateGuard) -> u64 {
        let in_budget = if self.upstream.is_none() { self.account.room() } else { usize::MAX };
        state.room().min(in_budget as u64)
    }

    /// Calls the pool's pressure callback, unless this request comes from that callback. Returns
    /// whether the request should be repeated.
    pub(super) fn ask_callback(&self, shortage: &Shortage) -> bool {
        let Some(on_pressure) = &self.on_pressure else { return false };
        unless_nested(self, || on_pressure(shortage)) == Some(true)
    }
}
