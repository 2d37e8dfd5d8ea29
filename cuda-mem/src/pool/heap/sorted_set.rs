//! A set of extents, ordered by size and then by address. It is a sorted vector of short, sorted
//! vectors, which are called leaves.
//!
//! It is used in place of `BTreeMap` because it is faster in a pool that has many free blocks of
//! similar size, and no slower in other pools. The commonest operations are to take the smallest
//! extent and to put it back. Here those are a `pop` and a `push`, whereas a B-tree walks down from
//! its root and shifts the rest of a leaf each time.

use std::iter;

use super::node::{Extent, key};

/// A leaf that grows beyond this length is split in two.
const MAX_LEAF_LEN: usize = 64;

/// The leaves, and the extents in each leaf, are in descending order. That puts the smallest
/// extents, which change most often, at the end of a vector.
#[derive(Default)]
pub(super) struct SortedSet {
    /// The leaf with the smallest extents, whose index is `upper.len()`. It is empty only if the
    /// whole set is.
    lowest: Vec<Extent>,
    /// The other leaves, each with the lowest key that belongs in it. None of them is empty.
    upper: Vec<(u128, Vec<Extent>)>,
}

/// Counts the extents of `leaf` whose keys are at least `key`.
#[inline]
fn count_from(leaf: &[Extent], key: u128) -> usize {
    leaf.partition_point(|extent| extent.key() >= key)
}

impl SortedSet {
    #[inline]
    pub(super) fn first(&self) -> Option<&Extent> {
        self.lowest.last()
    }

    pub(super) fn last(&self) -> Option<&Extent> {
        self.leaf(0).first()
    }

    /// Returns the first extent whose key is at least `key`.
    #[inline(never)]
    pub(super) fn first_from(&self, key: u128) -> Option<&Extent> {
        let index = self.leaf_index(key);
        let leaf = self.leaf(index);
        match count_from(leaf, key) {
            0 => self.leaf(index.checked_sub(1)?).last(),
            count => leaf.get(count - 1),
        }
    }

    /// Iterates over the extents of at least `size` bytes, in ascending order.
    pub(super) fn fits(&self, size: u64) -> impl Iterator<Item = Extent> {
        let next = |extent: &&Extent| self.first_from(extent.key() + 1);
        iter::successors(self.first_from(key(size, 0)), next).copied()
    }

    #[inline]
    pub(super) fn insert(&mut self, extent: Extent) {
        let index = self.leaf_index(extent.key());
        let leaf = self.leaf_mut(index);
        // `Vec::insert` calls `memmove` even with nothing to move, so push where that is enough.
        match leaf.last() {
            Some(smallest) if smallest.key() < extent.key() => {
                leaf.insert(count_from(leaf, extent.key()), extent)
            }
            _ => leaf.push(extent),
        }
        if leaf.len() > MAX_LEAF_LEN {
            let upper_half = Vec::from_iter(leaf.drain(..MAX_LEAF_LEN / 2));
            let lowest_key = upper_half[MAX_LEAF_LEN / 2 - 1].key();
            self.upper.insert(index, (lowest_key, upper_half));
        }
    }

    #[inline]
    pub(super) fn pop_first(&mut self) -> Option<Extent> {
        let first = self.lowest.pop();
        self.remove_leaf_if_empty(self.upper.len());
        first
    }

    /// Removes the extent with this key, which must be in the set.
    #[inline]
    pub(super) fn remove(&mut self, key: u128) {
        let index = self.leaf_index(key);
        let leaf = self.leaf_mut(index);
        if leaf.pop_if(|smallest| smallest.key() == key).is_none() {
            leaf.remove(count_from(leaf, key) - 1);
        }
        self.remove_leaf_if_empty(index);
    }

    #[inline]
    fn remove_leaf_if_empty(&mut self, index: usize) {
        if !self.upper.is_empty() && self.leaf(index).is_empty() {
            if index < self.upper.len() {
                self.upper.remove(index);
            } else {
                self.lowest = self.upper.remove(index - 1).1;
            }
        }
    }

    /// Returns the index of the leaf that `key` belongs in.
    #[inline]
    fn leaf_index(&self, key: u128) -> usize {
        match self.upper.last() {
            Some((bound, _)) if key >= *bound => {
                self.upper.partition_point(|(bound, _)| *bound > key)
            }
            _ => self.upper.len(),
        }
    }

    #[inline]
    fn leaf(&self, index: usize) -> &[Extent] {
        self.upper.get(index).map_or(&self.lowest, |(_, leaf)| leaf)
    }

    #[inline]
    fn leaf_mut(&mut self, index: usize) -> &mut Vec<Extent> {
        self.upper.get_mut(index).map_or(&mut self.lowest, |(_, leaf)| leaf)
    }
}
