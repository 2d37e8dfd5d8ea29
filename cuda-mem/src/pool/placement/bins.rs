//! A heap's free nodes in order of size and address: a bitmap over classes of size, each a sorted
//! list through the nodes. A list is kept short, and the rest of a crowded class goes in a set.

use std::{hint, mem};

use super::node::{END, Link};
use super::sorted::{Entry, Sorted, key};
use super::{GRANULE, Node, Place};

/// Each power of two is split into this many classes.
const STEPS: u64 = 128;
const CLASSES: usize = 4096;
const LONGEST_LIST: u16 = 6;
/// Added to the length of a class that has a crowd, so that one comparison finds both cases.
const CROWDED: u16 = 1 << 8;

#[derive(Clone, Copy)]
struct Class {
    /// `END` only if the class is empty.
    first: Link,
    len: u16,
}

pub(super) struct Bins {
    /// A bit for each word of `occupied` that is not 0.
    words: u64,
    /// A bit for each class that is not empty.
    occupied: [u64; CLASSES / 64],
    classes: Box<[Class; CLASSES]>,
    /// By class, up to the highest that needed one: the nodes that are greater than all of its
    /// list.
    crowds: Vec<Sorted>,
}

/// Never smaller for a larger size.
#[inline(always)]
fn class_of(size: u64) -> usize {
    let granules = size / GRANULE;
    let shift = (granules | STEPS).ilog2() - STEPS.ilog2();
    ((u64::from(shift) * STEPS + (granules >> shift)) as usize).min(CLASSES - 1)
}

impl Bins {
    pub(super) fn new() -> Self {
        let classes = Box::new([Class { first: END, len: 0 }; _]);
        Self { words: 0, occupied: [0; _], classes, crowds: Vec::new() }
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, nodes: &mut [Node], index: Link) {
        let node = &mut nodes[index];
        let class = class_of(node.size);
        node.class = class as u16;
        self.occupied[class / 64] |= 1 << (class % 64);
        self.words |= 1 << (class / 64);
        if self.classes[class].len < LONGEST_LIST {
            self.link(nodes, class, index);
        } else {
            self.insert_in_full(nodes, class, index);
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, nodes: &mut [Node], index: Link) {
        let class = usize::from(nodes[index].class) % CLASSES;
        if self.classes[class].len >= CROWDED {
            return self.remove_from_crowded(nodes, class, index);
        }
        self.unlink(nodes, class, index);
        let word = &mut self.occupied[class / 64];
        *word ^= u64::from(self.classes[class].first == END) << (class % 64);
        self.words ^= u64::from(*word == 0) << (class / 64);
    }

    /// The least node that is not below `size` and, at that size, `address`.
    #[inline(always)]
    pub(super) fn first_from(&self, nodes: &[Node], size: u64, address: u64) -> Option<Link> {
        let class = class_of(size);
        let Class { first: mut index, len } = self.classes[class];
        while nodes[index].key() < key(size, address) {
            index = nodes[index].greater;
        }
        if index != END {
            return Some(index);
        }
        if len >= CROWDED
            && let Some(entry) = self.crowds[class].first_from(key(size, address))
        {
            return Some(Link::new(nodes, entry.place.node));
        }
        let (word, later) = (class / 64, self.occupied[class / 64] & !1 << (class % 64));
        let later_words = (self.words & !1 << word) | u64::from(later != 0) << word;
        let found = later_words.trailing_zeros() as usize;
        let bits = hint::select_unpredictable(later != 0, later, *self.occupied.get(found)?);
        Some(self.classes[(found * 64 + bits.trailing_zeros() as usize) % CLASSES].first)
    }

    /// The size of the largest node, or 0.
    #[inline]
    pub(super) fn largest(&self, nodes: &[Node]) -> u64 {
        let Some(word) = self.words.checked_ilog2() else { return 0 };
        let class = word as usize * 64 + self.occupied[word as usize].ilog2() as usize;
        let crowd = self.crowds.get(class).and_then(Sorted::greatest);
        crowd.map_or_else(|| nodes[self.last(nodes, class)].size, |entry| entry.size)
    }

    #[inline]
    fn last(&self, nodes: &[Node], class: usize) -> Link {
        let mut index = self.classes[class].first;
        while nodes[index].greater != END {
            index = nodes[index].greater;
        }
        index
    }

    #[inline(always)]
    fn link(&mut self, nodes: &mut [Node], class: usize, index: Link) {
        let (class, key) = (&mut self.classes[class], nodes[index].key());
        let (mut lesser, mut greater) = (END, class.first);
        while nodes[greater].key() < key {
            (lesser, greater) = (greater, nodes[greater].greater);
        }
        let node = &mut nodes[index];
        (node.lesser, node.greater) = (lesser, greater);
        nodes[greater].lesser = index;
        *if lesser == END { &mut class.first } else { &mut nodes[lesser].greater } = index;
        class.len += 1;
    }

    #[inline(always)]
    fn unlink(&mut self, nodes: &mut [Node], class: usize, index: Link) {
        let (Node { lesser, greater, .. }, class) = (nodes[index], &mut self.classes[class]);
        nodes[greater].lesser = lesser;
        nodes[lesser].greater = greater;
        class.first = hint::select_unpredictable(lesser == END, greater, class.first);
        class.len -= 1;
    }

    #[inline(never)]
    fn insert_in_full(&mut self, nodes: &mut [Node], class: usize, index: Link) {
        let least_of_crowd = self.crowds.get(class).and_then(Sorted::least);
        let mut evicted = index;
        if least_of_crowd.is_none_or(|least| nodes[index].key() < least.key()) {
            self.link(nodes, class, index);
            if self.classes[class].len % CROWDED <= LONGEST_LIST {
                return;
            }
            evicted = self.last(nodes, class);
            self.unlink(nodes, class, evicted);
        }
        if self.crowds.len() <= class {
            self.crowds.resize_with(class + 1, Sorted::default);
        }
        let node = &mut nodes[evicted];
        let place = Place { heap: 0, node: evicted.index() };
        self.crowds[class].insert(Entry { size: node.size, address: node.address, place });
        node.is_in_crowd = true;
        self.classes[class].len |= CROWDED;
    }

    #[inline(never)]
    fn remove_from_crowded(&mut self, nodes: &mut [Node], class: usize, index: Link) {
        if mem::take(&mut nodes[index].is_in_crowd) {
            self.crowds[class].remove(nodes[index].key());
        } else {
            self.unlink(nodes, class, index);
            if self.classes[class].first != END {
                return;
            }
            let next = self.crowds[class].pop_least().expect("the class is crowded");
            let next = Link::new(nodes, next.place.node);
            nodes[next].is_in_crowd = false;
            self.link(nodes, class, next);
        }
        if self.crowds[class].least().is_none() {
            self.classes[class].len %= CROWDED;
        }
    }
}
