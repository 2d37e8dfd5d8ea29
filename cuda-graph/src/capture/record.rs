//! The state of an open capture: its streams, its open conditionals, and what it has seen so far.

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::RawEvent;
use cuda_driver::ext::uses::{Access, AllocationRef, OwnedUse};
use cuda_driver::{Device, OwnedSlice, Stream};
use cuda_mem::Arena;
use cuda_mem::ext::ArenaCapture;
use cuda_sys::Result;
use rustc_hash::FxHashMap;

use super::deferred::DeferredLaunches;
use super::result::{Captured, EXPECTED_OPERATIONS, EXPECTED_USES};
use crate::uses::Outputs;

/// What a capture's graph is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A graph that is kept and may be edited, so every operation is tracked with its node.
    Graph,
    /// A step, which runs once. Its launches are [deferred](super::DeferredLaunches).
    Step,
    /// A step whose operations may run side by side, so every operation is tracked with the earlier
    /// ones that it conflicts with.
    ParallelStep,
}

/// All that we know about one open capture.
pub(super) struct Record {
    /// Never 0, and never given out again.
    pub(super) id: u64,
    pub(super) purpose: Purpose,
    /// The first member is the stream that the capture began on.
    pub(super) members: Vec<Member>,
    /// The streams of scopes that have closed. They are dropped with the record, because dropping a
    /// stream while the record is borrowed could run a user's code.
    pub(super) former_members: Vec<Stream>,
    /// The graph itself, and then the bodies of the conditionals that are open, the outermost
    /// first.
    pub(super) scopes: Vec<Scope>,
    /// The operations so far, and what they use. This becomes the result of the capture.
    pub(super) seen: Captured,
    /// Indices into `seen.memories`, by the identities of the allocations.
    pub(super) memory_indices: FxHashMap<usize, usize>,
    /// Whether each operation still simply follows the one before, so that its node need not be
    /// known.
    pub(super) is_linear: bool,
    /// The memory and the access of the latest use that a linear capture has kept as the first of
    /// its operation.
    pub(super) last_first_use: Option<(usize, Access)>,
    /// Keyed by the user's event that was recorded at each point.
    pub(super) fork_points: FxHashMap<usize, ForkPoint>,
    pub(super) arena: Arena,
    /// The pinned page that holds the values of uploads, and how many of its bytes are taken.
    pub(super) upload_page: Option<(OwnedSlice<u8>, usize)>,
    pub(super) status: Status,
    /// `None` until the capture allocates or grows a buffer.
    pub(super) outputs: Option<Outputs>,
}

/// Whether a capture can still give a usable graph. It only ever gets worse.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Status {
    Valid,
    /// An operation has failed half way, so that the graph would lack some work or some edge.
    Incomplete,
    /// The driver has freed a body and left it in the graph, so even destroying the graph would
    /// crash.
    Corrupt,
}

/// A stream that is or was part of a capture.
pub(super) struct Member {
    /// `None` once the member's scope has closed.
    pub(super) stream: Option<Stream>,
    /// The index of the member's scope.
    pub(super) depth: usize,
    /// A vector clock. If entry `m` is `n`, this member's next work follows all operations of
    /// member `m` whose index is below `n`.
    pub(super) clock: Vec<usize>,
    /// Once the member's body has closed, the conditional that stands for its operations.
    pub(super) folded_into: Option<usize>,
}

/// The graph itself, or the body of a conditional. The driver captures each by itself.
pub(super) struct Scope {
    /// The member that the scope began on.
    pub(super) head: usize,
    /// For a body: the member that has its conditional, and the index of that operation.
    pub(super) parent: Option<(usize, usize)>,
    /// The length of the record's `seen.memories` when the scope opened.
    pub(super) older_memories: usize,
    /// How many buffers the capture had allocated when the scope opened.
    pub(super) older_outputs: usize,
    pub(super) is_loop: bool,
}

/// A point in a member's work that other streams can wait for.
pub(super) struct ForkPoint {
    /// An event of our own, because an event that a capture has recorded cannot be used outside it.
    pub(super) event: RawEvent,
    /// The head of the scope that the point is in.
    pub(super) scope: usize,
    /// The member's clock at that point.
    pub(super) clock: Vec<usize>,
}

