//! The list of all pools and arenas in the process, through which other code makes them release
//! their idle memory.

use std::ptr;
use std::sync::{Arc, Weak};

use cuda_driver::{Pending, ext};
use cuda_sys::ext::{Mutex, rank};

use super::account::{Account, Holder};

/// What the budget needs of a pool or an arena. It does not name their types, because the resources
/// that they are built on use the budget too.
pub(crate) trait Cache: Send + Sync {
    /// The budget of the device whose memory the cache has, or `None` if that is not device memory.
    fn account(&self) -> Option<&'static Account>;

    /// Returns the bytes that the cache could release, and the work that it would have to wait for.
    /// Returns `None` if it cannot release anything now, because it is being used, perhaps further
    /// up this thread's stack.
    fn releasable(&self) -> Option<(u64, Pending)>;

    /// Releases memory whose work has finished, until the cache holds at most `keep` bytes.
    fn release_idle(&self, keep: u64);

    /// The size that the cache is trimmed to after the host has waited for the device, if any.
    fn release_threshold(&self) -> Option<u64> {
        None
    }

    /// If the cache counts its live bytes itself, returns whose they are, their number and its
    /// peak.
    fn live_bytes(&self) -> Option<(Holder, usize, usize)> {
        None
    }

    /// Lowers the peaks that the cache keeps to their current figures.
    fn reset_peaks(&self) {}
}

static CACHES: Mutex<Vec<Weak<dyn Cache>>, { rank::CACHES }> = Mutex::new(Vec::new());

pub(crate) fn register(cache: Arc<dyn Cache>) {
    let mut caches = CACHES.lock();
    // Remove the caches that have been dropped before the list has to grow.
    if caches.len() == caches.capacity() {
        caches.retain(|cache| cache.strong_count() > 0);
    }
    caches.push(Arc::downgrade(&cache));
    drop(caches);
    if cache.release_threshold().is_some() {
        trim_in_each_pass();
    }
}

/// Makes each pass of cleaning up release what lies above a release threshold or a budget's limit.
pub(super) fn trim_in_each_pass() {
    ext::reclaim::trim_in_each_pass(release_excess);
}

/// Returns the live caches, newest first. A pool is newer than its upstream, so what it releases
/// can then be released by the upstream too.
fn live_caches() -> Vec<Arc<dyn Cache>> {
    CACHES.lock().iter().rev().filter_map(Weak::upgrade).collect()
}

/// Returns the live caches whose memory is in `account`, newest first.
pub(super) fn caches_of(account: &Account) -> Vec<Arc<dyn Cache>> {
    let mut caches = live_caches();
    caches.retain(|cache| cache.account().is_some_and(|own| ptr::eq(own, account)));
    caches
}

/// Trims each cache to its release threshold, or completely if its budget is over its limit.
/// Returns whether any cache has such a size to keep to.
fn release_excess() -> bool {
    let mut has_bounds = false;
    for cache in live_caches() {
        let is_over_limit = cache.account().is_some_and(Account::is_over_limit);
        if let Some(keep) = if is_over_limit { Some(0) } else { cache.release_threshold() } {
            cache.release_idle(keep);
            has_bounds = true;
        }
    }
    has_bounds
}
