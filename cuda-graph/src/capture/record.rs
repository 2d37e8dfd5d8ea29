//! The state of an open capture: its streams, its open conditionals, and what it has seen so far.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::RawEvent;
use cuda_driver::ext::uses::AllocationRef;
use cuda_driver::{Device, OwnedSlice, Stream};
use cuda_mem::Arena;
use cuda_mem::ext::ArenaCapture;
use cuda_sys::Result;
use rustc_hash::FxHashMap;

use super::result::Captured;
use crate::uses::Outputs;

/// What a capture's graph is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// A graph that is kept and may be edited, so every operation is tracked with its node.
    Graph,
    /// A step, which runs once.
    Step,
    /// A step that is expected to be linear, so its launches are
    /// [deferred](super::DeferredLaunches).
    LinearStep,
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
    /// A record for a capture of `stream` that has no members yet.
    pub(super) fn new(stream: &Stream, arena: &ArenaCapture, purpose: Purpose) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        // A kernel node that we add ourselves would run on all SMs, and not on the partition's.
        let defers_launches = purpose == Purpose::LinearStep && stream.partition().is_none();
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            purpose,
            members: Vec::new(),
            former_members: Vec::new(),
            scopes: Vec::new(),
            seen: Captured::new(arena.memory(), defers_launches),
            memory_indices: FxHashMap::default(),
            is_linear: purpose != Purpose::Graph,
            fork_points: FxHashMap::default(),
            arena: arena.arena().clone(),
            upload_page: None,
            status: Status::Valid,
            outputs: None,
        }
    }

    /// What the capture has seen, once it has ended without an error.
    pub(super) fn into_captured(self) -> Captured {
        let mut seen = self.seen;
        seen.outputs = self.outputs.map(Outputs::close);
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
