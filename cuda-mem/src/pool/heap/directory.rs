//! The directory of all heaps, which knows where they touch and moves ranges between them.
//!
//! The [parent module](super) defines *node*, *spare* and *run*. [`State`] defines *edge*.

use std::borrow::BorrowMut;

use rustc_hash::FxHashMap;

use super::best_fit::Heap;
use super::node::{Node, NodeId, Range, Side, State};
use super::run_index::RunIndex;

/// Holds values of type `H`, each of which owns a heap: shards in the pool, and bare heaps in
/// tests.
///
/// An owner can be lent out, to be used under a lock of its own. Until it is taken back, any method
/// that has to look at its heap panics.
pub(crate) struct HeapDirectory<H> {
    /// By heap index. An owner that is lent out leaves `None`.
    owners: Vec<Option<Box<H>>>,
    /// The edges that face no other edge, by their address and the side on which their memory lies.
    /// Edges that do face another are reached through it, so moving a range between two heaps
    /// usually does not touch this map.
    open_edges: FxHashMap<(u64, Side), NodeId>,
    /// How many slabs start or end at each address. Each puts a *barrier* there, which no block or
    /// run crosses.
    barriers: FxHashMap<u64, u8>,
    pub(super) index: RunIndex,
}

/// A range that has left its heap and is about to join another.
pub(crate) struct Detached {
    range: Range,
    /// By side: the edge of the memory that touches the range there without a barrier.
    touching: [Option<NodeId>; 2],
}

impl Detached {
    pub(crate) fn end(&self) -> u64 {
        self.range.end
    }
}

impl<H> Default for HeapDirectory<H> {
    fn default() -> Self {
        Self {
            owners: Vec::new(),
            open_edges: FxHashMap::default(),
            barriers: FxHashMap::default(),
            index: RunIndex::default(),
        }
    }
}

impl<H: BorrowMut<Heap>> HeapDirectory<H> {
    pub(crate) fn len(&self) -> u32 {
        self.owners.len() as u32
    }

    /// Adds an empty heap with the owner that `new_owner` makes for it, and returns its index.
    pub(crate) fn push(&mut self, new_owner: impl FnOnce(Heap) -> H) -> u32 {
        let index = self.len();
        self.owners.push(Some(Box::new(new_owner(Heap::new(index)))));
        self.index.add_heap();
        index
    }

    pub(crate) fn lend(&mut self, index: u32) -> Box<H> {
        self.owners[index as usize].take().expect("the heap is not lent out")
    }

    pub(crate) fn take_back(&mut self, owner: Box<H>) {
        let index = (*owner).borrow().index();
        self.owners[index as usize] = Some(owner);
        self.index.mark_stale(index);
    }

