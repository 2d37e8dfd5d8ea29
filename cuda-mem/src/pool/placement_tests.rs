//! Tests of `heap`, mostly against a model that finds every answer by scanning a list.
//!
//! They are outside that module because the loom test in `cuda-core/tests/model` compiles it
//! without this crate's dependencies.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::heap::{GRANULE, Heap, HeapDirectory, NodeId, Range, State};

const HEAPS: u32 = 3;
/// The slabs' addresses, in granules. The first two touch, and must still not merge.
const SLABS: [Range; 3] = [0..64, 64..600, 1 << 30..(1 << 30) + 5000];

/// The model's counterpart of a node.
#[derive(Clone, Debug)]
struct Cell {
    range: Range,
    slab: usize,
    heap: u32,
    state: State,
    /// The index of the real node. It is not kept up to date while the cell is free.
    node: u32,
}

impl Cell {
    fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// The real heaps and the model. Each operation is applied to both.
struct Harness {
    heaps: HeapDirectory<Heap>,
    /// The model, in order of address.
    cells: Vec<Cell>,
}

impl Harness {
    fn new() -> Self {
        let mut harness = Self { heaps: HeapDirectory::default(), cells: Vec::new() };
        for _ in 0..HEAPS {
            harness.heaps.push(|heap| heap);
        }
        for (slab, granules) in SLABS.into_iter().enumerate() {
            let range = granules.start * GRANULE..granules.end * GRANULE;
            // The two slabs that touch go to the same heap.
            let heap = slab as u32 / 2;
            harness.heaps.add_barriers(&range);
            let node = harness.heaps.add(heap, range.clone());
            harness.cells.push(Cell { range, slab, heap, state: State::Live, node });
            harness.free(harness.cells.len() - 1);
        }
        harness
    }

    /// Returns the cells, with the neighbours in one slab merged wherever `should_merge` says so.
    fn merged_cells(&self, should_merge: impl Fn(&Cell, &Cell) -> bool) -> Vec<Cell> {
        let mut cells = self.cells.clone();
        cells.dedup_by(|upper, lower| {
            let merges = lower.slab == upper.slab && should_merge(lower, upper);
            if merges {
                lower.range.end = upper.range.end;
            }
            merges
        });
        cells
    }

    fn free(&mut self, index: usize) {
        let cell = &mut self.cells[index];
        self.heaps.get_mut(cell.heap).free(cell.node, 0);
        cell.state = State::Free;
        self.cells =
            self.merged_cells(|a, b| a.heap == b.heap && [a.state, b.state] == [State::Free; 2]);
    }

    /// Checks that the heap and the model choose the same fit, and returns the new block's cell.
    fn allocate(&mut self, heap: u32, size: u64) -> Result<Option<usize>, TestCaseError> {
        let fits =
            |cell: &Cell| cell.heap == heap && cell.state == State::Free && cell.size() >= size;
        let expected = (0..self.cells.len())
            .filter(|&index| fits(&self.cells[index]))
            .min_by_key(|&index| self.cells[index].size());

        let heap = self.heaps.get_mut(heap);
        let node = heap.best_fit(size);
        let address = node.map(|node| heap.node(node).address);
        prop_assert_eq!(address, expected.map(|index| self.cells[index].range.start));
        let (Some(node), Some(index)) = (node, expected) else { return Ok(None) };
        heap.allocate(node, size, 0);

        let rest = &mut self.cells[index];
        let range = rest.range.start..rest.range.start + size;
        rest.range.start += size;
        let block = Cell { range, state: State::Live, node, ..*rest };
        if rest.range.is_empty() {
            *rest = block;
        } else {
            self.cells.insert(index, block);
        }
        Ok(Some(index))
    }

    /// Moves a live cell or a pending free to heap `to`, where it is live.
    fn transfer(&mut self, index: usize, to: u32) {
        let cell = &mut self.cells[index];
        if cell.state == State::PendingFree {
            self.heaps.get_mut(cell.heap).make_live(cell.node);
        }
        let id = NodeId { heap: cell.heap, node: cell.node };
        // There are two ways to move a range, and each is taken for about half of the cells.
        cell.node = if index.is_multiple_of(2) {
            let detached = self.heaps.detach(id);
            self.heaps.attach(to, detached)
        } else {
            self.heaps.remove(id);
            self.heaps.add(to, cell.range.clone())
        };
        cell.heap = to;
        cell.state = State::Live;
    }

