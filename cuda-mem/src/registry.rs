//! The list of all `Pool`s in the process, through which other code makes them release memory.

use std::ptr;
use std::sync::{Arc, Weak};

use cuda_driver::{Device, Pending, ext};
use cuda_sys::ext::{Mutex, rank};

/// What the registry needs of a pool. The registry does not name the pool's type, because resources
/// that a pool is built on use the registry too.
pub(crate) trait Trimmable: Send + Sync {
    /// Whether the pool's memory is the device memory of `device`.
    fn holds_memory_of(&self, device: &Device) -> bool;

    /// The size that the pool is trimmed to after the host has waited for the device, if any.
    fn release_threshold(&self) -> Option<u64>;

    /// Returns the bytes that trimming could release, and the work that it would have to wait for.
    /// Returns `None` while the pool is growing or shrinking, perhaps further up this thread's
    /// stack.
    fn releasable(&self) -> Option<(u64, Pending)>;

    /// Releases memory whose work has finished, until the pool holds at most `keep` bytes. Returns
    /// the number of bytes released. Does nothing while the pool is growing or shrinking.
    fn release_idle(&self, keep: u64) -> u64;
}

static POOLS: Mutex<Vec<Weak<dyn Trimmable>>, { rank::POOL_REGISTRY }> = Mutex::new(Vec::new());

pub(crate) fn register(pool: Arc<dyn Trimmable>) {
    let mut pools = POOLS.lock();
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(&pool));
    drop(pools);
    if pool.release_threshold().is_some() {
        ext::reclaim::trim_in_each_pass(release_above_thresholds);
    }
}

/// Returns the live pools, newest first. A pool is newer than its upstream, so what it releases can
/// then be released by the upstream too.
fn live_pools() -> Vec<Arc<dyn Trimmable>> {
    POOLS.lock().iter().rev().filter_map(Weak::upgrade).collect()
}

/// Trims each pool to its release threshold. Returns whether any pool has a threshold.
fn release_above_thresholds() -> bool {
    let mut has_thresholds = false;
    for pool in live_pools() {
        if let Some(threshold) = pool.release_threshold() {
            pool.release_idle(threshold);
            has_thresholds = true;
        }
    }
    has_thresholds
}

/// Tries to free `lacking` bytes on a full device, by trimming its pools other than `except` and by
/// freeing memory that has been dropped. Blocks only if the idle memory is not enough.
///
/// Returns false, and frees nothing, if all of that together is less than `lacking`.
pub(crate) fn make_room(device: &Device, lacking: u64, except: Option<&dyn Trimmable>) -> bool {
    let dropped = ext::reclaim::bytes_to_reclaim(device) as u64;
    let mut pools = live_pools();
    pools.retain(|pool| {
        let is_excepted = except.is_some_and(|except| ptr::addr_eq(except, Arc::as_ptr(pool)));
        pool.holds_memory_of(device) && !is_excepted
    });
    let releasable = Vec::from_iter(pools.iter().filter_map(|pool| pool.releasable()));
    if releasable.iter().map(|(bytes, _)| bytes).sum::<u64>() + dropped < lacking {
        return false;
    }
    let release_idle = || pools.iter().map(|pool| pool.release_idle(0)).sum::<u64>();
    let released = release_idle();
    if released < lacking {
        ext::reclaim::reclaim_all(device);
    }
    if released + dropped < lacking && releasable.iter().all(|(_, work)| work.wait().is_ok()) {
        release_idle();
    }
    true
}
