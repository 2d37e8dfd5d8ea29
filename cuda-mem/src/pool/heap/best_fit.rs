//! One heap: a best-fit allocator with coalescing, over ranges that can be added and removed.
//!
//! The [parent module](super) defines *node*, *spare*, *pending free*, *run* and *epoch*. [`State`]
//! defines *edge* and *vacant*.

use std::{iter, mem};

use super::bins::Bins;
use super::node::{END, Extent, Link, Node, NodeId, Range, Side, State, Tag};

/// Nodes are named by their index. When nodes split or merge, the lower one keeps its index.
pub(crate) struct Heap {
    /// The heap's index in its directory.
    index: u32,
    nodes: Vec<Node>,
    lists: Lists,
    /// The total size of all nodes, live or spare.
    size: u64,
}

/// The heads of the lists that are linked through the nodes.
struct Lists {
    /// The first vacant node. There is always one between operations.
    vacant: Link,
    /// The first of the changed nodes that [`Heap::pop_changed`] has not taken yet.
    changed: Link,
    free: Bins,
}

/// A heap that is being changed. Borrowing the nodes as a slice lets the compiler keep their
/// address and length in registers.
struct Edit<'a> {
    nodes: &'a mut [Node],
    lists: &'a mut Lists,
}

impl Heap {
    pub(crate) fn new(index: u32) -> Self {
        // The sentinel, and one vacant node.
        let nodes = vec![Node::END; 2];
        let lists = Lists { vacant: Link::new(&nodes, 1), changed: END, free: Bins::new() };
        Self { index, nodes, lists, size: 0 }
    }

    #[inline]
    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    #[inline(always)]
    pub(crate) fn node(&self, node: u32) -> &Node {
        &self.nodes[node as usize]
    }

    #[inline(always)]
    pub(crate) fn id(&self, node: u32) -> NodeId {
        NodeId { heap: self.index, node }
    }

    #[inline]
    pub(super) fn extent(&self, node: u32) -> Extent {
        let Node { size, address, .. } = *self.node(node);
        Extent { size, address, first: self.id(node) }
    }

    /// Returns the smallest free node of at least `size` bytes. The lowest address breaks a tie.
    #[inline(always)]
    pub(crate) fn best_fit(&self, size: u64) -> Option<u32> {
        self.lists.free.first_from(&self.nodes, size, 0).map(Link::index)
    }

    /// Iterates over the free nodes of at least `size` bytes, starting with the best fit.
    #[inline]
    pub(crate) fn fits(&self, mut size: u64) -> impl Iterator<Item = Extent> {
        let mut address = 0;
        iter::from_fn(move || {
            let fit = self.extent(self.lists.free.first_from(&self.nodes, size, address)?.index());
            size = fit.size;
            address = fit.address + 1;
            Some(fit)
        })
    }

    /// Returns the size of the largest free node, or 0 if there is none.
    #[inline]
    pub(crate) fn largest(&self) -> u64 {
        self.lists.free.largest(&self.nodes)
    }