    /// Checks that sampling finds only real runs of `min_size`, and that the index finds them all.
    fn check_runs(&mut self, min_size: u64) -> Result<(), TestCaseError> {
        let mut runs = self.merged_cells(|a, b| a.state != State::Live && b.state != State::Live);
        runs.retain(|run| run.state != State::Live);
        let largest = runs.iter().map(Cell::size).max().unwrap_or(0);
        runs.retain(|run| run.size() >= min_size);
        let expected = Vec::from_iter(runs.iter().map(|run| (run.range.start, run.size())));

        let mut sample = Vec::new();
        self.heaps.sample_free_nodes(min_size, 0, |_| true, false, &mut sample);
        for run in self.heaps.sampled_runs(&sample, min_size) {
            prop_assert!(expected.contains(&(run.address, run.size)));
        }
        self.heaps.update_run_index();
        prop_assert_eq!(self.heaps.largest_run(), largest);
        let mut found = Vec::new();
        for run in self.heaps.runs(min_size) {
            prop_assert_eq!(self.heaps.node(run.first).address, run.address);
            found.push((run.address, run.size));
        }
        found.sort_unstable();
        prop_assert_eq!(found, expected);
        Ok(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn placement_is_exact_best_fit_and_runs_are_exact(
        steps in prop::collection::vec((0..12u8, 0..HEAPS, 1..400u64, any::<Index>()), 1..300),
    ) {
        let mut harness = Harness::new();
        for (action, heap, granules, pick) in steps {
            let cells = &harness.cells;
            let is_in_use = |&index: &usize| cells[index].state != State::Free;
            let in_use = Vec::from_iter((0..cells.len()).filter(is_in_use));
            let picked = in_use.get(pick.index(in_use.len().max(1))).copied();
            // Two sizes in three are small.
            let size = GRANULE * if action % 3 == 0 { granules } else { granules.div_ceil(40) };
            match (action, picked) {
                // Free a block, sometimes into another heap.
                (0..3, Some(index)) => {
                    let cell = &harness.cells[index];
                    let to = if action == 0 { heap } else { cell.heap };
                    if to != cell.heap || cell.state == State::PendingFree {
                        harness.transfer(index, to);
                    }
                    harness.free(index);
                }
                (3, Some(index)) => harness.transfer(index, heap),
                (4, Some(index)) => {
                    let cell = &mut harness.cells[index];
                    harness.heaps.get_mut(cell.heap).make_pending_free(cell.node, 1);
                    cell.state = State::PendingFree;
                }
                (5 | 6, _) => harness.check_runs(size)?,
                _ => _ = harness.allocate(heap, size)?,
            }
        }

        // When everything is freed into one heap, it merges into the original slabs.
        let is_left = |cell: &Cell| cell.heap != 0 || cell.state != State::Free;
        while let Some(mut index) = harness.cells.iter().position(is_left) {
            let cell = harness.cells[index].clone();
            if cell.state == State::Free {
                index = harness.allocate(cell.heap, cell.size())?.expect("the cell is a fit");
            }
            harness.transfer(index, 0);
            harness.free(index);
        }
        harness.check_runs(GRANULE)?;
        prop_assert_eq!(harness.heaps.get(0).fits(GRANULE).count(), SLABS.len());
        prop_assert_eq!([1, 2].map(|heap| harness.heaps.get(heap).size()), [0; 2]);
    }
}

#[test]
fn classes_that_overflow_keep_exact_order() {
    let mut heaps = HeapDirectory::<Heap>::default();
    let mut random = fastrand::Rng::with_seed(1);
    // Eight sizes that share a class, and two that have a class each.
    let sizes = Vec::from_iter((4096..4104).chain([1, 2]).map(|granules| granules * GRANULE));
    let index = heaps.push(|heap| heap);
    // The blocks are far apart, so they never merge.
    let mut live = Vec::from_iter((0..5000).map(|slab: u64| {
        let start = slab << 32;
        heaps.add(index, start..start + sizes[random.usize(..sizes.len())])
    }));
    let heap = heaps.get_mut(index);
    // The size, address and index of each free node.
    let mut free = BTreeSet::new();
    for step in 0..60_000 {
        // The bins fill and drain in turn.
        let frees_in_ten = if step / 10_000 % 2 == 0 { 8 } else { 2 };
        if random.u8(..10) < frees_in_ten && !live.is_empty() {
            let node = live.swap_remove(random.usize(..live.len()));
            free.insert((heap.node(node).size, heap.node(node).address, heap.free(node, 0)));
            continue;
        }
        assert_eq!(heap.largest(), free.last().map_or(0, |&(size, _, _)| size));
        let size = sizes[random.usize(..sizes.len())];
        let expected = free.range((size, 0, 0)..).next().map(|&(_, _, node)| node);
        assert_eq!(heap.best_fit(size), expected);
        // Half of the time, take a node from the middle of a class, as merging does.
        let address = random.u64(..5000 << 32) * u64::from(random.bool());
        if let Some(&taken @ (_, _, node)) = free.range((size, address, 0)..).next() {
            free.remove(&taken);
            heap.make_live(node);
            live.push(node);
        }
    }
    assert!(heap.fits(GRANULE).map(|fit| (fit.size, fit.address, fit.first.node)).eq(free));
}

#[test]
fn a_tag_covers_what_was_used_and_no_more() {
    let mut heaps = HeapDirectory::<Heap>::default();
    let index = heaps.push(|heap| heap);
    let all = heaps.add(index, 0..8 * GRANULE);
    let heap = heaps.get_mut(index);
    heap.free(all, 0);
    // Returns the block's node and the epoch of its last use.
    let allocate = |heap: &mut Heap, finished| {
        let node = heap.best_fit(GRANULE).unwrap();
        (node, heap.allocate(node, GRANULE, finished))
    };
    let nodes = [(); 3].map(|()| allocate(heap, 0).0);
    for (node, epoch) in nodes.into_iter().zip([5, 7, 6]) {
        heap.free(node, epoch);
    }
    let blocks = [(); 4].map(|()| allocate(heap, 6));
    assert_eq!(blocks.map(|(_, epoch)| epoch), [7, 7, 7, 0]);
    heap.free(blocks[0].0, 9);
    assert_eq!(allocate(heap, 9).1, 0);
}

#[test]
fn the_largest_possible_size_has_no_fit() {
    assert_eq!(Harness::new().heaps.get(0).best_fit(u64::MAX - GRANULE + 1), None);
}
