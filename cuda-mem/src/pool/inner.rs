//! What the clones of a pool share: its options, its shards (each stream's part of the pool) and
//! its backing (where the pool gets its memory).

use std::sync::Arc;

use cuda_driver::{Device, MemoryKind};
use cuda_sys::Shortage;
use scopeguard::ScopeGuard;

use super::backing::Backing;
use super::checked_mutex::CheckedMutex;
use super::shards::Shards;
use crate::resource::MemoryResource;

pub(super) type PressureCallback = Box<dyn Fn(&Shortage) -> bool + Send + Sync>;

/// A pool with its destructor. The destructor gets the pool by value, because it may have to defer
/// its work to a thread that is allowed to call the driver.
pub(super) type SharedPool = ScopeGuard<PoolInner, fn(PoolInner)>;

pub(super) struct PoolInner {
    pub(super) device: Device,
    /// The resource given to `PoolBuilder::upstream`, if any. `backing` holds it too, but is locked
    /// while the pool grows, and `is_reachable_from` should not wait for that lock.
    pub(super) upstream: Option<Arc<dyn MemoryResource>>,
    pub(super) kind: MemoryKind,
    pub(super) shards: Shards,
    pub(super) backing: CheckedMutex<Backing>,
    pub(super) release_threshold: Option<u64>,
    pub(super) may_wait: bool,
    pub(super) on_pressure: Option<PressureCallback>,
}
