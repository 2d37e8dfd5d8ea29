//! A heap's free nodes, ordered by size and then by address, for finding the best fit.
//!
//! Sizes are divided into classes, and a two-level bitmap says which classes have free nodes. The
//! smallest few nodes of a class form a sorted linked list. Any others go into the class's
//! *overflow set*, so that no list is ever long.

use std::{hint, mem};

use super::node::{END, Extent, GRANULE, Link, Node, NodeId, key};
use super::sorted_set::SortedSet;

/// The sizes from one power of two to the next are divided into this many classes.
const CLASSES_PER_DOUBLING: u64 = 128;
const CLASSES: usize = 4096;
const MAX_LIST_LEN: u16 = 6;
/// A flag in [`Class::len`]. Keeping it there lets one comparison test for "the list is full or the
/// class has overflowed".
const HAS_OVERFLOW: u16 = 1 << 8;

#[derive(Clone, Copy)]
struct Class {
    /// The head of the list. It is `END` only if the overflow set is empty too.
    first: Link,
    /// The length of the list, plus `HAS_OVERFLOW` if the overflow set is not empty.
    len: u16,
}

pub(super) struct Bins {
    /// One bit for each word of `occupied` that is not 0.
    occupied_words: u64,
    /// One bit for each class that is not empty.
    occupied: [u64; CLASSES / 64],
    classes: Box<[Class; CLASSES]>,
    /// The overflow sets, by class, up to the highest class that has needed one. Every node in a
    /// set sorts after every node in the list of its class.
    overflow: Vec<SortedSet>,
}

/// Returns the class of a size. A larger size never has a lower class.
#[inline(always)]
fn class_of(size: u64) -> usize {
    let granules = size / GRANULE;
    let shift = (granules | CLASSES_PER_DOUBLING).ilog2() - CLASSES_PER_DOUBLING.ilog2();
    let class = u64::from(shift) * CLASSES_PER_DOUBLING + (granules >> shift);
    (class as usize).min(CLASSES - 1)
}

