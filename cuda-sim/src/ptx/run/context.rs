//! The state that the threads of a grid, of a cluster and of a block have in common.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::bounds::Bounds;
use super::launch::Launch;
use super::marks::SharedMarks;
use crate::ptx::access::GlobalMemory;
use crate::ptx::error::{Hazard, HazardKind};
use crate::ptx::memory_operation::Scope;
use crate::ptx::program::WARP_SIZE;
use crate::ptx::races::{
    BlockOrder, Clock, Fenced, GlobalHistory, Knowledge, SharedHistory, ThreadId, Time,
};

/// What an instruction can see outside its warp.
pub(super) struct Context<'a> {
    pub(super) launch: &'a Launch,
    pub(super) memory: &'a mut dyn GlobalMemory,
    /// The simulated time in nanoseconds. A warp's instruction takes one nanosecond.
    pub(super) now: &'a mut u64,
    pub(super) grid: &'a mut GridState,
    pub(super) cluster: &'a mut ClusterState,
    /// The number of the running block within its cluster.
    pub(super) rank: usize,
}

#[derive(Default)]
pub(super) struct GridState {
    /// The value of `%gridid`.
    pub(super) number: u64,
    /// The memory in which a cooperative grid keeps its barrier.
    pub(super) workspace: [u8; 8],
    /// Whether some warp waited for the earlier kernels before it let the later ones start.
    pub(super) waits_before_later_kernels: bool,

    /// Whether overruns of arguments, races between threads and reads of unwritten shared memory
    /// are looked for. If not, none of the state for that is kept.
    pub(super) has_checks: bool,
    pub(super) bounds: Bounds,
    pub(super) time: Time,
    pub(super) history: GlobalHistory,
    /// What atomic writes have passed on to the whole device, by the address of each 4-byte word.
    pub(super) published: FxHashMap<u64, Clock>,
    /// The hazards that have not been taken yet.
    pub(super) hazards: Vec<Hazard>,
    /// The kinds of all hazards so far.
    pub(super) hazard_kinds: Vec<HazardKind>,
}

#[derive(Default)]
pub(super) struct ClusterState {
    /// The blocks, by rank.
    pub(super) blocks: Vec<BlockState>,
    /// What the threads of each block know.
    pub(super) orders: Vec<BlockOrder>,
    /// What atomic writes have passed on within the cluster, by the address of each 4-byte word.
    pub(super) published: FxHashMap<u64, Fenced>,
    /// Whether any thread has arrived in the current phase of the cluster's barrier.
    pub(super) has_arrivals: bool,
    pub(super) barrier: Phases,
}

/// What a barrier with separate arrivals and waits passes on.
#[derive(Default)]
pub(super) struct Phases {
    /// The knowledge of all arrivals so far.
    pub(super) arrived: Knowledge,
    /// The knowledge of the arrivals in phases that are complete.
    pub(super) completed: Knowledge,
}

#[derive(Default)]
pub(super) struct BlockState {
    /// The block's position in the order of the grid's blocks.
    pub(super) number: u64,
    pub(super) coordinates: [u64; 3],
    /// The address of each of the program's variables. That of a shared one includes the rank.
    pub(super) addresses: Vec<u64>,
    /// How many threads have not exited.
    pub(super) alive: u32,
    /// The block's shared memory.
    pub(super) memory: Vec<u8>,
    pub(super) barriers: [Arrivals; 16],
    /// The mask of the barriers at which threads have arrived.
    pub(super) used_barriers: u32,
    /// The barrier objects that have been initialised, by their offsets in shared memory.
    pub(super) mbarriers: FxHashMap<usize, MbarrierState>,
    pub(super) copies: Copies,

    pub(super) history: SharedHistory,
    pub(super) marks: SharedMarks,
    /// The time and the instruction of the latest plain access by each thread of another block.
    pub(super) visitors: FxHashMap<ThreadId, (Time, usize)>,
}

/// The threads that have arrived at one of a block's numbered barriers.
#[derive(Default)]
pub(super) struct Arrivals {
    pub(super) threads: u32,
    /// How many of the threads voted true.
    pub(super) true_votes: u32,
    /// How many threads the barrier waits for, or 0 for all that have not exited.
    pub(super) expected: u32,
    /// What the threads know. It is collected only if `expected` is not 0.
    pub(super) knowledge: Knowledge,
    /// Whether any of the threads knows that the earlier kernels have finished.
    pub(super) has_waited: bool,
}

