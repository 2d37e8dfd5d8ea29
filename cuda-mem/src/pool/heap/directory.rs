//! The directory of all heaps, which knows where they touch and moves ranges between them.
//!
//! The [parent module](super) defines *node*, *spare* and *run*. [`State`] defines *edge*.

use std::borrow::BorrowMut;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::best_fit::Heap;
use super::node::{Node, NodeId, Range, Side, State};
use super::run_index::RunIndex;

/// An address at which some heap's memory starts or ends.
#[derive(Clone, Copy, Default)]
struct Boundary {
    /// By side: the edge of the memory that lies there.
    edges: [Option<NodeId>; 2],
    /// How many slabs start or end here. Each puts a *barrier* here, which no block or run crosses.
    barriers: u8,
}

/// Holds values of type `H`, each of which owns a heap: shards in the pool, and bare heaps in
/// tests.
///
/// An owner can be lent out, to be used under a lock of its own. Until it is taken back, any method
/// that has to look at its heap panics.
pub(crate) struct HeapDirectory<H> {
    /// By heap index. An owner that is lent out leaves `None`.
    owners: Vec<Option<Box<H>>>,
    /// By address.
    boundaries: FxHashMap<u64, Boundary>,
    pub(super) index: RunIndex,
}

impl<H> Default for HeapDirectory<H> {
    fn default() -> Self {
        Self { owners: Vec::new(), boundaries: FxHashMap::default(), index: RunIndex::default() }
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

    /// Returns the node that ends at `address`, if its heap's memory ends there without a barrier.
    pub(crate) fn node_ending_at(&self, address: u64) -> Option<NodeId> {
        self.edge_at(address, Side::Below).map(|edge| self.node_behind(edge, Side::Below))
    }

    /// Returns the edge of the memory on `side` of `address`, unless a barrier is at that address.
    fn edge_at(&self, address: u64, side: Side) -> Option<NodeId> {
        let boundary = self.boundaries.get(&address)?;
        if boundary.barriers == 0 { boundary.edges[side as usize] } else { None }
    }

    /// Returns the inner neighbour of an edge, which lies on `side` of it.
    #[inline]
    fn node_behind(&self, edge: NodeId, side: Side) -> NodeId {
        NodeId { node: self.heap(edge.heap).neighbour(edge.node, side), ..edge }
    }

    /// Adds a range that no heap owns to `heap`, as a live node.
    pub(crate) fn add(&mut self, heap: u32, range: Range) -> u32 {
        let ends = [(Side::Below, range.start), (Side::Above, range.end)];
        let touched = ends.map(|(side, address)| {
            self.edge_at(address, side).filter(|edge| edge.heap == heap).map(|edge| edge.node)
        });
        let (node, new_edges) = self.heap_mut(heap).add(range, touched);
        for (side, address) in ends {
            self.change_boundary(address, |Boundary { edges, .. }| {
                match new_edges[side as usize] {
                    Some(node) => edges[side.opposite() as usize] = Some(NodeId { heap, node }),
                    None => edges[side as usize] = None,
                }
            });
        }
        node
    }

    /// Removes a live node and its range from its heap.
    pub(crate) fn remove(&mut self, id: NodeId) {
        // If the node was part of a run, what is left of that run has to be indexed again.
        for side in Side::BOTH {
            if let Some(other) = self.spare_neighbour(id, side) {
                self.heap_mut(other.heap).mark_changed(other.node);
            }
        }
        let range = self.node(id).range();
        let new_edges = self.heap_mut(id.heap).remove(id.node);
        for (side, address) in [(Side::Below, range.start), (Side::Above, range.end)] {
            self.change_boundary(address, |Boundary { edges, .. }| {
                match new_edges[side as usize] {
                    Some(node) => edges[side as usize] = Some(NodeId { node, ..id }),
                    None => edges[side.opposite() as usize] = None,
                }
            });
        }
    }

    /// Puts a barrier at each end of a range that no heap owns. No heap may be lent out.
    pub(crate) fn add_barriers(&mut self, range: &Range) {
        for address in [range.start, range.end] {
            self.change_boundary(address, |boundary| boundary.barriers += 1);
        }
    }

    /// Undoes [`add_barriers`](Self::add_barriers), under the same conditions.
    pub(crate) fn remove_barriers(&mut self, range: &Range) {
        for address in [range.start, range.end] {
            self.change_boundary(address, |boundary| boundary.barriers -= 1);
        }
    }

    /// Changes the boundary at `address`, and then tells each of its edges which edge it faces.
    fn change_boundary(&mut self, address: u64, change: impl FnOnce(&mut Boundary)) {
        let mut entry = match self.boundaries.entry(address) {
            Entry::Occupied(entry) => entry,
            vacant => vacant.insert_entry(Boundary::default()),
        };
        change(entry.get_mut());
        let Boundary { edges, barriers } = *entry.get();
        if edges == [None; 2] && barriers == 0 {
            entry.remove();
        }
        for side in Side::BOTH {
            if let Some(edge) = edges[side as usize] {
                let facing = if barriers == 0 { edges[side.opposite() as usize] } else { None };
                self.heap_mut_untracked(edge.heap).set_facing_edge(edge.node, facing);
            }
        }
    }
}
