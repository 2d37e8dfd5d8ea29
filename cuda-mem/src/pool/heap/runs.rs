//! Finding runs of spare nodes, either exactly through the run index or cheaply by sampling, and
//! bringing that index up to date. No heap may be lent out during any of this.

use std::borrow::BorrowMut;
use std::{iter, mem};

use super::best_fit::Heap;
use super::directory::HeapDirectory;
use super::node::{Extent, GRANULE, Node, NodeId, Side, State};

/// The most heaps that one sample looks at.
const MAX_SAMPLED_HEAPS: usize = 8;

impl<H: BorrowMut<Heap>> HeapDirectory<H> {
    /// Returns the size of the largest run. The run index must be up to date.
    pub(crate) fn largest_run(&self) -> u64 {
        let indexed = self.index.runs.last().map_or(0, |run| run.size);
        self.index.largest_free.iter().copied().fold(indexed, u64::max)
    }

    /// Iterates over all runs of at least `size` bytes. The run index must be up to date.
    pub(crate) fn runs(&self, size: u64) -> impl Iterator<Item = Extent> {
        let free_nodes =
            self.heaps_that_fit(size, 0).flat_map(move |heap| self.heap(heap).fits(size));
        let single_nodes = free_nodes.filter(|free| !self.node(free.first).is_indexed);
        self.index.runs.fits(size).chain(single_nodes)
    }

    /// Fills `sample` with a few free nodes whose runs are likely to hold `size` bytes. It looks
    /// only in the heaps whose owners `accepts` selects, and if there are many, in those from
    /// `first_heap` on. This is cheaper than updating the run index, which it does not need.
    ///
    /// With `stops_at_exact_fit`, a node of exactly that size is the whole sample.
    #[inline]
    pub(crate) fn sample_free_nodes(
        &mut self,
        size: u64,
        first_heap: u32,
        accepts: impl Fn(&H) -> bool,
        stops_at_exact_fit: bool,
        sample: &mut Vec<Extent>,
    ) {
        self.update_largest_free();
        sample.clear();
        let largest = &self.index.largest_free;
        // A node of half the size is often part of a run that is large enough. If no heap has one,
        // the largest nodes are the best guess.
        let mut min_size = size / 2;
        if self.heaps_that_fit(min_size, first_heap).next().is_none() {
            min_size = largest.iter().copied().fold(GRANULE, u64::max);
        }
        let mut heaps_left = MAX_SAMPLED_HEAPS;
        for index in self.heaps_that_fit(min_size, first_heap) {
            let owner = self.get(index);
            let heap: &Heap = owner.borrow();
            let Some(mut node) = heap.best_fit(min_size).filter(|_| accepts(owner)) else {
                continue;
            };
            if heap.node(node).size < size && largest[index as usize] >= size {
                sample.push(heap.extent(node));
                node = heap.best_fit(size).expect("the heap's largest node fits");
            }
            let is_exact = stops_at_exact_fit && heap.node(node).size == size;
            if is_exact {
                sample.clear();
            }
            sample.push(heap.extent(node));
            heaps_left -= 1;
            if is_exact || heaps_left == 0 {
                break;
            }
        }
    }

    /// Iterates over the runs of at least `size` bytes that contain a node of `sample`, in order of
    /// address. Across heaps, taking the lowest fit causes less fragmentation than taking the best.
    #[inline]
    pub(crate) fn sampled_runs(
        &self,
        sample: &[Extent],
        size: u64,
    ) -> impl Iterator<Item = Extent> {
        // The first run or two are usually enough, so this is faster than sorting the sample.
        let mut end_of_last_run = 0;
        iter::from_fn(move || {
            loop {
                // Lower addresses wrap around, and so come after all the others.
                let distance = |node: &&Extent| node.address.wrapping_sub(end_of_last_run);
                let next = sample.iter().min_by_key(distance);
                let run = self.run_around(next.filter(|node| node.address >= end_of_last_run)?);
                end_of_last_run = run.end();
                if run.size >= size {
                    return Some(run);
                }
            }
        })
    }

    /// Iterates over `from` and the spare nodes that follow it towards `side`.
    #[inline]
    pub(crate) fn walk(&self, from: NodeId, side: Side) -> impl Iterator<Item = NodeId> {
        // Unlike `iter::successors`, this looks a neighbour up only when it is asked for.
        let mut last = None;
        iter::from_fn(move || {
            last = Some(match last {
                Some(last) => self.spare_neighbour(last, side)?,
                None => from,
            });
            last
        })
    }

