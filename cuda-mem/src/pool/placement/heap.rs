//! Best fit with coalescing, over ranges that can be added and removed.

use std::{iter, mem};

use super::bins::Bins;
use super::node::{END, Link};
use super::{Entry, Node, Place, Range, Side, State, Tag};

/// When nodes split or merge, the lower one keeps its index.
pub(crate) struct Heap {
    index: u32,
    nodes: Vec<Node>,
    lists: Lists,
    /// The bytes of all nodes.
    size: u64,
}

struct Lists {
    /// The first vacant node. There is always one.
    vacant: Link,
    /// The first of the nodes that have changed state or size since `pop_changed` took them.
    changed: Link,
    free: Bins,
}

/// A heap that is being changed. With its nodes as a slice, their place and number stay in
/// registers.
struct Edit<'a> {
    nodes: &'a mut [Node],
    lists: &'a mut Lists,
}

impl Heap {
    pub(crate) fn new(index: u32) -> Self {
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

    /// The smallest free node of at least `size`, and of those the lowest.
    #[inline(always)]
    pub(crate) fn best(&self, size: u64) -> Option<u32> {
        self.lists.free.first_from(&self.nodes, size, 0).map(Link::index)
    }

    /// Every free node of at least `size`, the best fit first.
    #[inline]
    pub(crate) fn fits(&self, size: u64) -> impl Iterator<Item = Entry> {
        let mut from = (size, 0);
        iter::from_fn(move || {
            let entry =
                self.entry(self.lists.free.first_from(&self.nodes, from.0, from.1)?.index());
            from = (entry.size, entry.address + 1);
            Some(entry)
        })
    }

    #[inline]
    pub(super) fn entry(&self, node: u32) -> Entry {
        let Node { size, address, .. } = *self.node(node);
        Entry { size, address, place: Place { heap: self.index, node } }
    }

    /// The size of the largest free node, or 0.
    #[inline]
    pub(crate) fn largest(&self) -> u64 {
        self.lists.free.largest(&self.nodes)
    }

    /// Makes the first `size` bytes of a free node live, and returns their epoch. Epochs up to
    /// `finished` are forgotten.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, node: u32, size: u64, finished: u64) -> u64 {
        let (mut edit, node) = self.edit(node);
        edit.lists.free.remove(edit.nodes, node);
        let live = edit.set(node);
        let Node { address, size: found, tag, links: [_, above], .. } = *live;
        (live.state, live.size) = (State::Live, size);
        let is_used = (tag.epoch > finished) & (tag.until > address);
        let tag = if is_used { tag } else { Tag::default() };
        if found > size {
            let rest = edit.add_node(address + size..address + found, State::Free);
            edit.nodes[rest].tag = tag;
            edit.link(node, Side::Above, rest);
            edit.link(rest, Side::Above, above);
            edit.lists.free.insert(edit.nodes, rest);
            self.keep_one_vacant();
        }
        tag.epoch
    }

    /// Frees a live node that was last used in `epoch`, and returns the node that it merged into.
    #[inline(always)]
    pub(crate) fn free(&mut self, node: u32, epoch: u64) -> u32 {
        let until = if epoch == 0 { 0 } else { self.node(node).end() };
        self.free_tagged(node, Tag { epoch, until })
    }

    #[inline(always)]
    pub(crate) fn free_tagged(&mut self, node: u32, mut tag: Tag) -> u32 {
        let (mut edit, mut node) = self.edit(node);
        let Node { mut size, links: [below, mut above], .. } = edit.nodes[node];
        if edit.nodes[above].state == State::Free {
            size += edit.withdraw(above, &mut tag);
            let next = edit.nodes[above].links[Side::Above as usize];
            edit.vacate(mem::replace(&mut above, next));
        }
        if edit.nodes[below].state == State::Free {
            size += edit.withdraw(below, &mut tag);
            edit.vacate(mem::replace(&mut node, below));
        }
        let free = edit.set(node);
        (free.state, free.size, free.tag) = (State::Free, size, tag);
        edit.link(node, Side::Above, above);
        edit.lists.free.insert(edit.nodes, node);
        node.index()
    }

    /// Sets a live node aside under `ticket`.
    pub(crate) fn park(&mut self, node: u32, ticket: u64) {
        let (mut edit, node) = self.edit(node);
        let node = edit.set(node);
        (node.state, node.tag) = (State::Parked, Tag { epoch: ticket, until: 0 });
    }

    /// Makes a whole spare node live.
    #[inline]
    pub(crate) fn seize(&mut self, node: u32) {
        let (mut edit, node) = self.edit(node);
        if mem::replace(&mut edit.set(node).state, State::Live) == State::Free {
            edit.lists.free.remove(edit.nodes, node);
        }
    }

    /// Cuts a live node at `address`, and returns the upper part.
    pub(crate) fn split(&mut self, node: u32, address: u64) -> u32 {
        let upper = self.add_node(address..self.node(node).end(), State::Live);
        let (mut edit, node) = self.edit(node);
        let Node { address: start, links: [_, above], .. } = edit.nodes[node];
        edit.nodes[node].size = address - start;
        edit.link(node, Side::Above, upper);
        edit.link(upper, Side::Above, above);
        upper.index()
    }

