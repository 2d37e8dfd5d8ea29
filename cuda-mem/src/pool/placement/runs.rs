//! Finding runs. One of a single free node is in its heap's bins. The others, the *joint* runs,
//! have an index here, which catches up when it is asked for, in time that goes with what has
//! changed. So allocating and freeing within a heap pay next to nothing for it.

use std::borrow::BorrowMut;
use std::mem;

use super::sorted::Sorted;
use super::{Atlas, Entry, Heap, Node, Place, Side, State};

/// How many heaps a glance takes in.
const GLANCED_HEAPS: usize = 8;

#[derive(Default)]
pub(super) struct Runs {
    /// Each entry's place is the run's lowest node.
    joint: Sorted,
    /// By heap and node, for nodes that are listed: the key of their run.
    listings: Vec<Vec<u128>>,
    /// By heap: the size of its largest free node.
    largest: Vec<u64>,
    /// The heaps that may have changed since `largest` was right, and others since `joint` was.
    unmeasured: HeapSet,
    changed: HeapSet,
    /// Kept for its capacity.
    unlisted: Vec<Place>,
}

impl Runs {
    pub(super) fn add_heap(&mut self) {
        self.listings.push(Vec::new());
        self.largest.push(0);
        self.unmeasured.add_heap();
        self.changed.add_heap();
    }

    #[inline]
    pub(super) fn touch(&mut self, heap: u32) {
        self.unmeasured.insert(heap);
    }
}

/// Inserting never allocates.
#[derive(Default)]
struct HeapSet {
    members: Vec<u32>,
    is_member: Vec<bool>,
}

impl HeapSet {
    fn add_heap(&mut self) {
        self.is_member.push(false);
        self.members.reserve(self.is_member.len());
    }

    #[inline]
    fn insert(&mut self, heap: u32) {
        if !mem::replace(&mut self.is_member[heap as usize], true) {
            self.members.push(heap);
        }
    }

    #[inline]
    fn pop(&mut self) -> Option<u32> {
        self.members.pop().inspect(|&heap| self.is_member[heap as usize] = false)
    }
}

/// The spare nodes from one on, towards one side.
pub(crate) struct Walk<'a, H> {
    atlas: &'a Atlas<H>,
    side: Side,
    /// The node to give next, or if `has_begun` the one given last.
    place: Place,
    has_begun: bool,
}

impl<H: BorrowMut<Heap>> Iterator for Walk<'_, H> {
    type Item = Place;

    #[inline]
    fn next(&mut self) -> Option<Place> {
        if mem::replace(&mut self.has_begun, true) {
            self.place = self.atlas.spare_neighbour(self.place, self.side)?;
        }
        Some(self.place)
    }
}

impl<H: BorrowMut<Heap>> Atlas<H> {
    /// The size of the largest run. Catch up first.
    pub(crate) fn largest_run(&self) -> u64 {
        let joint = self.runs.joint.greatest().map_or(0, |run| run.size);
        self.runs.largest.iter().copied().fold(joint, u64::max)
    }

    /// Every run of at least `size` that cannot be made longer. Catch up first.
    pub(crate) fn runs(&self, size: u64) -> impl Iterator<Item = Entry> {
        let heaps = self.heaps_with(size, 0).flat_map(move |heap| heap.fits(size));
        self.runs.joint.fits(size).chain(heaps.filter(|run| !self.node(run.place).is_listed))
    }

    /// Finds a few free nodes whose runs are likely to hold `size`, for [`runs_around`]. It needs
    /// no catching up, but no heap may be lent. With many heaps, it looks at those from `first` on.
    ///
    /// [`runs_around`]: Self::runs_around
    pub(crate) fn glance(&mut self, size: u64, first: u32, found: &mut Vec<Entry>) {
        self.measure();
        found.clear();
        // A node of half the size is often part of a joint run that fits.
        for heap in self.heaps_with(size / 2, first as usize).take(GLANCED_HEAPS) {
            let half = heap.best(size / 2).map(|node| heap.entry(node));
            let fit = half.filter(|half| half.size < size).and_then(|_| heap.best(size));
            found.extend(half);
            found.extend(fit.map(|node| heap.entry(node)));
        }
        // Among heaps, the lowest fit fragments less than the best one.
        found.sort_unstable_by_key(|node| node.address);
    }

