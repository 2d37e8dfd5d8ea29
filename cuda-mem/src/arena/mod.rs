//! Arenas, which hold the buffers that are allocated during captures.
//!
//! An arena is one `VirtualVec`, and each buffer is a *block* of it. `ranges` decides where a block
//! goes. The capture, which is in `cuda-graph`, says through [`BlockOrder`] which of its operations
//! have used which bytes.

mod overwrites;
mod ranges;

use std::alloc::Layout;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::memory::{Owner, adopt};
use cuda_driver::ext::uses::{Access, Allocation, AllocationRef, BlockId, Placed, use_of};
use cuda_driver::{Device, Error, ErrorKind, OwnedSlice, Pending, Result, Stream};
use cuda_sys::ext::{Mutex, rank};
use rangemap::RangeSet;

pub use self::overwrites::Overwrites;
use self::ranges::Ranges;
use crate::virtual_memory::VirtualVec;

/// Every block's offset and size are multiples of this, which is also how the driver and the pool
/// align their blocks.
const GRANULE: usize = 512;

/// The device memory of the buffers that are allocated during captures.
///
/// Once a buffer is dropped, later buffers reuse its bytes, so a graph needs about as much memory
/// as its work has live at one time.
///
/// Graphs that share an arena never run at the same time, and together need only as much memory as
/// the largest of them. In return, replaying one graph may overwrite the buffers that later
/// captures returned. Using such a buffer is an error until its own graph has been replayed again.
///
/// The memory is freed once the arena, its graphs and its buffers have been dropped and their work
/// has finished. Dropping does not wait for that. Clones refer to the same arena.
#[derive(Clone)]
pub struct Arena(Arc<Shared>);

/// What an arena's clones and its blocks share.
struct Shared {
    device: Device,
    is_capturing: AtomicBool,
    /// The capacity of the arena's memory, kept here so that it can be read without a lock.
    held_bytes: AtomicUsize,
    /// Only the capturing thread uses this.
    state: Mutex<State, { rank::ARENA }>,
    /// The blocks whose buffers have been dropped. This has its own lock because any thread can add
    /// to it, even while the arena is growing.
    dropped: Mutex<Vec<(Range<usize>, BlockId)>, { rank::DROPPED_BLOCKS }>,
}

/// All the offsets that the blocks of one graph have occupied.
type Footprint = RangeSet<usize>;

#[derive(Default)]
struct State {
    /// The memory is created for the first block. Offsets stay valid when it moves.
    memory: Option<VirtualVec<u8>>,
    ranges: Ranges,
    /// The footprint of the open capture. A *step* (the capture of one call of `Steps::run`) has
    /// none, because it is never replayed.
    footprint: Option<Footprint>,
    /// The earlier captures whose graphs may still be replayed.
    graphs: Vec<(Weak<Overwrites>, Footprint)>,
}

/// The owner of one block's allocation.
struct Block {
    arena: Arc<Shared>,
    range: Range<usize>,
    placed: Placed,
}

impl Arena {
    /// Creates an empty arena for captures on `device`. Makes no driver call.
    pub fn new(device: &Device) -> Self {
        Self(Arc::new(Shared {
            device: device.clone(),
            is_capturing: AtomicBool::new(false),
            held_bytes: AtomicUsize::new(0),
            state: Mutex::default(),
            dropped: Mutex::default(),
        }))
    }

    /// How many bytes of device memory the arena holds. This never decreases.
    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes.load(Ordering::Relaxed)
    }
}

/// Reserves an arena for one capture, until this value is dropped.
pub struct ArenaCapture<'a> {
    arena: &'a Arena,
}

impl<'a> ArenaCapture<'a> {
    /// Reserves `arena` for a capture of `stream`. `is_replayed` is false for a step, which runs
    /// only once.
    ///
    /// # Errors
    ///
    /// Fails with [`ErrorKind::InvalidArgument`] if the arena belongs to another device, and with
    /// [`ErrorKind::Capture`] if another capture is using it.
    pub fn begin(arena: &'a Arena, stream: &Stream, is_replayed: bool) -> Result<Self> {
        if *stream.device() != arena.0.device {
            return Err(invalid(format!("an {arena:?} cannot be used to capture {stream:?}")));
        }
        if arena.0.is_capturing.swap(true, Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Capture, "another capture is using this arena"));
        }
        let mut state = arena.0.state.lock();
        state.ranges.forget_users();
        state.footprint = is_replayed.then(Footprint::default);
        state.graphs.retain(|(overwrites, _)| overwrites.strong_count() > 0);
        Ok(Self { arena })
    }

    /// The arena that is reserved.
    pub fn arena(&self) -> &Arena {
        self.arena
    }

    /// Returns the arena's memory, or `None` if the arena has never had a block.
    pub fn memory(&self) -> Option<Allocation> {
        let state = self.arena.0.state.lock();
        state.memory.as_ref().map(|memory| use_of(memory, Access::Write).memory.retain())
    }

    /// Ends a capture that has produced a graph. For as long as `overwrites` lives, a later block
    /// that shares bytes with the graph lists it in [`NewBlock::overwritten_by`].
    pub fn end(self, overwrites: Option<&Arc<Overwrites>>) {
        let mut state = self.arena.0.state.lock();
        if let Some(footprint) = state.footprint.take()
            && let Some(overwrites) = overwrites
        {
            state.graphs.push((Arc::downgrade(overwrites), footprint));
        }
    }
}

impl Drop for ArenaCapture<'_> {
    fn drop(&mut self) {
        self.arena.0.is_capturing.store(false, Ordering::Release);
    }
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
/// Fails with [`ErrorKind::OutOfMemory`] if the arena cannot grow, and with
/// [`ErrorKind::InvalidArgument`] if the arena's own address is not aligned enough for `layout`.
pub fn allocate_block(arena: &Arena, layout: Layout, order: &dyn BlockOrder) -> Result<NewBlock> {
    let shared = &arena.0;
    let State { memory, ranges, footprint, graphs } = &mut *shared.state.lock();
    // Free the dropped blocks, except those that cannot be reused yet.
    shared.dropped.lock().retain(|(range, id)| {
        let Ok(Some(users)) = order.last_users(*id) else { return true };
        ranges.give_back(range.clone(), users);
        false
    });
    let memory = match memory {
        Some(memory) => memory,
        None => memory.insert(VirtualVec::for_arena(&shared.device)?),
    };

    // Bytes that another branch still uses count as live. Reusing them would keep the branches from
    // running in parallel.
    let is_ready = |users: &[usize]| matches!(order.follows(users), Ok(true));
    let size = layout.size().next_multiple_of(GRANULE);
    let align = layout.align().max(GRANULE);
    let range = ranges.find(size, align, is_ready).ok_or_else(|| Error::out_of_memory(size))?;
    memory.grow_uninit(range.end).map_err(|error| error.context("growing an arena"))?;
    shared.held_bytes.store(memory.capacity(), Ordering::Relaxed);
    let address = memory.address() + range.start as u64;
    if !address.is_multiple_of(align as u64) {
        return Err(invalid(format!("an arena cannot align a block to {align} bytes")));
    }
    let whole = use_of(memory, Access::Write).memory;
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
    let block = Block { arena: shared.clone(), range, placed };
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

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "arena of {:?} with {} bytes", self.0.device, self.held_bytes())
    }
}