    /// Makes the first `size` bytes of a free node live. Returns the epoch of their last use, or 0
    /// if that is no later than the epoch `finished`.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, node: u32, size: u64, finished: u64) -> u64 {
        let (mut edit, node) = self.edit(node);
        edit.lists.free.remove(edit.nodes, node);
        let block = edit.change(node);
        let Node { address, size: free_size, tag, neighbours: [_, above], .. } = *block;
        block.state = State::Live;
        block.size = size;
        // `&` avoids a branch that is hard to predict.
        let may_be_busy = (tag.epoch > finished) & (tag.until > address);
        let tag = if may_be_busy { tag } else { Tag::default() };
        if free_size > size {
            let rest = edit.add_node(address + size..address + free_size, State::Free);
            edit.nodes[rest].tag = tag;
            edit.join(node, Side::Above, rest);
            edit.join(rest, Side::Above, above);
            edit.lists.free.insert(edit.nodes, rest);
            self.keep_one_vacant();
        }
        tag.epoch
    }

    /// Frees a live node that was last used in `epoch`. Returns the node that it merged into.
    #[inline(always)]
    pub(crate) fn free(&mut self, node: u32, epoch: u64) -> u32 {
        let until = if epoch == 0 { 0 } else { self.node(node).end() };
        self.free_with_tag(node, Tag { epoch, until })
    }

    /// Frees a live node whose last use is `tag`. Returns the node that it merged into.
    #[inline(always)]
    pub(crate) fn free_with_tag(&mut self, node: u32, mut tag: Tag) -> u32 {
        let (mut edit, mut node) = self.edit(node);
        let Node { mut size, neighbours: [below, mut above], .. } = edit.nodes[node];
        if edit.nodes[above].state == State::Free {
            size += edit.absorb(above, &mut tag);
            let beyond = edit.nodes[above].neighbours[Side::Above as usize];
            edit.vacate(above);
            above = beyond;
        }
        if edit.nodes[below].state == State::Free {
            size += edit.absorb(below, &mut tag);
            edit.vacate(node);
            node = below;
        }
        let merged = edit.change(node);
        merged.state = State::Free;
        merged.size = size;
        merged.tag = tag;
        edit.join(node, Side::Above, above);
        edit.lists.free.insert(edit.nodes, node);
        node.index()
    }

    /// Turns a live node into a pending free. `ticket` is the caller's key for the device's work
    /// that may still use the block.
    pub(crate) fn make_pending_free(&mut self, node: u32, ticket: u64) {
        let (mut edit, node) = self.edit(node);
        let node = edit.change(node);
        node.state = State::PendingFree;
        node.tag = Tag { epoch: ticket, until: 0 };
    }

    /// Makes the whole of a spare node live.
    #[inline]
    pub(crate) fn make_live(&mut self, node: u32) {
        let (mut edit, node) = self.edit(node);
        let old_state = mem::replace(&mut edit.change(node).state, State::Live);
        if old_state == State::Free {
            edit.lists.free.remove(edit.nodes, node);
        }
    }

    /// Splits a live node at `address`, and returns the upper part.
    pub(crate) fn split(&mut self, node: u32, address: u64) -> u32 {
        let upper = self.add_node(address..self.node(node).end(), State::Live);
        let (mut edit, node) = self.edit(node);
        let Node { address: start, neighbours: [_, above], .. } = edit.nodes[node];
        edit.nodes[node].size = address - start;
        edit.join(node, Side::Above, upper);
        edit.join(upper, Side::Above, above);
        upper.index()
    }

    /// Adds `range` to the heap as a live node.
    ///
    /// `touched` has, for each side, the edge of this heap that the range touches there. Those
    /// edges are removed. Returns the node, and a new edge for each side on which it touched none.
    #[inline]
    pub(super) fn add(
        &mut self,
        range: Range,
        touched: [Option<u32>; 2],
    ) -> (u32, [Option<u32>; 2]) {
        self.size += range.end - range.start;
        let node = self.add_node(range.clone(), State::Live);
        let mut attach = |side: Side, address| {
            let Some(edge) = touched[side as usize] else {
                return Some(self.add_edge(address, side, node.index()));
            };
            let (mut edit, edge) = self.edit(edge);
            edit.join(node, side, edit.nodes[edge].neighbours[side as usize]);
            edit.vacate(edge);
            None
        };
        (node.index(), [attach(Side::Below, range.start), attach(Side::Above, range.end)])
    }

    /// Removes a live node and its range from the heap. For each side on which the heap keeps
    /// adjacent memory, returns the edge that this memory gets.
    #[inline]
    pub(super) fn remove(&mut self, node: u32) -> [Option<u32>; 2] {
        let (mut edit, node) = self.edit(node);
        let Node { address, size, neighbours: [below, above], .. } = edit.nodes[node];
        edit.vacate(node);
        self.size -= size;
        let mut detach = |neighbour: Link, side: Side, address| {
            let (mut edit, neighbour) = self.edit(neighbour.index());
            if edit.nodes[neighbour].state != State::Edge {
                return Some(self.add_edge(address, side, neighbour.index()));
            }
            edit.vacate(neighbour);
            None
        };
        [detach(below, Side::Above, address), detach(above, Side::Below, address + size)]
    }

    #[inline(always)]
    pub(super) fn neighbour(&self, node: u32, side: Side) -> u32 {
        self.node(node).neighbours[side as usize].index()
    }

    /// Returns the edge of the adjacent range that touches `edge`. Returns `None` if no range
    /// touches it, or if a barrier (the start or end of a slab) separates the two.
    #[inline(always)]
    pub(super) fn facing_edge(&self, edge: u32) -> Option<NodeId> {
        self.node(edge).tag.epoch.checked_sub(1).map(NodeId::from_bits)
    }

    /// An edge has no last use, so its tag stores the id of the facing edge plus one, or 0.
    #[inline]
    pub(super) fn set_facing_edge(&mut self, edge: u32, facing: Option<NodeId>) {
        self.nodes[edge as usize].tag.epoch = facing.map_or(0, |facing| facing.to_bits() + 1);
    }

    /// Sets whether the node is part of an indexed run, and returns the old value.
    #[inline]
    pub(super) fn set_indexed(&mut self, node: u32, is_indexed: bool) -> bool {
        mem::replace(&mut self.nodes[node as usize].is_indexed, is_indexed)
    }

    #[inline]
    pub(super) fn mark_changed(&mut self, node: u32) {
        let (mut edit, node) = self.edit(node);
        edit.change(node);
    }

    /// Takes nodes off the list of changes until it finds one that can affect the run index.
    #[inline]
    pub(super) fn pop_changed(&mut self) -> Option<u32> {
        let nodes = &mut self.nodes[..];
        while self.lists.changed != END {
            let node = self.lists.changed;
            let Node { state, neighbours, is_indexed, next_changed, .. } = nodes[node];
            self.lists.changed = next_changed;
            nodes[node].is_changed = false;
            // Free nodes of one heap merge, so a run can only go on past an edge or a pending free.
            let may_extend_run =
                |&other: &Link| matches!(nodes[other].state, State::Edge | State::PendingFree);
            let affects_runs = match state {
                State::Live | State::Free => neighbours.iter().any(may_extend_run),
                State::PendingFree => true,
                State::Edge | State::Vacant => false,
            };
            if affects_runs || is_indexed {
                return Some(node.index());
            }
        }
        None
    }

    /// Starts a change, and checks that the heap has `node`.
    #[inline(always)]
    fn edit(&mut self, node: u32) -> (Edit<'_>, Link) {
        let node = Link::new(&self.nodes, node);
        (Edit { nodes: &mut self.nodes, lists: &mut self.lists }, node)
    }

    #[inline]
    fn add_node(&mut self, range: Range, state: State) -> Link {
        let node = Edit { nodes: &mut self.nodes, lists: &mut self.lists }.add_node(range, state);
        self.keep_one_vacant();
        node
    }

    /// Adds an edge at `address`, which is the end of `node` on `side`.
    #[inline]
    fn add_edge(&mut self, address: u64, side: Side, node: u32) -> u32 {
        let edge = self.add_node(address..address, State::Edge);
        let (mut edit, node) = self.edit(node);
        edit.join(node, side, edge);
        edge.index()
    }

    /// Makes sure that the next [`Edit`], which cannot grow the vector, has a vacant node to use.
    #[inline(always)]
    fn keep_one_vacant(&mut self) {
        #[cold]
        fn add_vacant(heap: &mut Heap) {
            let index = heap.nodes.len().try_into().expect("a heap has fewer than 2^32 nodes");
            heap.nodes.push(Node::END);
            heap.lists.vacant = Link::new(&heap.nodes, index);
        }
        if self.lists.vacant == END {
            add_vacant(self);
        }
    }
}