    /// Brings the run index up to date.
    pub(crate) fn update_run_index(&mut self) {
        self.update_largest_free();
        let mut to_index = mem::take(&mut self.index.to_index);
        while let Some(heap) = self.index.stale_runs.pop() {
            while let Some(node) = self.heap_mut_untracked(heap).pop_changed() {
                self.unindex_around(NodeId { heap, node }, &mut to_index);
            }
        }
        for id in to_index.drain(..) {
            if !self.node(id).is_indexed {
                self.index_run_of(id);
            }
        }
        self.index.to_index = to_index;
    }

    #[inline]
    fn update_largest_free(&mut self) {
        while let Some(heap) = self.index.stale_largest.pop() {
            self.index.largest_free[heap as usize] = self.heap(heap).largest();
            self.index.stale_runs.insert(heap);
        }
    }

    /// Iterates over the indices of the heaps that have a free node of at least `size` bytes. It
    /// starts at `first` and wraps around.
    #[inline(always)]
    fn heaps_that_fit(&self, size: u64, first: u32) -> impl Iterator<Item = u32> {
        let largest = &self.index.largest_free[..];
        let (mut next, mut left) = (first as usize, largest.len());
        iter::from_fn(move || {
            while left > 0 {
                let index = next;
                next = if next + 1 == largest.len() { 0 } else { next + 1 };
                left -= 1;
                if largest[index] >= size {
                    return Some(index as u32);
                }
            }
            None
        })
    }

    /// Returns the run that a spare node is part of.
    #[inline(always)]
    fn run_around(&self, node: &Extent) -> Extent {
        let mut run = *node;
        while let Some(below) = self.spare_neighbour(run.first, Side::Below) {
            let Node { address, size, .. } = *self.node(below);
            run = Extent { size: run.size + size, address, first: below };
        }
        let mut last = node.first;
        while let Some(above) = self.spare_neighbour(last, Side::Above) {
            run.size += self.node(above).size;
            last = above;
        }
        run
    }

    /// Removes from the index the runs that a change to node `id` may have made wrong. Adds the
    /// nodes whose runs have to be indexed again to `to_index`.
    fn unindex_around(&mut self, id: NodeId, to_index: &mut Vec<NodeId>) {
        self.unindex(id);
        let state = self.node(id).state;
        if matches!(state, State::Edge | State::Vacant) {
            return;
        }
        let neighbours = Side::BOTH.map(|side| self.spare_neighbour(id, side));
        if state == State::Live {
            // An indexed neighbour may be what is left of a run that went through this node.
            for neighbour in neighbours.into_iter().flatten() {
                if self.unindex(neighbour) {
                    to_index.push(neighbour);
                }
            }
        } else if state == State::PendingFree || neighbours != [None; 2] {
            to_index.push(id);
        }
    }

    /// Removes the run of node `id` from the index. Returns whether the node was indexed.
    #[inline]
    fn unindex(&mut self, id: NodeId) -> bool {
        let was_indexed = self.heap_mut_untracked(id.heap).set_indexed(id.node, false);
        if was_indexed {
            let key = self.index.keys[id.heap as usize][id.node as usize];
            // The run may already have been removed through another of its nodes.
            if self.index.runs.first_from(key).is_some_and(|run| run.key() == key) {
                self.index.runs.remove(key);
            }
        }
        was_indexed
    }

    /// Adds the run of a spare node to the index, unless the run is a single free node.
    fn index_run_of(&mut self, member: NodeId) {
        let Node { address, size, state, .. } = *self.node(member);
        let run = self.run_around(&Extent { size, address, first: member });
        if run.size == size && state == State::Free {
            return;
        }
        let mut next = Some(run.first);
        while let Some(id) = next {
            self.unindex(id);
            self.heap_mut_untracked(id.heap).set_indexed(id.node, true);
            let keys = &mut self.index.keys[id.heap as usize];
            let node = id.node as usize;
            if keys.len() <= node {
                keys.resize(node + 1, 0);
            }
            keys[node] = run.key();
            next = self.spare_neighbour(id, Side::Above);
        }
        self.index.runs.insert(run);
    }
}
