//! The public [`Arena`], its state, and how it gives idle memory back.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{fmt, mem};

use cuda_driver::{Device, Pending, ext};
use cuda_sys::ext::{Mutex, MutexGuard, rank};
use rangemap::RangeSet;

use super::dropped::{DroppedBlock, HeldBack};
use super::memory::Memory;
use super::overwrites::Overwrites;
use super::ranges::Ranges;
use crate::budget::{Account, Cache, account_of};
use crate::nesting::unless_nested;
use crate::sync::back_off;

const MAX_WAIT_FOR_LOCK: Duration = Duration::from_millis(250);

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
    pub(super) account: &'static Account,
    /// Whether an `ArenaCapture` exists.
    pub(super) is_reserved: AtomicBool,
    /// The size of the arena's memory, kept here so that it can be read without a lock.
    pub(super) held_bytes: AtomicUsize,
    /// The holder of the `ArenaCapture` waits for this lock. Those who release memory only try it.
    pub(super) state: Mutex<State, { rank::ARENA }>,
    /// The blocks whose buffers have been dropped. This has its own lock because any thread can add
    /// to it, even while the arena is growing.
    pub(super) dropped: Mutex<Vec<DroppedBlock>, { rank::DROPPED_BLOCKS }>,
}

/// All the offsets that the blocks of one graph have occupied.
pub(super) type Footprint = RangeSet<usize>;

#[derive(Default)]
pub(super) struct State {
    /// The memory is created for the first block.
    pub(super) memory: Option<Memory>,
    pub(super) ranges: Ranges,
    pub(super) held_back: HeldBack,
    /// The id of the stream that the latest capture began on.
    pub(super) stream: u64,
    /// While the arena is reserved: the end of the capture's highest block. The captured work may
    /// use even the blocks that have been dropped.
    pub(super) end_of_capture: Option<usize>,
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
            account: account_of(device),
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
    /// Returns the arena's memory, and the offset from which on no graph, no buffer and no capture
    /// needs it. This first frees all dropped blocks, even those that would be held back.
    fn needed_at_least<'a>(&self, state: &'a mut State) -> Option<(&'a mut Memory, usize)> {
        // During a capture, only the capture knows what a dropped block's next owner has to follow.
        if state.end_of_capture.is_none() {
            self.free_dropped_blocks(state);
        }
        Self::needed(state)
    }

    /// Returns the arena's memory, and the offset from which on no graph, no block and no capture
    /// needs it.
    pub(super) fn needed(state: &mut State) -> Option<(&mut Memory, usize)> {
        let graphs = state.graphs.iter().filter(|(overwrites, _)| overwrites.strong_count() > 0);
        let ends = graphs.filter_map(|(_, footprint)| footprint.last().map(|range| range.end));
        let needed =
            ends.chain(state.end_of_capture).fold(state.ranges.end_of_blocks(), usize::max);
        Some((state.memory.as_mut()?, needed))
    }

    /// Frees all blocks whose buffers have been dropped. No capture may be open.
    fn free_dropped_blocks(&self, state: &mut State) {
        let State { memory: Some(memory), ranges, held_back, .. } = state else { return };
        held_back.free_all(memory.allocation(), ranges);
        for block in self.take_dropped() {
            block.free(memory.allocation(), ranges);
        }
    }

    /// Frees the blocks whose buffers have been dropped, before or after a capture.
    /// Those that other streams are still using may be held back.
    pub(super) fn free_idle_blocks(&self, state: &mut State) {
        let State { memory: Some(memory), ranges, held_back, stream, .. } = state else { return };
        held_back.free_temporaries(0, ranges);
        held_back.free_idle_results(*stream, memory.allocation(), ranges);
        for block in self.take_dropped() {
            held_back.add_result(block, *stream, memory.allocation(), ranges);
        }
    }

    /// Empties the list of dropped blocks. Its lock must not be held while their work is examined.
    pub(super) fn take_dropped(&self) -> Vec<DroppedBlock> {
        mem::take(&mut self.dropped.lock())
    }

    /// Locks the state for somebody other than the arena's user. Returns `None` if this thread has
    /// the lock, or if another has it for long, as one can whose default resource calls a user's
    /// code.
    fn lock_from_outside(&self) -> Option<MutexGuard<'_, State, { rank::ARENA }>> {
        unless_nested(self, || ())?;
        let deadline = Instant::now() + MAX_WAIT_FOR_LOCK;
        for tries in 0.. {
            match self.state.try_lock() {
                None if Instant::now() < deadline => back_off(tries),
                state => return state,
            }
        }
        None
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

impl Drop for Shared {
    fn drop(&mut self) {
        // The memory is freed after its own work, which has to include that on the steps' blocks.
        if ext::base::is_running() {
            let mut state = mem::take(self.state.get_mut());
            self.free_dropped_blocks(&mut state);
        }
    }
}

impl Cache for Shared {
    fn account(&self) -> Option<&'static Account> {
        Some(self.account)
    }

    fn releasable(&self) -> Option<(u64, Pending)> {
        let mut state = self.lock_from_outside()?;
        let (memory, needed) = self.needed_at_least(&mut state)?;
        let (bytes, work) = memory.above(needed);
        (bytes > 0).then_some((bytes as u64, work))
    }

    fn release_idle(&self, keep: u64) {
        let Some(mut state) = self.lock_from_outside() else { return };
        // An earlier surplus may be ready, although the work that has been queued since is not.
        self.release_surplus(&mut state);
        if let Some((memory, needed)) = self.needed_at_least(&mut state) {
            let start = needed.max(keep as usize);
            if start < memory.len() {
                // SAFETY: nothing needs the bytes from `needed` on.
                unsafe { memory.mark_surplus(start) };
            }
        }
        self.release_surplus(&mut state);
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "arena of {:?} with {} bytes", self.0.device, self.held_bytes())
    }
}
