//! The memory that captures allocate from.

mod footprint;
mod overwrites;
mod ranges;

use std::alloc::Layout;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::{fmt, mem};

use cuda_driver::ext::base::invalid;
use cuda_driver::ext::uses::{Access, Allocation, AllocationRef, BlockId, Placed, use_of};
use cuda_driver::{Device, Error, ErrorKind, OwnedSlice, Pending, Result, Stream, ext};
use cuda_sys::ext::{Mutex, rank};

use self::footprint::Footprint;
use self::ranges::Ranges;
use crate::virtual_memory::VirtualVec;

pub use self::overwrites::Overwrites;

/// What every block is aligned to, as the driver's and the pool's are.
const GRANULE: usize = 512;

/// The device memory of the buffers that are allocated during captures.
///
/// A buffer's bytes serve later buffers once it is dropped, so a graph needs about as much as its
/// work has live at once. Graphs that share an arena never run together, and need as much as the
/// largest of them. In return, a replay of one may overwrite the buffers that later captures
/// returned. Using those is then an error, until their own graph has been replayed again.
///
/// Its memory goes back once it, its graphs and its buffers are gone and their work has finished.
/// Dropping does not wait for that. Clones are the same arena.
#[derive(Clone)]
pub struct Arena(Arc<Shared>);

struct Shared {
    device: Device,
    is_capturing: AtomicBool,
    held: AtomicUsize,
    /// For the capturing thread.
    state: Mutex<State, { rank::ARENA }>,
    /// Blocks whose handles are gone. Any thread adds to it, also while the arena grows.
    dropped: Mutex<Vec<(Range<usize>, BlockId)>, { rank::DROPPED_BLOCKS }>,
}

#[derive(Default)]
struct State {
    /// Made for the first block. Offsets stay right when it moves.
    memory: Option<VirtualVec<u8>>,
    ranges: Ranges,
    /// That of the open capture. None for a step, which is never replayed.
    footprint: Option<Footprint>,
    /// The earlier captures whose graphs may still be replayed.
    graphs: Vec<(Weak<Overwrites>, Footprint)>,
}

struct Block {
    arena: Arc<Shared>,
    range: Range<usize>,
    placed: Placed,
}

impl Arena {
    /// An empty arena for captures on `device`. Makes no driver call.
    pub fn new(device: &Device) -> Self {
        let (is_capturing, held, state, dropped) = Default::default();
        Self(Arc::new(Shared { device: device.clone(), is_capturing, held, state, dropped }))
    }

    /// How much device memory it has. That never shrinks.
    pub fn held_bytes(&self) -> usize {
        self.0.held.load(Ordering::Relaxed)
    }
}

/// An arena's service of one capture, from the capture's beginning until this is dropped.
pub struct ArenaCapture<'a>(&'a Arena);

impl<'a> ArenaCapture<'a> {
    /// Reserves `arena` for a capture of `stream`. `is_replayed` is false for a step, which runs once.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the arena belongs to another device, and
    /// [`ErrorKind::Capture`] if it is serving another capture.
    pub fn begin(arena: &'a Arena, stream: &Stream, is_replayed: bool) -> Result<Self> {
        if *stream.device() != arena.0.device {
            return Err(invalid(format!("an {arena:?} cannot serve a capture of {stream:?}")));
        }
        if arena.0.is_capturing.swap(true, Ordering::Acquire) {
            return Err(Error::new(ErrorKind::Capture, "another capture is using this arena"));
        }
        let mut state = arena.0.state.lock();
        state.ranges.forget_users();
        state.footprint = is_replayed.then(Footprint::default);
        state.graphs.retain(|(overwrites, _)| overwrites.strong_count() > 0);
        Ok(Self(arena))
    }

    /// The arena.
    pub fn arena(&self) -> &Arena {
        self.0
    }

    /// The arena's memory, unless it has never had a block.
    pub fn memory(&self) -> Option<Allocation> {
        let state = self.0.0.state.lock();
        state.memory.as_ref().map(|memory| use_of(memory, Access::Write).memory.retain())
    }

    /// Notes that the capture has given a graph. Later captures' buffers that share its bytes are added
    /// to `overwrites` for as long as that lives.
    pub fn end(self, overwrites: Option<&Arc<Overwrites>>) {
        let mut state = self.0.0.state.lock();
        let graph = overwrites.map(Arc::downgrade).zip(state.footprint.take());
        state.graphs.extend(graph);
    }
}

impl Drop for ArenaCapture<'_> {
    fn drop(&mut self) {
        self.0.0.is_capturing.store(false, Ordering::Release);
    }
}

/// What an arena has to know about the order of a capture's operations, as the allocating stream sees
/// it. Operations are named by their indices in the capture.
#[allow(clippy::missing_errors_doc, reason = "each fails only if the stream is not being captured")]
pub trait BlockOrder {
    /// The operations that the next owner of a dropped block has to follow. `None` while the block can
    /// have no other owner, because an open loop will use it again.
    fn last_users(&self, block: BlockId) -> Result<Option<Vec<usize>>>;

    /// Whether the stream's next work follows all of `operations` anyway.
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

/// Allocates a block for the capture that `arena` is serving, and grows the arena if it has to.
///
/// # Errors
///
/// [`ErrorKind::OutOfMemory`], and [`ErrorKind::InvalidArgument`] for an alignment that the arena's
/// addresses cannot give.
pub fn allocate_block(arena: &Arena, layout: Layout, order: &dyn BlockOrder) -> Result<NewBlock> {
    let shared = &arena.0;
    let State { memory, ranges, footprint, graphs } = &mut *shared.state.lock();
    shared.dropped.lock().retain_mut(|(range, id)| {
        let Ok(Some(users)) = order.last_users(*id) else { return true };
        ranges.give_back(mem::take(range), users);
        false
    });
    let memory = match memory {
        Some(memory) => memory,
        None => memory.insert(VirtualVec::for_arena(&shared.device)?),
    };

    // Bytes that another branch still uses count as live, or the branches could not run in parallel.
    let is_ready = |users: &[usize]| matches!(order.follows(users), Ok(true));
    let size = layout.size().next_multiple_of(GRANULE);
    let align = layout.align().max(GRANULE);
    let range = ranges.find(size, align, is_ready).ok_or_else(|| Error::out_of_memory(size))?;
    memory.grow_uninit(range.end).map_err(|error| error.context("growing an arena"))?;
    shared.held.store(memory.capacity(), Ordering::Relaxed);
    let address = memory.address() + range.start as u64;
    if !address.is_multiple_of(align as u64) {
        return Err(invalid(format!("an arena cannot align a block to {align} bytes")));
    }
    let whole = use_of(memory, Access::Write).memory;
    let id = order.add_block(whole, ranges.take(&range))?;

    let reuses_bytes = footprint.as_ref().is_some_and(|own| own.overlaps(&range));
    if let Some(footprint) = footprint {
        footprint.add(&range);
    }
    let overlapping = graphs.iter().filter(|(_, footprint)| footprint.overlaps(&range));
    let overwritten_by = overlapping.filter_map(|(overwrites, _)| overwrites.upgrade()).collect();
    let block =
        Block { arena: shared.clone(), range, placed: Placed { whole: whole.retain(), id } };
    // SAFETY: the block keeps the arena's memory mapped, and no other block has the range until this one
    // is released. Its work is tracked as that of the arena's memory.
    let memory = unsafe {
        ext::memory::adopt(&shared.device, address, layout.size(), Pending::default(), block)
    };
    Ok(NewBlock { memory, reuses_bytes, overwritten_by })
}

impl ext::memory::Owner for Block {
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
