//! How much the pool holds before it stops growing freely.
//!
//! The *ceiling* lies a little above the most that has been live. A pool that would pass it makes
//! blocks out of its ready spare units, and grows only by what those lack.

use crate::pool::shards::StateGuard;

/// The ceiling is at most this many eighths above the peak of live bytes.
const MAX_SLACK_EIGHTHS: u64 = 5;
/// The ceiling is at least this far above the peak.
const MIN_SLACK: u64 = 64 << 20;

/// The device's memory divided by this is the most that the pool holds only to avoid waits.
const WAIT_AVOIDANCE_DIVISOR: u64 = 8;

/// Returns the most bytes that will have been live once a block of `size` bytes has been allocated.
#[inline]
fn peak_demand(state: &mut StateGuard, size: u64) -> u64 {
    state.live().saturating_add(size).max(state.peak_demand)
}

/// Returns the ceiling for a request of `size` bytes. It has an eighth of slack for each stream,
/// because each stream's heap has free memory of its own.
pub(super) fn of_mapped_pool(state: &mut StateGuard, size: u64) -> u64 {
    let eighths = state.streams_with_large_blocks().clamp(1, MAX_SLACK_EIGHTHS);
    with_slack(peak_demand(state, size), eighths)
}

/// Returns the lowest ceiling that any pool has, which is quicker to work out.
#[inline]
pub(super) fn lowest(state: &mut StateGuard, size: u64) -> u64 {
    with_slack(peak_demand(state, size), 1)
}

/// A pool of slabs always has the most slack, because exchanging a slab costs far more than moving
/// a chunk.
pub(super) fn of_slabs(state: &mut StateGuard, size: u64) -> u64 {
    with_slack(peak_demand(state, size), MAX_SLACK_EIGHTHS)
}

/// Whether the pool may grow by `size` bytes only so that nothing has to wait. `device_size` is the
/// size of the device's memory.
#[inline]
pub(super) fn may_avoid_wait(state: &mut StateGuard, size: u64, device_size: u64) -> bool {
    let allowance = device_size / WAIT_AVOIDANCE_DIVISOR;
    state.held.saturating_add(size) <= peak_demand(state, size).saturating_add(allowance)
}

fn with_slack(peak: u64, eighths: u64) -> u64 {
    peak.saturating_add((peak / 8 * eighths).max(MIN_SLACK))
}
