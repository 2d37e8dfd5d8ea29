//! Placement, with no CUDA in it: best fit with coalescing, over slabs that never merge.

use super::bins::{Bins, Entry};

/// Every size is a positive multiple of this, and so every address is aligned to it.
pub(super) const GRANULE: u64 = 256;
const NONE: u32 = u32::MAX;

/// A range of one slab, linked to its neighbours there.
#[derive(Clone, Copy)]
struct Node {
    address: u64,
    size: u64,
    before: u32,
    after: u32,
    is_free: bool,
}

pub(super) struct Heap {
    nodes: Vec<Node>,
    /// Indices of `nodes` that are not in use.
    vacant: Vec<u32>,
    free: Bins,
    /// The first node of each slab, which keeps its index through splits and merges.
    slabs: Vec<u32>,
    /// The bytes of all slabs.
    size: u64,
}

impl Heap {
    pub(super) fn new() -> Self {
        Self { nodes: vec![], vacant: vec![], free: Bins::new(), slabs: vec![], size: 0 }
    }

    pub(super) fn size(&self) -> u64 {
        self.size
    }

    pub(super) fn add_slab(&mut self, address: u64, size: u64) {
        let index = self.add_node(Node { address, size, before: NONE, after: NONE, is_free: true });
        self.free.insert(self.entry(index));
        self.slabs.push(index);
        self.size += size;
    }

    /// Removes the smallest wholly free slab of at least `size`, and returns its address and size.
    pub(super) fn take_slab(&mut self, size: u64) -> Option<(u64, u64)> {
        let slabs = self.slabs.iter().map(|&index| self.nodes[index as usize]).enumerate();
        let fitting =
            slabs.filter(|(_, node)| node.is_free && node.after == NONE && node.size >= size);
        let (at, node) = fitting.min_by_key(|(_, node)| node.size)?;
        let index = self.slabs.swap_remove(at);
        self.free.remove(self.entry(index));
        self.vacant.push(index);
        self.size -= node.size;
        Some((node.address, node.size))
    }

    /// The address of `size` bytes, and the index to free them by.
    #[inline]
    pub(super) fn allocate(&mut self, size: u64) -> Option<(u64, u32)> {
        let (found, address, index) = self.free.take_best(size)?;
        let mut after = self.nodes[index as usize].after;
        if found > size {
            let rest = Node {
                address: address + size,
                size: found - size,
                before: index,
                after,
                is_free: true,
            };
            let rest = self.add_node(rest);
            self.link_back(after, rest);
            self.free.insert(self.entry(rest));
            after = rest;
        }
        let node = &mut self.nodes[index as usize];
        (node.size, node.after, node.is_free) = (size, after, false);
        Some((address, index))
    }

    #[inline]
    pub(super) fn free(&mut self, mut index: u32) {
        let Node { before, after, .. } = self.nodes[index as usize];
        if self.is_free(after) {
            self.free.remove(self.entry(after));
            self.absorb_next(index);
        }
        if self.is_free(before) {
            self.free.remove(self.entry(before));
            self.absorb_next(before);
            index = before;
        }
        self.nodes[index as usize].is_free = true;
        self.free.insert(self.entry(index));
    }

    #[inline]
    fn absorb_next(&mut self, index: u32) {
        let next = self.nodes[index as usize].after;
        let Node { size, after, .. } = self.nodes[next as usize];
        let node = &mut self.nodes[index as usize];
        (node.size, node.after) = (node.size + size, after);
        self.link_back(after, index);
        self.vacant.push(next);
    }

    #[inline]
    fn link_back(&mut self, from: u32, to: u32) {
        if let Some(node) = self.nodes.get_mut(from as usize) {
            node.before = to;
        }
    }

    #[inline]
    fn is_free(&self, index: u32) -> bool {
        self.nodes.get(index as usize).is_some_and(|node| node.is_free)
    }

    #[inline]
    fn entry(&self, index: u32) -> Entry {
        let node = &self.nodes[index as usize];
        (node.size, node.address, index)
    }

    #[inline]
    fn add_node(&mut self, node: Node) -> u32 {
        let Some(index) = self.vacant.pop() else {
            self.nodes.push(node);
            return self.nodes.len() as u32 - 1;
        };
        self.nodes[index as usize] = node;
        index
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Two of them touch, and must still not merge.
    const SLABS: [(u64, u64); 3] =
        [(0, 64 * GRANULE), (64 * GRANULE, 300 * GRANULE), (1 << 40, 1 << 20)];

    /// The lowest of the smallest gaps between `live` ranges that hold `size`.
    fn best_fit(live: &[(u64, u64, u32)], size: u64) -> Option<u64> {
        let mut gaps = Vec::new();
        for (start, len) in SLABS {
            let mut inside =
                Vec::from_iter(live.iter().filter(|b| (start..start + len).contains(&b.0)));
            inside.sort();
            let mut from = start;
            for &(address, size, _) in inside.into_iter().chain([&(start + len, 0, 0)]) {
                gaps.push((address - from, from));
                from = address + size;
            }
        }
        gaps.into_iter().filter(|gap| gap.0 >= size).min().map(|gap| gap.1)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn placement_is_exact_best_fit_and_all_coalesces(
            steps in prop::collection::vec((0..5u8, 1..400u64, any::<prop::sample::Index>()), 1..200),
        ) {
            let (mut heap, mut live) = (Heap::new(), Vec::<(u64, u64, u32)>::new());
            SLABS.iter().for_each(|&(address, size)| heap.add_slab(address, size));
            for (action, granules, victim) in steps {
                if action < 2 && !live.is_empty() {
                    heap.free(live.swap_remove(victim.index(live.len())).2);
                    continue;
                }
                let size = GRANULE * if action == 2 { granules } else { granules.div_ceil(20) };
                let (expected, block) = (best_fit(&live, size), heap.allocate(size));
                prop_assert_eq!(block.map(|block| block.0), expected);
                live.extend(block.map(|(address, index)| (address, size, index)));
            }
            live.iter().for_each(|block| heap.free(block.2));
            prop_assert_eq!(Vec::from_iter(std::iter::from_fn(|| heap.take_slab(0))), SLABS);
            prop_assert_eq!((heap.size(), heap.vacant.len()), (0, heap.nodes.len()));
        }
    }

    #[test]
    fn a_slab_with_a_live_block_stays() {
        let mut heap = Heap::new();
        heap.add_slab(0, 4 * GRANULE);
        let [first, second] = [(); 2].map(|()| heap.allocate(GRANULE).unwrap().1);
        heap.free(first);
        assert_eq!(heap.take_slab(0), None);
        heap.free(second);
        assert_eq!(heap.take_slab(5 * GRANULE), None);
        assert_eq!(heap.take_slab(4 * GRANULE), Some((0, 4 * GRANULE)));
    }

    #[test]
    fn the_largest_size_misses() {
        let mut heap = Heap::new();
        heap.add_slab(0, GRANULE);
        assert_eq!(heap.allocate(u64::MAX - GRANULE + 1), None);
    }
}