#[derive(Default)]
pub(super) struct MbarrierState {
    /// How many phases are complete.
    pub(super) phase: u32,
    /// How many arrivals each later phase waits for.
    pub(super) expected: u32,
    /// How many arrivals the current phase still waits for.
    pub(super) pending: u32,
    /// How many bytes of bulk copies the current phase still waits for.
    pub(super) pending_bytes: i64,
    pub(super) phases: Phases,
}

/// A block's asynchronous copies. Their bytes reach shared memory only when a thread waits for
/// them.
#[derive(Default)]
pub(super) struct Copies {
    /// The copies of each warp. This is empty until the block starts a copy.
    pub(super) warps: Vec<WarpCopies>,
    /// How many copies have been started.
    pub(super) started: u64,
    /// For each 4-byte word of shared memory, how many pending copies will write it.
    pub(super) pending_words: Vec<u32>,
    /// What is to happen to barrier objects once certain copies are done.
    pub(super) notifications: Vec<Notification>,
}

#[derive(Default)]
pub(super) struct WarpCopies {
    pub(super) pending: Vec<PendingCopy>,
    /// How many groups each lane has committed.
    pub(super) groups: [u64; WARP_SIZE],
}

pub(super) struct PendingCopy {
    /// The copy's position among all of the block's copies.
    pub(super) number: u64,
    pub(super) lane: usize,
    pub(super) pc: usize,
    /// The number of the copy's group in its thread. A part of a bulk copy has none.
    pub(super) group: Option<u64>,
    /// Where the copy writes in shared memory.
    pub(super) target: Range<usize>,
    pub(super) data: [u8; 16],
}

pub(super) struct Notification {
    /// The offset of the barrier object.
    pub(super) barrier: usize,
    pub(super) warp: usize,
    pub(super) lane: usize,
    /// The numbers of the copies. Only those of this thread count.
    pub(super) copies: Range<u64>,
    /// The size of a bulk copy. Without one, the notification is an arrival.
    pub(super) bulk_bytes: Option<u32>,
}

/// The methods for ordering do nothing unless the grid has checks. A mask of `lanes` should come
/// from `Warp::widen`.
impl Context<'_> {
    #[inline]
    pub(super) fn block(&self) -> &BlockState {
        &self.cluster.blocks[self.rank]
    }

    #[inline]
    pub(super) fn block_mut(&mut self) -> &mut BlockState {
        &mut self.cluster.blocks[self.rank]
    }

    /// Identifies a thread of the running block.
    #[inline]
    pub(super) fn thread(&self, warp: usize, lane: usize) -> ThreadId {
        self.cluster.orders[self.rank].thread(warp, lane)
    }

    /// Orders the accesses of `lanes` so far before their later ones.
    #[inline]
    pub(super) fn sync_lanes(&mut self, warp: usize, lanes: u32) {
        if self.grid.has_checks {
            self.cluster.orders[self.rank].sync_lanes(warp, lanes, &mut self.grid.time);
        }
    }

    /// Returns all that `lanes` have done or know.
    pub(super) fn release(&mut self, warp: usize, lanes: u32) -> Knowledge {
        if !self.grid.has_checks {
            return Knowledge::default();
        }
        self.cluster.orders[self.rank].release(warp, lanes, &mut self.grid.time)
    }

    pub(super) fn acquire(&mut self, warp: usize, lanes: u32, knowledge: &Knowledge) {
        if !knowledge.all.is_empty() {
            self.cluster.orders[self.rank].acquire(warp, lanes, knowledge);
        }
    }

    pub(super) fn fence(&mut self, warp: usize, lanes: u32, scope: Scope) {
        if self.grid.has_checks {
            self.cluster.orders[self.rank].fence(warp, lanes, scope, &mut self.grid.time);
        }
    }

    /// Keeps a hazard, unless the launch has had one of its kind. One mistake in the code usually
    /// shows in many threads, and in several instructions.
    #[cold]
    pub(super) fn report(&mut self, kind: HazardKind, message: impl FnOnce(&Self) -> String) {
        if !self.grid.hazard_kinds.contains(&kind) {
            let message = message(self);
            self.grid.hazard_kinds.push(kind);
            self.grid.hazards.push(Hazard { kind, message });
        }
    }
}
