//! Placement beside a model that scans.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::placement::{Atlas, GRANULE, Heap, Place, Range, State};

const HEAPS: u32 = 3;
/// In granules. The first two touch, and must still not merge.
const SLABS: [Range; 3] = [0..64, 64..600, 1 << 30..(1 << 30) + 5000];

/// A stretch of the model.
#[derive(Clone, Debug)]
struct Cell {
    range: Range,
    slab: usize,
    heap: u32,
    state: State,
    /// Known unless it is free.
    node: u32,
}

struct Both {
    atlas: Atlas<Heap>,
    /// By address.
    cells: Vec<Cell>,
}

impl Both {
    fn new() -> Self {
        let mut both = Self { atlas: Atlas::default(), cells: Vec::new() };
        (0..HEAPS).for_each(|_| _ = both.atlas.push(|heap| heap));
        for (slab, granules) in SLABS.into_iter().enumerate() {
            let (range, heap) = (granules.start * GRANULE..granules.end * GRANULE, slab as u32 / 2);
            both.atlas.set_walls(&range, true);
            let node = both.atlas.add(heap, range.clone());
            both.cells.push(Cell { range, slab, heap, state: State::Live, node });
            both.free(both.cells.len() - 1);
        }
        both
    }

    /// Joins neighbours of one slab that `belong` together.
    fn joined(&self, belong: impl Fn(&Cell, &Cell) -> bool) -> Vec<Cell> {
        let mut cells = self.cells.clone();
        cells.dedup_by(|upper, lower| {
            let joins = lower.slab == upper.slab && belong(lower, upper);
            lower.range.end = if joins { upper.range.end } else { lower.range.end };
            joins
        });
        cells
    }

    fn free(&mut self, at: usize) {
        let cell = &mut self.cells[at];
        self.atlas.get_mut(cell.heap).free(cell.node, 0);
        cell.state = State::Free;
        self.cells = self.joined(|a, b| a.heap == b.heap && [a.state, b.state] == [State::Free; 2]);
    }

    /// Returns the cell of the new block.
    fn allocate(&mut self, heap: u32, size: u64) -> Result<Option<usize>, TestCaseError> {
        let len = |at: &usize| self.cells[*at].range.end - self.cells[*at].range.start;
        let is_free =
            |at: &usize| self.cells[*at].heap == heap && self.cells[*at].state == State::Free;
        let expected =
            (0..self.cells.len()).filter(is_free).filter(|at| len(at) >= size).min_by_key(len);

        let heap = self.atlas.get_mut(heap);
        let node = heap.best(size);
        let address = node.map(|node| heap.node(node).address);
        prop_assert_eq!(address, expected.map(|at| self.cells[at].range.start));
        let (Some(node), Some(at)) = (node, expected) else { return Ok(None) };
        heap.allocate(node, size, 0);
        let Range { start, end } = self.cells[at].range;
        self.cells[at].range.start += size;
        let block = Cell { range: start..start + size, state: State::Live, node, ..self.cells[at] };
        self.cells.splice(at..at + usize::from(start + size == end), [block]);
        Ok(Some(at))
    }

    /// Makes a parked cell live again, and moves it to heap `to`.
    fn transfer(&mut self, at: usize, to: u32) {
        let cell = &mut self.cells[at];
        if cell.state == State::Parked {
            self.atlas.get_mut(cell.heap).seize(cell.node);
        }
        self.atlas.remove(Place { heap: cell.heap, node: cell.node });
        (cell.heap, cell.node, cell.state) =
            (to, self.atlas.add(to, cell.range.clone()), State::Live);
    }

