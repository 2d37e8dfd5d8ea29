//! What a heap knows of each of its ranges.

use std::ops::{Index, IndexMut};

use super::sorted::key;

/// Names a node. It is the same for as long as the node's block is live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) heap: u32,
    pub(crate) node: u32,
}

impl Place {
    #[inline(always)]
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.heap) << 32 | u64::from(self.node)
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { heap: (bits >> 32) as u32, node: bits as u32 }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Below = 0,
    Above = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Live,
    Free,
    /// Freed, but neither merged nor offered.
    Parked,
    /// No bytes, at either end of each stretch that the heap has, so that other nodes have two
    /// neighbours and a heap never looks into another.
    Edge,
    Vacant,
}

/// When a free range was last used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tag {
    /// Merging keeps the greater, and 0 is never. A parked node has its ticket here.
    pub(crate) epoch: u64,
    /// The epoch holds only below this address. Otherwise one freed block would make all the unused
    /// memory above it look busy.
    pub(crate) until: u64,
}

/// The index of a node that its heap has, so that following it needs no check.
/// A heap never loses nodes, and its links are used on its own nodes only.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(u32);

/// A heap's first node, [`Node::END`], which ends every list. What is written to its links means
/// nothing.
pub(super) const END: Link = Link(0);

impl Link {
    #[inline(always)]
    pub(super) fn new(nodes: &[Node], index: u32) -> Self {
        assert!((index as usize) < nodes.len(), "the heap has no such node");
        Self(index)
    }

    #[inline(always)]
    pub(super) fn index(self) -> u32 {
        self.0
    }
}

impl Index<Link> for [Node] {
    type Output = Node;
    #[inline(always)]
    fn index(&self, link: Link) -> &Node {
        // SAFETY: the link was checked against these nodes when it was made, or is their first.
        unsafe { self.get_unchecked(link.0 as usize) }
    }
}

impl IndexMut<Link> for [Node] {
    #[inline(always)]
    fn index_mut(&mut self, link: Link) -> &mut Node {
        // SAFETY: as above.
        unsafe { self.get_unchecked_mut(link.0 as usize) }
    }
}

/// One cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Node {
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) tag: Tag,
    /// Its neighbours, by `Side`. An edge has only the inner one, and a vacant node has the next
    /// vacant one above it.
    pub(super) links: [Link; 2],
    /// While it is free: its class of size, and the nodes before and after it there.
    pub(super) class: u16,
    pub(super) lesser: Link,
    pub(super) greater: Link,
    /// Whether it is in its class's crowd instead.
    pub(super) is_in_crowd: bool,
    /// Whether it has changed since joint runs last caught up, and the next node that has.
    pub(super) is_changed: bool,
    pub(super) next_changed: Link,
    /// Whether it was part of a joint run then.
    pub(super) is_listed: bool,
    pub(crate) state: State,
}

impl Node {
    /// Larger than any range, so that a search stops at it.
    pub(super) const END: Self = Self {
        address: u64::MAX,
        size: u64::MAX,
        tag: Tag { epoch: 0, until: 0 },
        links: [END; 2],
        class: 0,
        lesser: END,
        greater: END,
        is_in_crowd: false,
        is_changed: false,
        next_changed: END,
        is_listed: false,
        state: State::Vacant,
    };

    #[inline(always)]
    pub(crate) fn end(&self) -> u64 {
        self.address + self.size
    }

    #[inline(always)]
    pub(crate) fn is_spare(&self) -> bool {
        matches!(self.state, State::Free | State::Parked)
    }

    #[inline(always)]
    pub(super) fn key(&self) -> u128 {
        key(self.size, self.address)
    }
}
