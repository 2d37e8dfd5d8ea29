//! Allocating an arena's blocks, and taking them back when their buffers are dropped.

use std::alloc::Layout;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::memory::{Owner, adopt, new_tracker};
use cuda_driver::ext::uses::{AllocationRef, BlockId, Placed};
use cuda_driver::{Error, ErrorKind, OwnedSlice, Pending, Result};

use super::dropped::DroppedBlock;
use super::memory::Memory;
use super::overwrites::Overwrites;
use super::shared::{Arena, Shared, State};
use crate::budget::{self, Holder, LiveBytes};
use crate::nesting::unless_nested;

/// Every block's offset and size are multiples of this, which is also how the driver and the pool
/// align their blocks.
const GRANULE: usize = 512;

/// The owner of one block's allocation.
struct Block {
    arena: Arc<Shared>,
    range: Range<usize>,
    placed: Placed,
    /// Whether a step has allocated the block, so that `placed.whole` tracks this block alone.
    is_of_step: bool,
    _live: LiveBytes,
}

/// What an arena has to know about the order of a capture's operations, as the allocating stream
/// sees it. Operations are named by their indices in the capture.
#[allow(clippy::missing_errors_doc, reason = "each fails only if the stream is not being captured")]
pub trait BlockOrder {
    /// The id of the capture.
    fn capture_id(&self) -> u64;

    /// Whether operations that follow each other in the capture may still run side by side, unless
    /// they share memory.
    fn is_parallel(&self) -> bool;

    /// Returns the operations that the next owner of the capture's dropped block with this index
    /// has to follow. Returns `None` while the block cannot be reused, because a loop whose body is
    /// still being captured uses it in every round.
    fn last_users(&self, block: usize) -> Result<Option<Vec<usize>>>;

    /// Whether the stream's next operation already follows all of `operations`.
    fn follows(&self, operations: &[usize]) -> Result<bool>;

    /// Notes a new block of `arena`, whose uses must follow the `inherited` operations.
    fn add_block(&self, arena: AllocationRef, inherited: Vec<usize>) -> Result<BlockId>;
}

/// A block that a capture has allocated.
pub struct NewBlock {
    /// The block's bytes.
    pub memory: OwnedSlice<u8>,
    /// Whether earlier buffers of the same graph had some of those bytes.
    pub reuses_bytes: bool,
    /// The earlier graphs whose replays overwrite the block.
    pub overwritten_by: Vec<Arc<Overwrites>>,
}

/// Allocates a block for the capture that is using `arena`, and grows the arena if necessary.
/// `layout` must not be empty.
///
/// # Errors
///
/// Fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the arena cannot grow, and with
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the arena's own address is not aligned
/// enough for `layout`.
pub fn allocate_block(arena: &Arena, layout: Layout, order: &dyn BlockOrder) -> Result<NewBlock> {
    let shared = &arena.0;
    // Making room may free blocks of this arena too, so each try places the block anew.
    let try_allocate = || {
        // Charging the default resource can call a user's code, which must not wait for the lock.
        unless_nested(&**shared, || allocate(shared, layout, order)).unwrap_or_else(|| {
            let doing = "allocating in a capture from a callback that the same capture has called";
            Err(Error::out_of_memory(layout.size()).context(doing))
        })
    };
    budget::allocate_with_room(&shared.device, layout.size(), try_allocate)
}

fn allocate(shared: &Arc<Shared>, layout: Layout, order: &dyn BlockOrder) -> Result<NewBlock> {
    let state = &mut *shared.state.lock();
    take_back_dropped_blocks(shared, state, order);
    let placed = place(shared, state, layout, order);
    let State { memory: Some(memory), ranges, held_back, .. } = state else { return placed };
    match placed {
        Err(error) if error.kind() == ErrorKind::OutOfMemory && !held_back.is_empty() => {
            held_back.free_all(memory.allocation(), ranges);
            place(shared, state, layout, order)
        }
        placed => placed,
    }
}

/// Frees the blocks that have been dropped during the capture, unless they cannot be reused yet or
/// are better held back.
fn take_back_dropped_blocks(shared: &Shared, state: &mut State, order: &dyn BlockOrder) {
    let State { memory: Some(memory), ranges, held_back, stream, .. } = state else { return };
    for block in shared.take_dropped() {
        if block.id.capture != order.capture_id() {
            held_back.add_result(block, *stream, memory.allocation(), ranges);
            continue;
        }
        match order.last_users(block.id.index) {
            Ok(Some(users)) if order.is_parallel() => {
                held_back.add_temporary(block.range, users, ranges);
            }
            Ok(Some(users)) => ranges.give_back(block.range, users),
            _ => shared.dropped.lock().push(block),
        }
    }
}

/// Makes a block from free bytes, or else from new ones.
fn place(
    shared: &Arc<Shared>,
    state: &mut State,
    layout: Layout,
    order: &dyn BlockOrder,
) -> Result<NewBlock> {
    let State { memory, ranges, end_of_capture, footprint, graphs, .. } = state;
    let memory = match memory {
        Some(memory) => memory,
        None => {
            let memory = memory.insert(Memory::new(&shared.device)?);
            budget::register(shared.clone());
            memory
        }
    };

    // Bytes that another branch still uses count as live. Reusing them would keep the branches from
    // running in parallel.
    let is_ready = |users: &[usize]| matches!(order.follows(users), Ok(true));
    let size = layout.size().next_multiple_of(GRANULE);
    let align = layout.align().max(GRANULE);
    let range = ranges.find(size, align, is_ready).ok_or_else(|| Error::out_of_memory(size))?;
    let claimed = memory.claim(&shared.device, range.end);
    shared.held_bytes.store(memory.held_bytes(), Ordering::Relaxed);
    claimed.map_err(|error| error.context("growing an arena"))?;
    *end_of_capture = (*end_of_capture).max(Some(range.end));
    let address = memory.address() + range.start as u64;
    if !address.is_multiple_of(align as u64) {
        return Err(invalid(format!("an arena cannot align a block to {align} bytes")));
    }
    let id = order.add_block(memory.allocation(), ranges.take(&range))?;

    let mut reuses_bytes = false;
    if let Some(footprint) = footprint {
        reuses_bytes = footprint.overlaps(&range);
        footprint.insert(range.clone());
    }
    let overwritten_by = graphs
        .iter()
        .filter(|(_, footprint)| footprint.overlaps(&range))
        .filter_map(|(overwrites, _)| overwrites.upgrade())
        .collect();

    let is_of_step = footprint.is_none();
    let whole = if is_of_step { new_tracker(&shared.device) } else { memory.allocation().retain() };
    let placed = Placed { whole, id };
    let _live = LiveBytes::new(shared.account, Holder::Arenas, size);
    let block = Block { arena: shared.clone(), range, placed, is_of_step, _live };
    // SAFETY: the block keeps the arena's memory mapped, and no other block gets the range until
    // this block is released. Work on a graph's block is tracked as work on the arena's memory.
    // A step's block follows that memory's work once the step has been queued or discarded, and
    // its own work is added to that memory's before the range is freed.
    let memory =
        unsafe { adopt(&shared.device, address, layout.size(), Pending::default(), block) };
    Ok(NewBlock { memory, reuses_bytes, overwritten_by })
}

impl Owner for Block {
    fn release(&mut self, _: Pending) {
        let tracker = self.is_of_step.then(|| self.placed.whole.clone());
        let block = DroppedBlock { range: self.range.clone(), id: self.placed.id, tracker };
        self.arena.dropped.lock().push(block);
    }

    #[inline]
    fn placed(&self) -> Option<&Placed> {
        Some(&self.placed)
    }
}
