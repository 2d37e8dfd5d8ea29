//! The memory of the graphs that share a pool.
//!
//! A graph uses the addresses of its temporaries at each replay, long after they have been freed.
//! So a pool keeps its blocks, and hands out their bytes again only in a capture. It does so on the
//! stream that had them before, because only that stream's nodes are sure to follow the last use.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::deferred::{Deferred, OwnedBlock};
use super::free_ranges::FreeRanges;
use super::streams::Handle;

/// Smaller allocations have blocks of their own, so that none of them splits a large free range.
const MIN_LARGE_SIZE: u64 = 1 << 20;

/// Names one of a pool's heaps.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct HeapId {
    stream: Handle,
    is_large: bool,
}

impl HeapId {
    fn new(stream: Handle, size: u64) -> Self {
        Self { stream, is_large: size >= MIN_LARGE_SIZE }
    }
}

#[derive(Default)]
struct Heap {
    blocks: Vec<OwnedBlock>,
    free: FreeRanges,
}

/// An allocation in a [`GraphPool`].
pub(super) struct Part {
    heap: HeapId,
    pub(super) range: Range<u64>,
}

#[derive(Default)]
pub(super) struct GraphPool {
    heaps: FxHashMap<HeapId, Heap>,
    /// Freed parts that other streams have used. Nothing orders that work before the later work of
    /// their own stream, so they stay out of the heaps until the devices have been synchronised.
    pub(super) set_aside: Vec<Part>,
}

impl GraphPool {
    /// Allocates from the bytes that `stream` has freed.
    pub(super) fn reuse(&mut self, stream: Handle, size: u64) -> Option<Part> {
        let heap = HeapId::new(stream, size);
        let start = self.heaps.get_mut(&heap)?.free.take_best_fit(size)?;
        Some(Part { heap, range: start..start + size })
    }

    /// Adds an idle block to the pool, and allocates all of it. `is_first` says whether the block
    /// starts one of the driver's allocations, since no copy may lie across two of those.
    pub(super) fn grow(&mut self, stream: Handle, block: OwnedBlock, is_first: bool) -> Part {
        let range = block.range();
        let id = HeapId::new(stream, range.end - range.start);
        let heap = self.heaps.entry(id).or_default();
        if is_first {
            heap.free.add_boundary(range.start);
        }
        heap.blocks.push(block);
        Part { heap: id, range }
    }

    /// Makes a part available to its stream again.
    pub(super) fn free(&mut self, part: Part) {
        self.heaps.entry(part.heap).or_default().free.add(part.range);
    }

    /// Moves every block that has no live part to `deferred`, and returns whether any is left. The
    /// pool's graphs must be gone, and it must never allocate again.
    pub(super) fn drain_into(&mut self, deferred: &mut Deferred) -> bool {
        for part in std::mem::take(&mut self.set_aside) {
            self.free(part);
        }
        self.heaps.retain(|_, Heap { blocks, free }| {
            for block in blocks.extract_if(.., |block| free.take(block.range())) {
                deferred.push(block, None);
            }
            !blocks.is_empty()
        });
        !self.heaps.is_empty()
    }
}