impl Record {
    /// A record for a capture that has no members yet.
    pub(super) fn new(arena: &ArenaCapture, purpose: Purpose) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let mut record = Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            purpose,
            members: Vec::new(),
            former_members: Vec::new(),
            scopes: Vec::new(),
            seen: Captured::new(arena.memory()),
            memory_indices: FxHashMap::default(),
            is_linear: true,
            last_first_use: None,
            fork_points: FxHashMap::default(),
            arena: arena.arena().clone(),
            upload_page: None,
            status: Status::Valid,
            outputs: None,
        };
        if purpose != Purpose::Graph {
            record.seen.deferred = Some(DeferredLaunches::with_capacity(EXPECTED_OPERATIONS));
        }
        if purpose == Purpose::ParallelStep {
            record.seen.conflicts = Some(Vec::with_capacity(EXPECTED_USES));
        }
        if purpose != Purpose::Step {
            record.stop_being_linear();
        }
        record
    }

    /// Makes the capture track each later operation, with its node and its conflicts.
    pub(super) fn stop_being_linear(&mut self) {
        if mem::take(&mut self.is_linear) {
            self.seen.operations.reserve(EXPECTED_OPERATIONS);
            self.seen.accesses.reserve(EXPECTED_USES);
            self.seen.memories.reserve(EXPECTED_USES);
            self.memory_indices.reserve(EXPECTED_USES);
        }
    }

    /// Whether the capture is a step whose operations may run side by side.
    pub(super) fn is_parallel(&self) -> bool {
        self.seen.conflicts.is_some()
    }

    /// Keeps the next launch of `member` out of its current run of deferred launches.
    pub(super) fn end_run(&mut self, member: usize) {
        if let Some(deferred) = &mut self.seen.deferred {
            deferred.end_run(member);
        }
    }

    /// What the capture has seen, once it has ended without an error.
    pub(super) fn into_captured(self) -> Captured {
        let mut seen = self.seen;
        seen.outputs = self.outputs.map(Outputs::close);
        // The step gives its results their values, so later uses of those have to follow it.
        let results = seen.outputs.iter().flat_map(|outputs| &outputs.allocated);
        let trackers = results.filter_map(|result| result.tracker.clone());
        let write = |memory| OwnedUse { memory, access: Access::Write };
        seen.linear_uses.entries.extend(trackers.map(write));
        seen.linear_uses.outputs.extend(seen.outputs.clone());
        seen.linear_uses.seal();
        seen
    }

    /// Makes the capture fail when it ends.
    pub(super) fn abandon(&mut self) {
        self.status = self.status.max(Status::Incomplete);
    }

    #[inline]
    pub(super) fn stream(&self, member: usize) -> &Stream {
        self.members[member].stream.as_ref().expect("the member's scope is open")
    }

    pub(super) fn device(&self) -> &Device {
        self.stream(0).device()
    }

    /// Whether `stream` is this capture's member with that index.
    #[inline]
    pub(super) fn has_member(&self, member: usize, stream: &Stream) -> bool {
        self.members.get(member).is_some_and(|member| member.stream.as_ref() == Some(stream))
    }

    /// The innermost scope, which is the only one that takes work.
    pub(super) fn open_scope(&self) -> &Scope {
        self.scopes.last().expect("the capture is open")
    }

    /// Whether the open scope is the body of a conditional.
    #[inline]
    pub(super) fn is_in_body(&self) -> bool {
        self.scopes.len() > 1
    }

    #[inline]
    pub(super) fn check_is_in_open_scope(&self, member: usize) -> Result<()> {
        if self.members[member].depth + 1 == self.scopes.len() {
            return Ok(());
        }
        Err(capture_error("in the body of a conditional, use the stream that the body is given"))
    }

    /// Whether this capture has allocated `memory` from its arena.
    #[inline]
    pub(super) fn has_allocated(&self, memory: AllocationRef) -> bool {
        self.seen.has_blocks && memory.placed().is_some_and(|placed| placed.id.capture == self.id)
    }
}

impl Member {
    /// Notes that this member follows the operations of member `other` whose index is below
    /// `count`.
    pub(super) fn advance_clock(&mut self, other: usize, count: usize) {
        if self.clock.len() <= other {
            self.clock.resize(other + 1, 0);
        }
        self.clock[other] = self.clock[other].max(count);
    }
}
