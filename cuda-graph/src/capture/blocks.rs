//! Allocating from a capture's arena, which gives the same bytes to one buffer after another.
//!
//! The arena decides where a block goes. The capture tells it which operations have used the bytes
//! before, so that parallel branches do not share bytes and then have to run one after the other.

use std::alloc::Layout;

use cuda_driver::ext::uses::{Access, AllocationRef, BlockId, use_of};
use cuda_driver::{OwnedSlice, Stream};
use cuda_mem::ext::BlockOrder;
use cuda_sys::Result;

use super::buffers::note_allocation;
use super::open::with_record;
use super::result::Memory;

/// Allocates a block from the arena of the capture of `stream`.
pub(super) fn allocate(stream: &Stream, layout: Layout) -> Result<OwnedSlice<u8>> {
    // The record is not borrowed while the arena grows, since that can trim pools and drop things.
    let (arena, order) = with_record(stream, |record, _| {
        let order = OrderOf { stream, capture: record.id, is_parallel: record.is_parallel() };
        Ok((record.arena.clone(), order))
    })?;
    let block = cuda_mem::ext::allocate_block(&arena, layout, &order)?;
    let memory = use_of(&block.memory, Access::Write).memory;
    let validity = note_allocation(stream, memory, layout.size(), block.reuses_bytes)?;
    for graph in &block.overwritten_by {
        graph.add(&validity);
    }
    Ok(block.memory)
}

/// The order of operations as a captured stream sees it.
struct OrderOf<'a> {
    stream: &'a Stream,
    capture: u64,
    is_parallel: bool,
}

impl BlockOrder for OrderOf<'_> {
    fn capture_id(&self) -> u64 {
        self.capture
    }

    fn is_parallel(&self) -> bool {
        self.is_parallel
    }

    fn last_users(&self, block: usize) -> Result<Option<Vec<usize>>> {
        with_record(self.stream, |record, _| {
            let has_branches = record.members.len() > 1 || !record.fork_points.is_empty();
            if !has_branches && !self.is_parallel {
                return Ok(Some(Vec::new()));
            }
            let users = record.conflicts(block, Access::Write);
            // An open loop that uses a block from before it will use that block again in each
            // round.
            let is_used_by_loop = record
                .scopes
                .iter()
                .filter(|scope| scope.is_loop && block < scope.older_memories)
                .filter_map(|scope| scope.parent)
                .any(|(_, conditional)| users.iter().any(|&user| user > conditional));
            Ok((!is_used_by_loop).then_some(users))
        })
    }

    fn follows(&self, operations: &[usize]) -> Result<bool> {
        with_record(self.stream, |record, member| {
            Ok(operations.iter().all(|&operation| record.follows(member, operation)))
        })
    }

    fn add_block(&self, arena: AllocationRef, inherited: Vec<usize>) -> Result<BlockId> {
        with_record(self.stream, |record, _| {
            let seen = &mut record.seen;
            seen.arena_memory.get_or_insert_with(|| arena.retain());
            seen.has_blocks = true;
            seen.memories.push(Memory { inherited, ..Memory::default() });
            Ok(BlockId { capture: record.id, index: seen.memories.len() - 1 })
        })
    }
}
