//! The blocks whose buffers have been dropped, and whose bytes are kept from new blocks for a
//! while.
//!
//! Reusing bytes makes their next user wait for the previous one. So a limited number of bytes is
//! held back in two cases:
//!
//! - A step's result may still be in use on another stream, as when it is being downloaded.
//! - In a parallel step, a temporary's bytes would chain launches that could run side by side.

use std::collections::VecDeque;
use std::ops::Range;

use cuda_driver::ext::memory::{add_work, work_so_far};
use cuda_driver::ext::ordering::probe;
use cuda_driver::ext::uses::{Allocation, AllocationRef, BlockId};

use super::ranges::Ranges;

/// How many bytes may be held back in each of the two cases.
const MAX_HELD_BYTES: usize = 64 << 20;
/// How many results may be held back. Each one costs every step a question to the driver.
const MAX_BUSY_RESULTS: usize = 256;

/// A block whose buffer has been dropped.
pub(super) struct DroppedBlock {
    pub(super) range: Range<usize>,
    pub(super) id: BlockId,
    /// For a step's block, the allocation that has tracked its uses since the step.
    pub(super) tracker: Option<Allocation>,
}

impl DroppedBlock {
    /// Whether the block may still be in use on a stream other than the one with the id `stream`.
    fn is_busy_outside(&self, stream: u64) -> bool {
        let is_busy =
            |it: &Allocation| !matches!(probe(&work_so_far(it.borrow()), stream), Ok(true));
        self.tracker.as_ref().is_some_and(is_busy)
    }

    /// Frees a block that the open capture, if any, has not used. All later work on `arena`, which
    /// is the arena's memory, then follows the work on the block.
    pub(super) fn free(self, arena: AllocationRef, ranges: &mut Ranges) {
        if let Some(tracker) = self.tracker {
            add_work(arena, work_so_far(tracker.borrow()));
        }
        ranges.give_back(self.range, Vec::new());
    }
}

/// The dropped blocks that are being held back. In both lists, the oldest comes first.
#[derive(Default)]
pub(super) struct HeldBack {
    /// Earlier steps' results that other streams were still using.
    results: VecDeque<DroppedBlock>,
    /// The open capture's temporaries, each with the operations that its next owner has to follow.
    temporaries: VecDeque<(Range<usize>, Vec<usize>)>,
    temporary_bytes: usize,
}

impl HeldBack {
    pub(super) fn is_empty(&self) -> bool {
        self.results.is_empty() && self.temporaries.is_empty()
    }

    /// Takes a block of an earlier capture. It is freed at once, unless a stream other than the one
    /// with the id `stream` is still using it.
    pub(super) fn add_result(
        &mut self,
        block: DroppedBlock,
        stream: u64,
        arena: AllocationRef,
        ranges: &mut Ranges,
    ) {
        if block.is_busy_outside(stream) {
            self.results.push_back(block);
        } else {
            block.free(arena, ranges);
        }
    }

    /// Adds a temporary, and frees the oldest ones while there are too many bytes.
    pub(super) fn add_temporary(
        &mut self,
        range: Range<usize>,
        users: Vec<usize>,
        ranges: &mut Ranges,
    ) {
        self.temporary_bytes += range.len();
        self.temporaries.push_back((range, users));
        self.free_temporaries(MAX_HELD_BYTES, ranges);
    }

    /// Frees the oldest temporaries, until at most `keep` bytes are left.
    pub(super) fn free_temporaries(&mut self, keep: usize, ranges: &mut Ranges) {
        while self.temporary_bytes > keep
            && let Some((range, users)) = self.temporaries.pop_front()
        {
            self.temporary_bytes -= range.len();
            ranges.give_back(range, users);
        }
    }

    /// Frees the results that only the stream with the id `stream` may still be using, and then the
    /// oldest ones while there are too many. A step calls this before it adds the latest results,
    /// so the limits never make it wait for those.
    pub(super) fn free_idle_results(
        &mut self,
        stream: u64,
        arena: AllocationRef,
        ranges: &mut Ranges,
    ) {
        let mut bytes: usize = self.results.iter().map(|block| block.range.len()).sum();
        for left in (0..self.results.len()).rev() {
            let block = self.results.pop_front().expect("each result is visited once");
            let is_too_old = bytes > MAX_HELD_BYTES || left >= MAX_BUSY_RESULTS;
            bytes -= block.range.len();
            if is_too_old {
                block.free(arena, ranges);
            } else {
                self.add_result(block, stream, arena, ranges);
            }
        }
    }

    pub(super) fn free_all(&mut self, arena: AllocationRef, ranges: &mut Ranges) {
        self.free_temporaries(0, ranges);
        self.results.drain(..).for_each(|block| block.free(arena, ranges));
    }
}
