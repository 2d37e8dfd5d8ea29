//! The public [`Arena`], its state, and how it gives idle memory back.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use cuda_driver::ext::uses::BlockId;
use cuda_driver::{Device, Pending};
use cuda_sys::ext::{Mutex, rank};
use rangemap::RangeSet;

use super::memory::Memory;
use super::overwrites::Overwrites;
use super::ranges::Ranges;
use crate::budget::Cache;

/// The device memory of the buffers that are allocated during captures.
///
/// Once a buffer is dropped, later buffers reuse its bytes, so a graph needs about as much memory
/// as its work has live at one time.
///
/// Graphs that share an arena never run at the same time, and together need only as much memory as
/// the largest of them. In return, replaying one graph may overwrite the buffers that later
/// captures returned. Using such a buffer is an error until its own graph has been replayed again.
///
/// The memory counts against the device's [budget](crate::MemoryBudget), and against the limit of
/// its [default resource](crate::set_default_resource). It is freed once the arena, its graphs and
/// its buffers have been dropped and their work has finished. Dropping does not wait for that.
/// Clones refer to the same arena.
#[derive(Clone)]
pub struct Arena(pub(super) Arc<Shared>);

/// What an arena's clones and its blocks share.
pub(super) struct Shared {
    pub(super) device: Device,
    /// Whether an `ArenaCapture` exists. Its work may use any block that the capture has dropped.
    pub(super) is_reserved: AtomicBool,
    /// The size of the arena's memory, kept here so that it can be read without a lock.
    pub(super) held_bytes: AtomicUsize,
    /// Only the capturing thread waits for this lock. Others only try it, to release memory.
    pub(super) state: Mutex<State, { rank::ARENA }>,
    /// The blocks whose buffers have been dropped. This has its own lock because any thread can add
    /// to it, even while the arena is growing.
    pub(super) dropped: Mutex<Vec<(Range<usize>, BlockId)>, { rank::DROPPED_BLOCKS }>,
}

/// All the offsets that the blocks of one graph have occupied.
pub(super) type Footprint = RangeSet<usize>;

#[derive(Default)]
pub(super) struct State {
    /// The memory is created for the first block.
    pub(super) memory: Option<Memory>,
    pub(super) ranges: Ranges,
    /// The footprint of the open capture. A *step* (the capture of one call of `Steps::run`) has
    /// none, because it is never replayed.
    pub(super) footprint: Option<Footprint>,
    /// The earlier captures whose graphs may still be replayed.
    pub(super) graphs: Vec<(Weak<Overwrites>, Footprint)>,
}

impl Arena {
    /// Creates an empty arena for captures on `device`. Makes no driver call.
    pub fn new(device: &Device) -> Self {
        Self(Arc::new(Shared {
            device: device.clone(),
            is_reserved: AtomicBool::new(false),
            held_bytes: AtomicUsize::new(0),
            state: Mutex::default(),
            dropped: Mutex::default(),
        }))
    }

    /// How many bytes of device memory the arena holds.
    ///
    /// This decreases when a capture that has grown the arena fails. The arena also gives up what
    /// no graph and no buffer needs when the device's budget is
    /// [trimmed](crate::MemoryBudget::trim) or runs short.
    pub fn held_bytes(&self) -> usize {
        self.0.held_bytes.load(Ordering::Relaxed)
    }
}

impl Shared {
    /// Returns the arena's memory, and the offset from which on no graph and no buffer needs it. No
    /// capture may be open.
    pub(super) fn needed<'a>(&self, state: &'a mut State) -> Option<(&'a mut Memory, usize)> {
        for (range, _) in self.dropped.lock().drain(..) {
            state.ranges.give_back(range, Vec::new());
        }
        let memory = state.memory.as_mut()?;
        let needed = memory.needed(state.ranges.end_of_blocks());
        Some((memory, needed))
    }

    /// Gives back the memory that has been marked as surplus, if its work has finished.
    pub(super) fn release_surplus(&self, state: &mut State) {
        if let Some(memory) = &mut state.memory {
            memory.release_surplus();
            state.ranges.truncate(memory.len());
            self.held_bytes.store(memory.held_bytes(), Ordering::Relaxed);
        }
    }
}

impl Cache for Shared {
    fn holds_memory_of(&self, device: &Device) -> bool {
        self.device.ordinal() == device.ordinal()
    }

    fn releasable(&self) -> Option<(u64, Pending)> {
        let mut state = self.state.try_lock()?;
        if self.is_reserved.load(Ordering::Acquire) {
            return None;
        }
        let (memory, needed) = self.needed(&mut state)?;
        let (bytes, work) = memory.above(needed);
        (bytes > 0).then_some((bytes as u64, work))
    }

    fn release_idle(&self, keep: u64) {
        let Some(mut state) = self.state.try_lock() else { return };
        // A capture that reserves the arena after this check waits for the lock before it
        // allocates.
        if !self.is_reserved.load(Ordering::Acquire)
            && let Some((memory, needed)) = self.needed(&mut state)
        {
            // SAFETY: the arena is not reserved, so no captured work is waiting to be queued.
            unsafe { memory.mark_surplus(needed.max(keep as usize)) };
        }
        self.release_surplus(&mut state);
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "arena of {:?} with {} bytes", self.0.device, self.held_bytes())
    }
}