    /// The runs of at least `size` around `nodes`, which ascend.
    pub(crate) fn runs_around(&self, nodes: &[Entry], size: u64) -> impl Iterator<Item = Entry> {
        let mut end = 0;
        nodes.iter().filter_map(move |node| {
            let run = (node.address >= end).then(|| self.run_around(node))?;
            end = run.address + run.size;
            (run.size >= size).then_some(run)
        })
    }

    #[inline]
    fn run_around(&self, node: &Entry) -> Entry {
        let (mut run, mut last) = (*node, node.place);
        while let Some(below) = self.spare_neighbour(run.place, Side::Below) {
            let Node { address, size, .. } = *self.node(below);
            run = Entry { size: run.size + size, address, place: below };
        }
        while let Some(above) = self.spare_neighbour(last, Side::Above) {
            (run.size, last) = (run.size + self.node(above).size, above);
        }
        run
    }

    /// Brings `largest` up to date.
    #[inline]
    fn measure(&mut self) {
        while let Some(heap) = self.runs.unmeasured.pop() {
            self.runs.largest[heap as usize] = self.untouched_heap(heap).largest();
            self.runs.changed.insert(heap);
        }
    }

    /// `from`, and the spare nodes that follow it towards `side`.
    pub(crate) fn walk(&self, from: Place, side: Side) -> Walk<'_, H> {
        Walk { atlas: self, side, place: from, has_begun: false }
    }

    /// Brings the runs up to date. No heap may be lent.
    pub(crate) fn catch_up(&mut self) {
        self.measure();
        let mut unlisted = mem::take(&mut self.runs.unlisted);
        while let Some(heap) = self.runs.changed.pop() {
            while let Some(node) = self.untouched_heap(heap).pop_changed() {
                self.unlist_around(Place { heap, node }, &mut unlisted);
            }
        }
        for place in unlisted.drain(..) {
            if !self.node(place).is_listed {
                self.list(place);
            }
        }
        self.runs.unlisted = unlisted;
    }

    fn heaps_with(&self, size: u64, first: usize) -> impl Iterator<Item = &Heap> {
        let largest = &self.runs.largest;
        let indices = (first..largest.len()).chain(0..first);
        indices
            .filter(move |&heap| largest[heap] >= size)
            .map(|heap| self.get(heap as u32).borrow())
    }

    #[inline(always)]
    fn spare_neighbour(&self, place: Place, side: Side) -> Option<Place> {
        self.neighbour(place, side).filter(|&other| self.node(other).is_spare())
    }

    /// Forgets the runs that a change to `place` may have made wrong, and notes where to look
    /// again.
    fn unlist_around(&mut self, place: Place, unlisted: &mut Vec<Place>) {
        self.unlist(place);
        let state = self.node(place).state;
        if matches!(state, State::Edge | State::Vacant) {
            return;
        }
        let neighbours = [Side::Below, Side::Above].map(|side| self.spare_neighbour(place, side));
        if state == State::Live {
            // What is left of a run that went through this node.
            for other in neighbours.into_iter().flatten() {
                if self.unlist(other) {
                    unlisted.push(other);
                }
            }
        } else if state == State::Parked || neighbours != [None; 2] {
            unlisted.push(place);
        }
    }

    /// Takes the run that `place` was listed under out of the index, and says whether there was
    /// one.
    #[inline]
    fn unlist(&mut self, place: Place) -> bool {
        let was_listed = self.untouched_heap(place.heap).set_listed(place.node, false);
        if was_listed {
            let key = self.runs.listings[place.heap as usize][place.node as usize];
            // Another of its nodes may have come first.
            if self.runs.joint.first_from(key).is_some_and(|run| run.key() == key) {
                self.runs.joint.remove(key);
            }
        }
        was_listed
    }

    fn list(&mut self, member: Place) {
        let Node { address, size, state, .. } = *self.node(member);
        let run = self.run_around(&Entry { size, address, place: member });
        if run.size == size && state == State::Free {
            return;
        }
        let mut next = Some(run.place);
        while let Some(place) = next {
            self.unlist(place);
            self.untouched_heap(place.heap).set_listed(place.node, true);
            let (listings, node) =
                (&mut self.runs.listings[place.heap as usize], place.node as usize);
            if listings.len() <= node {
                listings.resize(node + 1, 0);
            }
            listings[node] = run.key();
            next = self.spare_neighbour(place, Side::Above);
        }
        self.runs.joint.insert(run);
    }
}
