//! All of the process's pools, for what reaches them from outside.

use std::sync::{Arc, Mutex, Weak};

use cuda_driver::{Device, MemoryKind};

use super::{Core, Shared};
use crate::ext;

static POOLS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) fn register(pool: &Arc<Shared>) {
    let mut pools = ext::lock(&POOLS);
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(pool));
    drop(pools);
    if pool.release_threshold.is_some() {
        ext::trim_in_each_pass(release_above_thresholds);
    }
}

/// The newest first, since an upstream is older than the pools that it serves.
fn all() -> Vec<Arc<Shared>> {
    ext::lock(&POOLS).iter().rev().filter_map(Weak::upgrade).collect()
}

/// Says whether any pool has a threshold.
fn release_above_thresholds() -> bool {
    let mut has_thresholds = false;
    for pool in all() {
        if let Some(threshold) = pool.release_threshold {
            pool.release_idle(threshold);
            has_thresholds = true;
        }
    }
    has_thresholds
}

/// Trims the pools of the device's memory, but for `asker`, and frees what has been dropped, if
/// that comes to `lacking` bytes, and says whether it did. Blocks only if what is idle is not enough.
pub(crate) fn make_room(device: &Device, lacking: u64, asker: Option<&Core>) -> bool {
    let (dropped, mut pools) = (ext::bytes_to_reclaim(device) as u64, all());
    pools.retain(|pool| {
        pool.kind == MemoryKind::Device
            && pool.device.ordinal() == device.ordinal()
            && !asker.is_some_and(|asker| std::ptr::eq(asker, &***pool))
    });
    let spare = Vec::from_iter(pools.iter().filter_map(|pool| pool.spare()));
    if spare.iter().map(|(bytes, _)| bytes).sum::<u64>() + dropped < lacking {
        return false;
    }
    let release = || pools.iter().map(|pool| pool.release_idle(0)).sum::<u64>();
    let released = release();
    if released < lacking {
        ext::reclaim_all(device);
    }
    if released + dropped < lacking && spare.iter().all(|(_, work)| work.wait().is_ok()) {
        release();
    }
    true
}