impl Edit<'_> {
    /// Puts a node on the list of changes, and returns it for changing.
    #[inline(always)]
    fn change(&mut self, link: Link) -> &mut Node {
        let node = &mut self.nodes[link];
        if !node.is_changed {
            node.is_changed = true;
            node.next_changed = mem::replace(&mut self.lists.changed, link);
        }
        node
    }

    /// Takes a free node out of the bins for merging. Adds its tag to `merged`, and returns its
    /// size.
    #[inline(always)]
    fn absorb(&mut self, node: Link, merged: &mut Tag) -> u64 {
        self.lists.free.remove(self.nodes, node);
        let Node { size, tag, .. } = self.nodes[node];
        *merged = Tag { epoch: merged.epoch.max(tag.epoch), until: merged.until.max(tag.until) };
        size
    }

    /// Makes `other` the neighbour on `side` of `node`, and the reverse.
    #[inline(always)]
    fn join(&mut self, node: Link, side: Side, other: Link) {
        self.nodes[node].neighbours[side as usize] = other;
        self.nodes[other].neighbours[side.opposite() as usize] = node;
    }

    /// Puts a node on the list of vacant nodes.
    #[inline(always)]
    fn vacate(&mut self, link: Link) {
        let next_vacant = mem::replace(&mut self.lists.vacant, link);
        let node = self.change(link);
        node.state = State::Vacant;
        node.neighbours[Side::Above as usize] = next_vacant;
    }

    /// Fills a vacant node. It may be the last, so call [`Heap::keep_one_vacant`] afterwards.
    #[inline(always)]
    fn add_node(&mut self, range: Range, state: State) -> Link {
        let link = self.lists.vacant;
        let node = self.change(link);
        node.address = range.start;
        node.size = range.end - range.start;
        node.state = state;
        self.lists.vacant = node.neighbours[Side::Above as usize];
        link
    }
}
