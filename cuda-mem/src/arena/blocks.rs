//! Allocating an arena's blocks, and taking them back when their buffers are dropped.

use std::alloc::Layout;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::memory::{Owner, adopt};
use cuda_driver::ext::uses::{AllocationRef, BlockId, Placed};
use cuda_driver::{Error, OwnedSlice, Pending, Result};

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
    _live: LiveBytes,
}

/// What an arena has to know about the order of a capture's operations, as the allocating stream
/// sees it. Operations are named by their indices in the capture.
#[allow(clippy::missing_errors_doc, reason = "each fails only if the stream is not being captured")]
pub trait BlockOrder {
    /// Returns the operations that the next owner of a dropped block has to follow. Returns `None`
    /// while the block cannot be reused, because a loop whose body is still being captured uses it
    /// in every round.
    fn last_users(&self, block: BlockId) -> Result<Option<Vec<usize>>>;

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
    let State { memory, ranges, end_of_capture, footprint, graphs } = &mut *shared.state.lock();
    // Free the dropped blocks, except those that cannot be reused yet.
    shared.dropped.lock().retain(|(range, id)| {
        let Ok(Some(users)) = order.last_users(*id) else { return true };
        ranges.give_back(range.clone(), users);
        false
    });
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
    let whole = memory.allocation();
    let id = order.add_block(whole, ranges.take(&range))?;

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

    let placed = Placed { whole: whole.retain(), id };
    let _live = LiveBytes::new(shared.account, Holder::Arenas, size);
    let block = Block { arena: shared.clone(), range, placed, _live };
    // SAFETY: the block keeps the arena's memory mapped, and no other block gets the range until
    // this block is released. Work on the block is tracked as work on the arena's memory.
    let memory =
        unsafe { adopt(&shared.device, address, layout.size(), Pending::default(), block) };
    Ok(NewBlock { memory, reuses_bytes, overwritten_by })
}

impl Owner for Block {
    fn release(&mut self, _: Pending) {
        self.arena.dropped.lock().push((self.range.clone(), self.placed.id));
    }

    #[inline]
    fn placed(&self) -> Option<&Placed> {
        Some(&self.placed)
    }
}
