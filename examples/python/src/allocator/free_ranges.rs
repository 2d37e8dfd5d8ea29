//! A set of free ranges of addresses, which merges neighbours and allocates by best fit.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(super) struct FreeRanges {
    /// The end of each range, by its start.
    ends: BTreeMap<u64, u64>,
    /// The size and the start of each range.
    by_size: BTreeSet<(u64, u64)>,
    /// The addresses that no range may lie across.
    boundaries: BTreeSet<u64>,
}

impl FreeRanges {
    /// Keeps the ranges on the two sides of `address` from merging.
    pub(super) fn add_boundary(&mut self, address: u64) {
        self.boundaries.insert(address);
    }

    /// Adds a range that overlaps none of the others.
    pub(super) fn add(&mut self, Range { mut start, mut end }: Range<u64>) {
        if let Some((&before, &before_end)) = self.ends.range(..start).next_back()
            && before_end == start
            && !self.boundaries.contains(&start)
        {
            self.remove(before..start);
            start = before;
        }
        if let Some(&after_end) = self.ends.get(&end)
            && !self.boundaries.contains(&end)
        {
            self.remove(end..after_end);
            end = after_end;
        }
        self.insert(start..end);
    }

    /// Takes `size` bytes from the smallest range that has them, and returns their address.
    pub(super) fn take_best_fit(&mut self, size: u64) -> Option<u64> {
        let &(_, start) = self.by_size.range((size, 0)..).next()?;
        self.take(start..start + size).then_some(start)
    }

    /// Takes `wanted` if all of it is free, and returns whether it was.
    pub(super) fn take(&mut self, wanted: Range<u64>) -> bool {
        let candidate = self.ends.range(..=wanted.start).next_back();
        let Some((&start, &end)) = candidate.filter(|&(_, &end)| end >= wanted.end) else {
            return false;
        };
        self.remove(start..end);
        self.insert(start..wanted.start);
        self.insert(wanted.end..end);
        true
    }

    fn insert(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.ends.insert(range.start, range.end);
            self.by_size.insert((range.end - range.start, range.start));
        }
    }

    fn remove(&mut self, range: Range<u64>) {
        self.ends.remove(&range.start);
        self.by_size.remove(&(range.end - range.start, range.start));
    }
}