    /// Adds `range` as a live node. `joined` are this heap's edges that it touches, by side, which
    /// go away. Returns the node, and the edges that it got instead where there was none.
    #[inline]
    pub(super) fn add(
        &mut self,
        range: Range,
        joined: [Option<u32>; 2],
    ) -> (u32, [Option<u32>; 2]) {
        self.size += range.end - range.start;
        let node = self.add_node(range.clone(), State::Live);
        let mut attach = |side: Side, address| {
            let Some(edge) = joined[side as usize] else {
                return Some(self.add_edge(address, side, node.index()));
            };
            let (mut edit, edge) = self.edit(edge);
            edit.link(node, side, edit.nodes[edge].links[side as usize]);
            edit.vacate(edge);
            None
        };
        (node.index(), [attach(Side::Below, range.start), attach(Side::Above, range.end)])
    }

    /// Removes a live node. Returns the new edges, by side, of what the heap keeps beside it.
    #[inline]
    pub(super) fn remove(&mut self, node: u32) -> [Option<u32>; 2] {
        let (mut edit, node) = self.edit(node);
        let Node { address, size, links: [below, above], .. } = edit.nodes[node];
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
        self.node(node).links[side as usize].index()
    }

    /// The edge that an edge faces, unless a wall or nothing is there. An edge has no use for its
    /// tag, and keeps that place in it.
    #[inline(always)]
    pub(super) fn facing(&self, edge: u32) -> Option<Place> {
        self.node(edge).tag.epoch.checked_sub(1).map(Place::from_bits)
    }

    #[inline]
    pub(super) fn set_facing(&mut self, edge: u32, other: Option<Place>) {
        self.nodes[edge as usize].tag.epoch = other.map_or(0, |other| other.to_bits() + 1);
    }

    /// Says what it was before.
    #[inline]
    pub(super) fn set_listed(&mut self, node: u32, is_listed: bool) -> bool {
        mem::replace(&mut self.nodes[node as usize].is_listed, is_listed)
    }

    #[inline]
    pub(super) fn mark_changed(&mut self, node: u32) {
        let (mut edit, node) = self.edit(node);
        edit.set(node);
    }

    /// The next changed node that may matter to a joint run.
    #[inline]
    pub(super) fn pop_changed(&mut self) -> Option<u32> {
        let nodes = &mut self.nodes[..];
        while self.lists.changed != END {
            let node = self.lists.changed;
            let Node { state, links, is_listed, next_changed, .. } = nodes[node];
            (self.lists.changed, nodes[node].is_changed) = (next_changed, false);
            let is_exposed =
                |&other: &Link| matches!(nodes[other].state, State::Edge | State::Parked);
            let matters = match state {
                State::Live | State::Free => links.iter().any(is_exposed),
                State::Parked => true,
                State::Edge | State::Vacant => false,
            };
            if matters || is_listed {
                return Some(node.index());
            }
        }
        None
    }

    #[inline(always)]
    fn edit(&mut self, node: u32) -> (Edit<'_>, Link) {
        let node = Link::new(&self.nodes, node);
        (Edit { nodes: &mut self.nodes, lists: &mut self.lists }, node)
    }

    #[inline]
    fn add_node(&mut self, range: Range, state: State) -> Link {
        let node = self.edit(END.index()).0.add_node(range, state);
        self.keep_one_vacant();
        node
    }

    /// Puts an edge at `address`, which is on `side` of `node`.
    #[inline]
    fn add_edge(&mut self, address: u64, side: Side, node: u32) -> u32 {
        let edge = self.add_node(address..address, State::Edge);
        let (mut edit, node) = self.edit(node);
        edit.link(node, side, edge);
        edge.index()
    }

    #[inline(always)]
    fn keep_one_vacant(&mut self) {
        #[cold]
        fn add_vacant(heap: &mut Heap) {
            let index = heap.nodes.len().try_into().expect("the host runs out of memory first");
            heap.nodes.push(Node::END);
            heap.lists.vacant = Link::new(&heap.nodes, index);
        }
        if self.lists.vacant == END {
            add_vacant(self);
        }
    }
}

impl Edit<'_> {
    /// A node to change.
    #[inline(always)]
    fn set(&mut self, link: Link) -> &mut Node {
        let node = &mut self.nodes[link];
        if !node.is_changed {
            (node.is_changed, node.next_changed) =
                (true, mem::replace(&mut self.lists.changed, link));
        }
        node
    }

    /// Takes a free node out of the bins, merges its tag into `merged`, and returns its size.
    #[inline(always)]
    fn withdraw(&mut self, node: Link, merged: &mut Tag) -> u64 {
        self.lists.free.remove(self.nodes, node);
        let Node { size, tag, .. } = self.nodes[node];
        *merged = Tag { epoch: merged.epoch.max(tag.epoch), until: merged.until.max(tag.until) };
        size
    }

    /// Makes `other` the neighbour on `side` of `node`.
    #[inline(always)]
    fn link(&mut self, node: Link, side: Side, other: Link) {
        self.nodes[node].links[side as usize] = other;
        self.nodes[other].links[1 - side as usize] = node;
    }

    #[inline(always)]
    fn vacate(&mut self, link: Link) {
        let next = mem::replace(&mut self.lists.vacant, link);
        let node = self.set(link);
        (node.state, node.links[Side::Above as usize]) = (State::Vacant, next);
    }

    /// Uses up a vacant node, which may be the last.
    #[inline(always)]
    fn add_node(&mut self, range: Range, state: State) -> Link {
        let link = self.lists.vacant;
        let node = self.set(link);
        (node.address, node.size, node.state) = (range.start, range.end - range.start, state);
        self.lists.vacant = node.links[Side::Above as usize];
        link
    }
}