    fn check_runs(&mut self, least: u64) -> Result<(), TestCaseError> {
        let runs = self.joined(|a, b| a.state != State::Live && b.state != State::Live);
        let runs = runs.iter().filter(|run| run.state != State::Live);
        let expected =
            Vec::from_iter(runs.map(|run| (run.range.start, run.range.end - run.range.start)));

        let mut nodes = Vec::new();
        self.atlas.glance(least, 0, &mut nodes);
        for run in self.atlas.runs_around(&nodes, least) {
            prop_assert!(run.size >= least && expected.contains(&(run.address, run.size)));
        }
        self.atlas.catch_up();
        prop_assert_eq!(
            self.atlas.largest_run(),
            expected.iter().map(|run| run.1).max().unwrap_or(0)
        );
        prop_assert!(
            self.atlas.runs(least).all(|run| self.atlas.node(run.place).address == run.address)
        );
        let mut found = Vec::from_iter(self.atlas.runs(least).map(|run| (run.address, run.size)));
        found.sort_unstable();
        prop_assert_eq!(found, Vec::from_iter(expected.into_iter().filter(|run| run.1 >= least)));
        Ok(())
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn placement_is_exact_best_fit_and_runs_are_exact(
        steps in prop::collection::vec((0..12u8, 0..HEAPS, 1..400u64, any::<Index>()), 1..300),
    ) {
        let mut both = Both::new();
        for (action, heap, granules, pick) in steps {
            let taken = Vec::from_iter((0..both.cells.len()).filter(|&at| both.cells[at].state != State::Free));
            let size = GRANULE * if action % 3 == 0 { granules } else { granules.div_ceil(40) };
            match (action, taken.get(pick.index(taken.len().max(1)))) {
                (0..3, Some(&at)) => {
                    let to = if action == 0 { heap } else { both.cells[at].heap };
                    if to != both.cells[at].heap || both.cells[at].state == State::Parked {
                        both.transfer(at, to);
                    }
                    both.free(at);
                }
                (3, Some(&at)) => both.transfer(at, heap),
                (4, Some(&at)) => {
                    let cell = &mut both.cells[at];
                    both.atlas.get_mut(cell.heap).park(cell.node, 1);
                    cell.state = State::Parked;
                }
                (5 | 6, _) => both.check_runs(size)?,
                _ => _ = both.allocate(heap, size)?,
            }
        }

        // All of it merges again in one heap.
        while let Some(at) = both.cells.iter().position(|cell| cell.heap != 0 || cell.state != State::Free) {
            let Cell { heap, state, ref range, .. } = both.cells[at];
            let whole = if state == State::Free { both.allocate(heap, range.end - range.start)? } else { Some(at) };
            let at = whole.expect("a free cell holds its own size");
            both.transfer(at, 0);
            both.free(at);
        }
        both.check_runs(GRANULE)?;
        prop_assert_eq!(both.atlas.get(0).fits(GRANULE).count(), SLABS.len());
        prop_assert_eq!([1, 2].map(|heap| both.atlas.get(heap).size()), [0; 2]);
    }
}

#[test]
fn crowded_classes_keep_exact_order() {
    let (mut atlas, mut random) = (Atlas::<Heap>::default(), fastrand::Rng::with_seed(1));
    // Eight sizes that share a class, and two that have one each.
    let sizes = Vec::from_iter((4096..4104).chain([1, 2]).map(|granules| granules * GRANULE));
    let index = atlas.push(|heap| heap);
    let mut live = Vec::from_iter((0..5000).map(|slab: u64| {
        atlas.add(index, slab << 32..(slab << 32) + sizes[random.usize(..sizes.len())])
    }));
    let (heap, mut free) = (atlas.get_mut(index), BTreeSet::new());
    for step in 0..60_000 {
        // It fills and drains in turn.
        if random.u8(..10) < [8, 2][step / 10_000 % 2] && !live.is_empty() {
            let node = live.swap_remove(random.usize(..live.len()));
            free.insert((heap.node(node).size, heap.node(node).address, heap.free(node, 0)));
            continue;
        }
        assert_eq!(heap.largest(), free.last().map_or(0, |last| last.0));
        let size = sizes[random.usize(..sizes.len())];
        assert_eq!(heap.best(size), free.range((size, 0, 0)..).next().map(|best| best.2));
        // Merging takes nodes out of the middle of a class.
        let from = (size, random.u64(..5000 << 32) * u64::from(random.bool()), 0);
        if let Some(&taken) = free.range(from..).next() {
            free.remove(&taken);
            heap.seize(taken.2);
            live.push(taken.2);
        }
    }
    assert!(heap.fits(GRANULE).map(|node| (node.size, node.address, node.place.node)).eq(free));
}

#[test]
fn a_tag_covers_what_was_used_and_no_more() {
    let mut atlas = Atlas::<Heap>::default();
    let index = atlas.push(|heap| heap);
    let all = atlas.add(index, 0..8 * GRANULE);
    let heap = atlas.get_mut(index);
    heap.free(all, 0);
    let take = |heap: &mut Heap, finished| {
        let node = heap.best(GRANULE).unwrap();
        (node, heap.allocate(node, GRANULE, finished))
    };
    let blocks = [(); 3].map(|()| take(heap, 0).0);
    blocks.into_iter().zip([5, 7, 6]).for_each(|(node, epoch)| _ = heap.free(node, epoch));
    let blocks = [(); 4].map(|()| take(heap, 6));
    assert_eq!(blocks.map(|(_, epoch)| epoch), [7, 7, 7, 0]);
    heap.free(blocks[0].0, 9);
    assert_eq!(take(heap, 9).1, 0);
}

#[test]
fn the_largest_size_misses() {
    assert_eq!(Both::new().atlas.get(0).best(u64::MAX - GRANULE + 1), None);
}
