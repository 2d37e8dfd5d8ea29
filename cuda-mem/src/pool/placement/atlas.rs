//! All the heaps, and the seams at which they touch.

use std::borrow::BorrowMut;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use super::runs::Runs;
use super::{Heap, Node, Place, Range, Side, State};

/// An address at which some heap has an edge.
#[derive(Default)]
struct Seam {
    /// The edges of the memory below and above it.
    edges: [Option<Place>; 2],
    /// While this is not 0, no block may cross it.
    walls: u8,
}

/// Holds values `H` that each have a heap. One can be lent out, to be used under a lock of its own,
/// but then nothing may be asked that involves it.
pub(crate) struct Atlas<H> {
    holders: Vec<Option<Box<H>>>,
    seams: FxHashMap<u64, Seam>,
    pub(super) runs: Runs,
}

impl<H> Default for Atlas<H> {
    fn default() -> Self {
        Self { holders: vec![], seams: FxHashMap::default(), runs: Runs::default() }
    }
}

impl<H: BorrowMut<Heap>> Atlas<H> {
    pub(crate) fn len(&self) -> u32 {
        self.holders.len() as u32
    }

    /// Adds a holder with an empty heap, and returns its index.
    pub(crate) fn push(&mut self, holder: impl FnOnce(Heap) -> H) -> u32 {
        let index = self.len();
        self.holders.push(Some(Box::new(holder(Heap::new(index)))));
        self.runs.add_heap();
        index
    }

    pub(crate) fn lend(&mut self, index: u32) -> Box<H> {
        self.holders[index as usize].take().expect("it is not lent")
    }

    pub(crate) fn take_back(&mut self, holder: Box<H>) {
        let index = (*holder).borrow().index();
        self.holders[index as usize] = Some(holder);
        self.runs.touch(index);
    }

    pub(crate) fn is_lent(&self, index: u32) -> bool {
        self.holders[index as usize].is_none()
    }

    #[inline]
    pub(crate) fn get(&self, index: u32) -> &H {
        self.holders[index as usize].as_ref().expect("it is not lent")
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: u32) -> &mut H {
        self.runs.touch(index);
        self.holders[index as usize].as_mut().expect("it is not lent")
    }

    #[inline]
    pub(super) fn heap_mut(&mut self, index: u32) -> &mut Heap {
        self.get_mut(index).borrow_mut()
    }

    #[inline]
    pub(crate) fn node(&self, place: Place) -> &Node {
        self.get(place.heap).borrow().node(place.node)
    }

    /// For changes that make no difference to runs.
    #[inline]
    pub(super) fn untouched_heap(&mut self, index: u32) -> &mut Heap {
        (**self.holders[index as usize].as_mut().expect("it is not lent")).borrow_mut()
    }

    /// The node that touches `place` on `side`, in whichever heap, unless a wall is between them.
    #[inline(always)]
    pub(crate) fn neighbour(&self, place: Place, side: Side) -> Option<Place> {
        let heap: &Heap = self.get(place.heap).borrow();
        let node = heap.neighbour(place.node, side);
        if heap.node(node).state != State::Edge {
            return Some(Place { node, ..place });
        }
        heap.facing(node).map(|edge| self.behind(edge, side))
    }

    #[inline]
    fn behind(&self, edge: Place, side: Side) -> Place {
        Place { node: self.get(edge.heap).borrow().neighbour(edge.node, side), ..edge }
    }

    /// The node on `side` of an address at which some heap's memory ends, unless that is a wall.
    pub(crate) fn beside(&self, address: u64, side: Side) -> Option<Place> {
        let seam = self.seams.get(&address).filter(|seam| seam.walls == 0)?;
        seam.edges[side as usize].map(|edge| self.behind(edge, side))
    }

    /// Gives a range that no heap has to heap `index`, as a live node.
    pub(crate) fn add(&mut self, index: u32, range: Range) -> u32 {
        let ends = [(Side::Below, range.start), (Side::Above, range.end)];
        let joined = ends.map(|(side, address)| {
            let seam = self.seams.get(&address).filter(|seam| seam.walls == 0)?;
            seam.edges[side as usize].filter(|edge| edge.heap == index).map(|edge| edge.node)
        });
        let (node, edges) = self.heap_mut(index).add(range, joined);
        for (side, address) in ends {
            self.change_seam(address, |seam| match edges[side as usize] {
                Some(node) => seam.edges[1 - side as usize] = Some(Place { heap: index, node }),
                None => seam.edges[side as usize] = None,
            });
        }
        node
    }

    /// Takes a live node's range away from its heap.
    pub(crate) fn remove(&mut self, place: Place) {
        // The run that it was part of must be found again without it.
        for side in [Side::Below, Side::Above] {
            if let Some(other) = self.neighbour(place, side).filter(|&p| self.node(p).is_spare()) {
                self.heap_mut(other.heap).mark_changed(other.node);
            }
        }
        let (node, heap) = (*self.node(place), self.heap_mut(place.heap));
        let edges = heap.remove(place.node);
        for (side, address) in [(Side::Below, node.address), (Side::Above, node.end())] {
            self.change_seam(address, |seam| match edges[side as usize] {
                Some(node) => seam.edges[side as usize] = Some(Place { node, ..place }),
                None => seam.edges[1 - side as usize] = None,
            });
        }
    }

    /// Puts walls at the ends of a range that no heap has, or takes them down. No heap may be lent.
    pub(crate) fn set_walls(&mut self, range: &Range, are_up: bool) {
        for address in [range.start, range.end] {
            self.change_seam(
                address,
                |seam| if are_up { seam.walls += 1 } else { seam.walls -= 1 },
            );
        }
    }

    fn change_seam(&mut self, address: u64, change: impl FnOnce(&mut Seam)) {
        let mut seam = match self.seams.entry(address) {
            Entry::Occupied(seam) => seam,
            vacant => vacant.insert_entry(Seam::default()),
        };
        change(seam.get_mut());
        let Seam { edges, walls } = *seam.get();
        if edges == [None; 2] && walls == 0 {
            seam.remove();
        }
        for (edge, other) in [(edges[0], edges[1]), (edges[1], edges[0])] {
            if let Some(edge) = edge {
                self.untouched_heap(edge.heap).set_facing(edge.node, other.filter(|_| walls == 0));
            }
        }
    }
}
