//! Chooses which entries to evict. The cache uses the same policy in memory and on disk.

/// Chooses the least recently used entries to evict, so that `incoming` more bytes fit in `limit`.
/// This leaves a tenth of the limit free, so that eviction is rarely needed.
///
/// Each of `entries` pairs a value that sorts by last use with the entry's size. Returns the values
/// of the entries to evict, oldest first, and the total size of the remaining entries.
pub(super) fn choose<T: Ord>(
    mut entries: Vec<(T, u64)>,
    limit: u64,
    incoming: u64,
) -> (Vec<T>, u64) {
    let target = limit - limit / 10;
    let mut remaining: u64 = entries.iter().map(|(_, bytes)| bytes).sum();
    let mut evicted = Vec::new();
    entries.sort();
    for (last_use, bytes) in entries {
        if remaining + incoming <= target {
            break;
        }
        remaining -= bytes;
        evicted.push(last_use);
    }
    (evicted, remaining)
}
