//! A set of ranges in order of size and address: a sorted list of short, sorted leaves. Taking and
//! putting back the least, which a pool does most, is a pop and a push.

use std::iter;

use super::Place;

/// A leaf with more entries is split.
const LEAF: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) size: u64,
    pub(crate) address: u64,
    pub(crate) place: Place,
}

/// Orders ranges so that the least that is large enough is the best fit.
#[inline]
pub(super) fn key(size: u64, address: u64) -> u128 {
    u128::from(size) << 64 | u128::from(address)
}

impl Entry {
    #[inline]
    pub(super) fn key(&self) -> u128 {
        key(self.size, self.address)
    }
}

/// Everything is kept with the least last, which is where most changes are.
#[derive(Default)]
pub(super) struct Sorted {
    /// The leaf of the least entries. Empty only if the set is.
    least: Vec<Entry>,
    /// The other leaves, none empty, each with the lowest key that belongs in it.
    more: Vec<(u128, Vec<Entry>)>,
}

/// How many entries of `leaf` are not below `key`.
#[inline]
fn count_from(leaf: &[Entry], key: u128) -> usize {
    leaf.partition_point(|entry| entry.key() >= key)
}

impl Sorted {
    #[inline]
    pub(super) fn least(&self) -> Option<&Entry> {
        self.least.last()
    }

    /// Every entry of at least `size`, the least first.
    pub(super) fn fits(&self, size: u64) -> impl Iterator<Item = Entry> {
        let next = |entry: &&Entry| self.first_from(entry.key() + 1);
        iter::successors(self.first_from(key(size, 0)), next).copied()
    }

    pub(super) fn greatest(&self) -> Option<&Entry> {
        self.leaf(0).first()
    }

    #[inline]
    pub(super) fn pop_least(&mut self) -> Option<Entry> {
        let least = self.least.pop();
        self.drop_if_empty(self.more.len());
        least
    }

    /// The least entry that is not below `key`.
    #[inline(never)]
    pub(super) fn first_from(&self, key: u128) -> Option<&Entry> {
        let index = self.index_of(key);
        let leaf = self.leaf(index);
        leaf[..count_from(leaf, key)].last().or_else(|| self.leaf(index.checked_sub(1)?).last())
    }

    #[inline]
    pub(super) fn insert(&mut self, entry: Entry) {
        let index = self.index_of(entry.key());
        let leaf = self.leaf_mut(index);
        // `insert` and `remove` call `memmove` even with nothing to move.
        match leaf.last() {
            Some(least) if least.key() < entry.key() => {
                leaf.insert(count_from(leaf, entry.key()), entry)
            }
            _ => leaf.push(entry),
        }
        if leaf.len() > LEAF {
            let greater = Vec::from_iter(leaf.drain(..LEAF / 2));
            self.more.insert(index, (greater[LEAF / 2 - 1].key(), greater));
        }
    }

    /// The entry must be there.
    #[inline]
    pub(super) fn remove(&mut self, key: u128) {
        let index = self.index_of(key);
        let leaf = self.leaf_mut(index);
        if leaf.pop_if(|least| least.key() == key).is_none() {
            leaf.remove(count_from(leaf, key) - 1);
        }
        self.drop_if_empty(index);
    }

    #[inline]
    fn drop_if_empty(&mut self, index: usize) {
        if !self.more.is_empty() && self.leaf(index).is_empty() {
            if index < self.more.len() {
                self.more.remove(index);
            } else {
                self.least = self.more.remove(index - 1).1;
            }
        }
    }

    /// The leaf that `key` belongs in. `least` comes after all of `more`.
    #[inline]
    fn index_of(&self, key: u128) -> usize {
        match self.more.last() {
            Some((lowest, _)) if key >= *lowest => self.more.partition_point(|leaf| leaf.0 > key),
            _ => self.more.len(),
        }
    }

    #[inline]
    fn leaf(&self, index: usize) -> &[Entry] {
        self.more.get(index).map_or(&self.least, |(_, leaf)| leaf)
    }

    #[inline]
    fn leaf_mut(&mut self, index: usize) -> &mut Vec<Entry> {
        self.more.get_mut(index).map_or(&mut self.least, |(_, leaf)| leaf)
    }
}