// Where a class is taken `% CLASSES` below, that changes nothing but saves a bounds check.
impl Bins {
    pub(super) fn new() -> Self {
        // Few classes are ever used, and zeroed memory need not be touched until then.
        // SAFETY: a class of zeros is an empty one, because `END` is 0.
        let classes = unsafe { Box::new_zeroed().assume_init() };
        Self { occupied_words: 0, occupied: [0; _], classes, overflow: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, nodes: &mut [Node], link: Link) {
        let node = &mut nodes[link];
        let class = class_of(node.size);
        node.class = class as u16;
        self.occupied[class / 64] |= 1 << (class % 64);
        self.occupied_words |= 1 << (class / 64);
        if self.classes[class].len < MAX_LIST_LEN {
            self.add_to_list(nodes, class, link);
        } else {
            self.insert_with_overflow(nodes, class, link);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, nodes: &mut [Node], link: Link) {
        let class = usize::from(nodes[link].class) % CLASSES;
        if self.classes[class].len >= HAS_OVERFLOW {
            return self.remove_with_overflow(nodes, class, link);
        }
        self.remove_from_list(nodes, class, link);
        // Clear the bits of a class that has become empty, without a branch.
        let word = &mut self.occupied[class / 64];
        *word ^= u64::from(self.classes[class].first == END) << (class % 64);
        self.occupied_words ^= u64::from(*word == 0) << (class / 64);
    }

    /// Returns the first node that does not sort before a range of `size` bytes at `address`.
    #[inline(always)]
    pub(super) fn first_from(&self, nodes: &[Node], size: u64, address: u64) -> Option<Link> {
        let class = class_of(size);
        let Class { first: mut link, len } = self.classes[class];
        while nodes[link].key() < key(size, address) {
            link = nodes[link].next;
        }
        if link != END {
            return Some(link);
        }
        if len >= HAS_OVERFLOW
            && let Some(extent) = self.overflow[class].first_from(key(size, address))
        {
            return Some(Link::new(nodes, extent.first.node));
        }
        Some(self.classes[self.next_occupied(class)?].first)
    }

    /// Returns the lowest class above `class` that is not empty. Whether that is in the same word
    /// of the bitmap is hard to predict, so no branch depends on it.
    #[inline(always)]
    fn next_occupied(&self, class: usize) -> Option<usize> {
        let word = class / 64;
        let rest_of_word = self.occupied[word] & (!1 << (class % 64));
        let is_in_word = rest_of_word != 0;
        let candidates = (self.occupied_words & (!1 << word)) | (u64::from(is_in_word) << word);
        let found = candidates.trailing_zeros() as usize;
        let bits = hint::select_unpredictable(is_in_word, rest_of_word, *self.occupied.get(found)?);
        Some((found * 64 + bits.trailing_zeros() as usize) % CLASSES)
    }

    /// Returns the size of the largest node, or 0 if there is none.
    #[inline]
    pub(super) fn largest(&self, nodes: &[Node]) -> u64 {
        let Some(word) = self.occupied_words.checked_ilog2() else { return 0 };
        let class = word as usize * 64 + self.occupied[word as usize].ilog2() as usize;
        match self.overflow.get(class).and_then(SortedSet::last) {
            Some(extent) => extent.size,
            None => nodes[self.last_in_list(nodes, class)].size,
        }
    }

    #[inline]
    fn last_in_list(&self, nodes: &[Node], class: usize) -> Link {
        let mut link = self.classes[class].first;
        while nodes[link].next != END {
            link = nodes[link].next;
        }
        link
    }

    #[inline(always)]
    fn add_to_list(&mut self, nodes: &mut [Node], class: usize, link: Link) {
        let class = &mut self.classes[class];
        let key = nodes[link].key();
        let mut previous = END;
        let mut next = class.first;
        while nodes[next].key() < key {
            previous = next;
            next = nodes[next].next;
        }
        nodes[link].previous = previous;
        nodes[link].next = next;
        nodes[next].previous = link;
        let incoming = if previous == END { &mut class.first } else { &mut nodes[previous].next };
        *incoming = link;
        class.len += 1;
    }

    #[inline(always)]
    fn remove_from_list(&mut self, nodes: &mut [Node], class: usize, link: Link) {
        let Node { previous, next, .. } = nodes[link];
        let class = &mut self.classes[class];
        nodes[next].previous = previous;
        nodes[previous].next = next;
        class.first = hint::select_unpredictable(previous == END, next, class.first);
        class.len -= 1;
    }

    /// Inserts into a class whose list is full or whose overflow set is not empty.
    #[inline(never)]
    fn insert_with_overflow(&mut self, nodes: &mut [Node], class: usize, link: Link) {
        let first_overflow = self.overflow.get(class).and_then(SortedSet::first);
        let mut evicted = link;
        if first_overflow.is_none_or(|first| nodes[link].key() < first.key()) {
            self.add_to_list(nodes, class, link);
            if self.classes[class].len & !HAS_OVERFLOW <= MAX_LIST_LEN {
                return;
            }
            evicted = self.last_in_list(nodes, class);
            self.remove_from_list(nodes, class, evicted);
        }
        if self.overflow.len() <= class {
            self.overflow.resize_with(class + 1, SortedSet::default);
        }
        let node = &mut nodes[evicted];
        // All of the nodes are in one heap, so its index is not needed.
        let first = NodeId { heap: 0, node: evicted.index() };
        self.overflow[class].insert(Extent { size: node.size, address: node.address, first });
        node.is_in_overflow = true;
        self.classes[class].len |= HAS_OVERFLOW;
    }

    /// Removes from a class whose overflow set is not empty. An emptied list is refilled from the
    /// set.
    #[inline(never)]
    fn remove_with_overflow(&mut self, nodes: &mut [Node], class: usize, link: Link) {
        if mem::take(&mut nodes[link].is_in_overflow) {
            self.overflow[class].remove(nodes[link].key());
        } else {
            self.remove_from_list(nodes, class, link);
            if self.classes[class].first != END {
                return;
            }
            let promoted = self.overflow[class].pop_first().expect("the class has overflowed");
            let promoted = Link::new(nodes, promoted.first.node);
            nodes[promoted].is_in_overflow = false;
            self.add_to_list(nodes, class, promoted);
        }
        if self.overflow[class].first().is_none() {
            self.classes[class].len &= !HAS_OVERFLOW;
        }
    }
}
