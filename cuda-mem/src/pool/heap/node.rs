//! A heap's record of one range of addresses, and the ways to refer to such a record.

use std::ops::{Index, IndexMut};

/// Every size is a positive multiple of this, and so every address is aligned to it.
pub(crate) const GRANULE: u64 = 512;

/// A range of addresses.
pub(crate) type Range = std::ops::Range<u64>;

/// Identifies a node among all heaps. A block's id does not change while the block is live.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NodeId {
    pub(crate) heap: u32,
    pub(crate) node: u32,
}

impl NodeId {
    #[inline(always)]
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.heap) << 32 | u64::from(self.node)
    }

    #[inline(always)]
    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { heap: (bits >> 32) as u32, node: bits as u32 }
    }
}

/// A free node or a run, as a search reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) size: u64,
    pub(crate) address: u64,
    /// The node at `address`.
    pub(crate) first: NodeId,
}

impl Extent {
    #[inline]
    pub(crate) fn end(&self) -> u64 {
        self.address + self.size
    }

    #[inline]
    pub(super) fn key(&self) -> u128 {
        key(self.size, self.address)
    }
}

/// Orders ranges by size and then by address, so the first range that is large enough is the best
/// fit.
#[inline]
pub(super) fn key(size: u64, address: u64) -> u128 {
    u128::from(size) << 64 | u128::from(address)
}

/// A direction in the address space. It also indexes arrays that have one element for each side.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Side {
    Below = 0,
    Above = 1,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Below, Self::Above];

    #[inline(always)]
    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Below => Self::Above,
            Self::Above => Self::Below,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Live,
    Free,
    /// The block has been freed, but the heap neither merges it nor offers it as a fit.
    PendingFree,
    /// A sentinel of no bytes at each end of every contiguous range that the heap owns. Edges give
    /// all other nodes two neighbours, so that a heap never has to look into another heap.
    Edge,
    /// The record describes no range, and can be reused.
    Vacant,
}

/// When a free node's memory was last used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tag {
    /// The epoch of the last use, or 0 if no work can touch the memory. Merging two nodes keeps the
    /// later epoch. A pending free stores its ticket here (see `Heap::make_pending_free`), and an
    /// edge stores the edge it faces.
    pub(crate) epoch: u64,
    /// The epoch applies only below this address. Without that bound, one freed block would make
    /// all the untouched memory that it merges with look busy.
    pub(crate) until: u64,
}

/// A node's index that is known to be in bounds, so that following it needs no check.
///
/// It stays in bounds because a heap's vector of nodes never shrinks, and because a heap uses its
/// links only on its own nodes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Link(u32);

/// The link that ends every list. It points to a heap's first node, [`Node::END`], whose own links
/// may be overwritten and are never followed.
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
        // SAFETY: `Link::new` checked the index against these nodes, and every heap has `END`.
        unsafe { self.get_unchecked(link.0 as usize) }
    }
}

impl IndexMut<Link> for [Node] {
    #[inline(always)]
    fn index_mut(&mut self, link: Link) -> &mut Node {
        // SAFETY: `Link::new` checked the index against these nodes, and every heap has `END`.
        unsafe { self.get_unchecked_mut(link.0 as usize) }
    }
}

/// One range of a heap. It fills exactly one cache line.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub(crate) struct Node {
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) tag: Tag,
    /// The adjacent nodes, by [`Side`]. An edge has only its inner neighbour. In a vacant node, the
    /// upper link is the next vacant node.
    pub(super) neighbours: [Link; 2],
    /// The size class of a free node.
    pub(super) class: u16,
    /// The nodes before and after a free node in the sorted list of its class.
    pub(super) previous: Link,
    pub(super) next: Link,
    /// Whether a free node is in the overflow set of its class, and so not in the list.
    pub(super) is_in_overflow: bool,
    /// Whether the node is in its heap's list of changes that the run index has not seen yet.
    pub(super) is_changed: bool,
    pub(super) next_changed: Link,
    /// Whether the node was part of an indexed run when the run index was last updated.
    pub(super) is_indexed: bool,
    pub(crate) state: State,
}

impl Node {
    /// The sentinel at the end of every list. It sorts after any real range, so searches stop at
    /// it.
    pub(super) const END: Self = Self {
        address: u64::MAX,
        size: u64::MAX,
        tag: Tag { epoch: 0, until: 0 },
        neighbours: [END; 2],
        class: 0,
        previous: END,
        next: END,
        is_in_overflow: false,
        is_changed: false,
        next_changed: END,
        is_indexed: false,
        state: State::Vacant,
    };

    #[inline(always)]
    pub(crate) fn end(&self) -> u64 {
        self.address + self.size
    }

    #[inline(always)]
    pub(crate) fn range(&self) -> Range {
        self.address..self.end()
    }

    #[inline(always)]
    pub(crate) fn is_spare(&self) -> bool {
        matches!(self.state, State::Free | State::PendingFree)
    }

    #[inline(always)]
    pub(super) fn key(&self) -> u128 {
        key(self.size, self.address)
    }
}