    pub(crate) fn is_lent(&self, index: u32) -> bool {
        self.owners[index as usize].is_none()
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> &H {
        self.owners[index as usize].as_ref().expect("the heap is not lent out")
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> &mut H {
        self.index.mark_stale(index);
        self.owners[index as usize].as_mut().expect("the heap is not lent out")
    }

    #[inline]
    pub(super) fn heap(&self, index: u32) -> &Heap {
        self.get(index).borrow()
    }

    #[inline]
    fn heap_mut(&mut self, index: u32) -> &mut Heap {
        self.get_mut(index).borrow_mut()
    }

    /// Returns a heap without marking the run index stale, for a change that affects no run.
    #[inline]
    pub(super) fn heap_mut_untracked(&mut self, index: u32) -> &mut Heap {
        (**self.owners[index as usize].as_mut().expect("the heap is not lent out")).borrow_mut()
    }

    #[inline]
    pub(crate) fn node(&self, id: NodeId) -> &Node {
        self.heap(id.heap).node(id.node)
    }

    /// Returns the node that touches `id` on `side`, in any heap, unless a barrier is between them.
    #[inline(always)]
    pub(crate) fn neighbour(&self, id: NodeId, side: Side) -> Option<NodeId> {
        let heap = self.heap(id.heap);
        let node = heap.neighbour(id.node, side);
        if heap.node(node).state != State::Edge {
            return Some(NodeId { node, ..id });
        }
        heap.facing_edge(node).map(|edge| self.node_behind(edge, side))
    }

    /// Returns the neighbour on `side` if it is spare, which is the next node of a run.
    #[inline(always)]
    pub(super) fn spare_neighbour(&self, id: NodeId, side: Side) -> Option<NodeId> {
        self.neighbour(id, side).filter(|&other| self.node(other).is_spare())
    }

    /// Returns the node that ends at `address`, if no heap has memory that starts there.
    pub(crate) fn node_ending_at(&self, address: u64) -> Option<NodeId> {
        let edge = self.open_edges.get(&(address, Side::Below))?;
        Some(self.node_behind(*edge, Side::Below))
    }

    /// Returns the inner neighbour of an edge, which lies on `side` of it.
    #[inline]
    fn node_behind(&self, edge: NodeId, side: Side) -> NodeId {
        NodeId { node: self.heap(edge.heap).neighbour(edge.node, side), ..edge }
    }

    /// Adds a range that no heap owns to `heap`, as a live node.
    pub(crate) fn add(&mut self, heap: u32, range: Range) -> u32 {
        let touching = ends(&range).map(|(side, address)| {
            let has_barrier = self.barriers.contains_key(&address);
            if has_barrier { None } else { self.open_edges.remove(&(address, side)) }
        });
        self.attach(heap, Detached { range, touching })
    }

    /// Removes a live node and its range from its heap.
    pub(crate) fn remove(&mut self, id: NodeId) {
        let Detached { range, touching } = self.detach(id);
        for (side, address) in ends(&range) {
            let Some(edge) = touching[side as usize] else {
                self.open_edges.remove(&(address, side.opposite()));
                continue;
            };
            self.open_edges.insert((address, side), edge);
            self.mark_run_changed(edge, side);
        }
    }

    /// Notes that the memory which faced `edge` has been detached. If that was part of a run, what
    /// is left of the run on `side` has to be indexed again.
    #[inline]
    fn mark_run_changed(&mut self, edge: NodeId, side: Side) {
        let id = self.node_behind(edge, side);
        if self.node(id).is_spare() {
            self.heap_mut(id.heap).mark_changed(id.node);
        }
    }

    /// Takes a live node out of its heap. Until the result is [attached](Self::attach), the only
    /// other changes allowed are to the node above it, and [`extend`](Self::extend).
    #[inline]
    pub(crate) fn detach(&mut self, id: NodeId) -> Detached {
        let heap = self.heap_mut(id.heap);
        let range = heap.node(id.node).range();
        let facing = Side::BOTH.map(|side| {
            let neighbour = heap.neighbour(id.node, side);
            let is_edge = heap.node(neighbour).state == State::Edge;
            if is_edge { heap.facing_edge(neighbour) } else { None }
        });
        let new_edges = heap.remove(id.node);
        let touching = Side::BOTH.map(|side| {
            let own = new_edges[side as usize].map(|node| NodeId { node, ..id });
            let edge = own.or(facing[side as usize])?;
            self.heap_mut_untracked(edge.heap).set_facing_edge(edge.node, None);
            Some(edge)
        });
        Detached { range, touching }
    }

    /// Returns the node that starts where `detached` ends.
    #[inline]
    pub(crate) fn node_above(&self, detached: &Detached) -> Option<NodeId> {
        detached.touching[Side::Above as usize].map(|edge| self.node_behind(edge, Side::Above))
    }

    /// Takes the live node `id`, which starts where `detached` ends, out of its heap too.
    #[inline]
    pub(crate) fn extend(&mut self, detached: &mut Detached, id: NodeId) {
        let Detached { range, touching: [_, above] } = self.detach(id);
        detached.range.end = range.end;
        detached.touching[Side::Above as usize] = above;
    }

    /// Adds a detached range to `heap`, as a live node.
    #[inline]
    pub(crate) fn attach(&mut self, heap: u32, Detached { range, touching }: Detached) -> u32 {
        for side in Side::BOTH {
            if let Some(edge) = touching[side as usize] {
                self.mark_run_changed(edge, side);
            }
        }
        let own = touching.map(|edge| edge.filter(|edge| edge.heap == heap).map(|edge| edge.node));
        let (node, new_edges) = self.heap_mut(heap).add(range.clone(), own);
        for (side, address) in ends(&range) {
            let Some(node) = new_edges[side as usize] else { continue };
            let edge = NodeId { heap, node };
            let facing = touching[side as usize];
            self.heap_mut_untracked(heap).set_facing_edge(node, facing);
            match facing {
                Some(other) => {
                    self.heap_mut_untracked(other.heap).set_facing_edge(other.node, Some(edge));
                }
                None => _ = self.open_edges.insert((address, side.opposite()), edge),
            }
        }
        node
    }

    /// Puts a barrier at each end of a range that no heap owns.
    pub(crate) fn add_barriers(&mut self, range: &Range) {
        for address in [range.start, range.end] {
            *self.barriers.entry(address).or_default() += 1;
        }
    }

    /// Undoes [`add_barriers`](Self::add_barriers), once no heap owns the range again.
    pub(crate) fn remove_barriers(&mut self, range: &Range) {
        for address in [range.start, range.end] {
            match self.barriers.get_mut(&address) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.barriers.remove(&address),
            }
        }
    }
}

/// Returns each side of `range`, with the address at which the range ends there.
#[inline]
fn ends(range: &Range) -> [(Side, u64); 2] {
    [(Side::Below, range.start), (Side::Above, range.end)]
}
