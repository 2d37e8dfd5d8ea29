//! What a capture has seen: its streams, its operations, and the memory that they touch.

use std::any::Any;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cuda_sys::driver as sys;
use rustc_hash::{FxHashMap, FxHasher};

use super::forks::Mark;
use super::scopes::Scope;
use super::uploads::OpenPage;
use super::{Frontier, Outputs, Purpose, RawGraph, Uses, Withheld, check_use, refusal};
use crate::launch::Calls;
use crate::memory::{Allocation, AllocationRef, Use};
use crate::ordering::Access;
use crate::raw::Handle;
use crate::{Device, DeviceSlice, Result, Stream};

/// Room for this many operations is taken at once, since growing is a good part of a capture.
const USUAL_OPERATIONS: usize = 128;

/// What the graph is to know about a node that the driver cannot tell it.
pub type Note = Box<dyn Any + Send + Sync>;

pub(super) struct Record {
    /// Never 0, and never given out again.
    pub(super) id: u64,
    pub(super) purpose: Purpose,
    /// The first is the stream that it began on.
    pub(super) members: Vec<Member>,
    /// Streams whose scope has closed. They are dropped with the record, when nothing is borrowed.
    pub(super) left: Vec<Stream>,
    /// The graph itself, and then the conditionals' bodies that are open, outermost first.
    pub(super) scopes: Vec<Scope>,
    pub(super) seen: Captured,
    /// Indices into `seen.memories`, by the allocations' identities.
    pub(super) known: FxHashMap<usize, usize>,
    /// Whether operations ask for their nodes. Until a mark, a child or a conditional is made, all
    /// that comes later follows them anyway.
    pub(super) notes_nodes: bool,
    pub(super) marks: FxHashMap<usize, Mark>,
    pub(super) arena: Arc<dyn Any + Send + Sync>,
    pub(super) page: Option<OpenPage>,
    pub(super) fate: Fate,
    /// None until it makes or grows a buffer.
    pub(super) outputs: Option<Outputs>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Sound,
    /// Part of a conditional is missing.
    Incomplete,
    /// The driver has freed a body and left it in the graph, so that using the graph would crash.
    Corrupt,
}

/// A stream in a capture.
pub(super) struct Member {
    /// None once its scope has closed.
    pub(super) stream: Option<Stream>,
    /// The index of its scope.
    pub(super) depth: usize,
    /// For each member, how many of the capture's operations there were up to the latest of that
    /// member's which this one is known to follow.
    pub(super) clock: Vec<usize>,
    /// Once its body has closed, the conditional that stands for its work.
    pub(super) folded_into: Option<usize>,
}

pub(super) struct Operation {
    pub(super) member: usize,
    /// Its last one.
    pub(super) node: Option<Handle<sys::CUgraphNode>>,
    touches: Range<usize>,
    note: Option<Note>,
}

pub(super) struct Touch {
    pub(super) operation: usize,
    pub(super) memory: usize,
    pub(super) access: Access,
    /// The memory's touch before this.
    pub(super) previous: Option<usize>,
}

#[derive(Default)]
pub(super) struct Memory {
    /// None for a block that this capture placed, which the arena's memory stands for.
    pub(super) allocation: Option<Allocation>,
    pub(super) last_touch: Option<usize>,
    pub(super) last_write: Option<usize>,
    /// For a block, the operations on its bytes before it was placed.
    pub(super) inherited: Vec<usize>,
}

impl Memory {
    pub(super) fn access(&self) -> Access {
        if self.last_write.is_some() { Access::Write } else { Access::Read }
    }
}

/// All that the work of a capture uses.
pub struct Captured {
    /// What was used while nodes were not noted, maybe more than once. That work has no entry in
    /// `operations`, since all that comes later follows it.
    pub(super) early: Uses,
    outputs: Option<Arc<Outputs>>,
    early_notes: Vec<Note>,
    count: usize,
    pub(super) operations: Vec<Operation>,
    pub(super) touches: Vec<Touch>,
    pub(super) memories: Vec<Memory>,
    pub(super) arena_memory: Option<Allocation>,
    pub(super) has_blocks: bool,
    pub(super) withheld: Option<Withheld>,
    shape: FxHasher,
}

impl Record {
    pub(super) fn begin(
        stream: &Stream,
        arena: Arc<dyn Any + Send + Sync>,
        memory: Option<&DeviceSlice<u8>>,
        purpose: Purpose,
    ) -> Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let seen = Captured {
            early: Uses::with_capacity(4 * USUAL_OPERATIONS),
            outputs: None,
            early_notes: Vec::new(),
            count: 0,
            operations: Vec::new(),
            touches: Vec::new(),
            memories: Vec::new(),
            arena_memory: memory.map(|memory| memory.used(Access::Write).memory.retain()),
            has_blocks: false,
            // A node that is added by hand runs on all SMs.
            withheld: (purpose == Purpose::Patching && stream.partition().is_none()).then(|| {
                Withheld {
                    calls: Calls::with_room_for(USUAL_OPERATIONS),
                    runs: Vec::new(),
                    ends: Vec::with_capacity(USUAL_OPERATIONS),
                }
            }),
            shape: FxHasher::default(),
        };
        let mut record = Self {
            id: NEXT.fetch_add(1, Relaxed),
            purpose,
            members: Vec::new(),
            left: Vec::new(),
            scopes: Vec::new(),
            known: FxHashMap::default(),
            seen,
            notes_nodes: purpose == Purpose::Editing,
            marks: FxHashMap::default(),
            arena,
            page: None,
            fate: Fate::Sound,
            outputs: None,
        };
        record.open_graph(stream).map(|()| record)
    }

    pub(super) fn end(mut self) -> Result<(RawGraph, Captured)> {
        let graph = self.close_graph()?;
        self.seen.outputs = self.outputs.map(Outputs::close);
        self.seen.early.outputs.extend(self.seen.outputs.clone());
        self.seen.early.seal();
        Ok((graph, self.seen))
    }

    pub(super) fn abandon(&mut self) {
        self.fate = self.fate.max(Fate::Incomplete);
    }

    #[inline]
    pub(super) fn stream(&self, member: usize) -> &Stream {
        self.members[member].stream.as_ref().expect("its scope is open")
    }

    pub(super) fn device(&self) -> &Device {
        self.stream(0).device()
    }

    #[inline]
    pub(super) fn has(&self, member: usize, stream: &Stream) -> bool {
        self.members.get(member).is_some_and(|member| member.stream.as_ref() == Some(stream))
    }

    #[inline]
    pub(super) fn check_is_current(&self, member: usize) -> Result<()> {
        if self.members[member].depth + 1 == self.scopes.len() {
            return Ok(());
        }
        Err(refusal("in the body of a conditional, use the stream that the body is given"))
    }

    pub(super) fn submit(
        &mut self,
        member: usize,
        uses: &[Use],
        shape: usize,
        note: Option<Note>,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.notes_nodes {
            self.note_early(uses, shape)?;
            queue().inspect_err(|_| self.lose_count_of_nodes())?;
            self.seen.early_notes.extend(note);
            return Ok(());
        }
        self.admit_work(uses, shape ^ member)?;
        let (operation, first) = (self.seen.operations.len(), self.seen.touches.len());
        let ordered = self
            .for_each_memory(uses, |record, memory, access| record.touch(member, memory, access));

        // Even if it fails it is an operation, since some of its nodes may have been added.
        let queued = ordered.and_then(|()| queue());
        let frontier = Frontier::of(self.stream(member));
        let node = frontier.as_ref().ok().and_then(Frontier::only_node);
        let (touches, note) = (first..self.seen.touches.len(), note.filter(|_| queued.is_ok()));
        self.seen.operations.push(Operation { member, node, touches, note });
        self.members[member].clock[member] = operation + 1;
        // Later work was to be ordered through it.
        if (queued.is_err() || node.is_none()) && self.members.len() > 1 {
            self.abandon();
        }
        queued.and(frontier.map(drop))
    }

    /// Orders `member` for `uses`, which are submitted once their work has been captured.
    pub(super) fn order_ahead(&mut self, member: usize, uses: &[Use]) -> Result<()> {
        uses.iter().try_for_each(|&used| self.check(used))?;
        if !self.notes_nodes {
            return Ok(());
        }
        self.for_each_memory(uses, |record, memory, access| {
            record.order_for(member, memory, access)
        })
    }

    #[inline]
    fn for_each_memory(
        &mut self,
        uses: &[Use],
        visit: impl Fn(&mut Self, usize, Access) -> Result<()>,
    ) -> Result<()> {
        uses.iter().try_for_each(|used| {
            let memory = match used.memory.placed() {
                Some(placed) if placed.birth.capture == self.id => placed.birth.memory,
                // An older block conflicts with a child graph that has its arena.
                Some(placed) => {
                    let whole = self.memory(placed.whole.borrow());
                    visit(self, whole, Access::Read)?;
                    self.memory(used.memory)
                }
                None => self.memory(used.memory),
            };
            visit(self, memory, used.access)
        })
    }

    /// Keeps `uses` for work that needs no order but that of its stream.
    #[inline]
    pub(super) fn note_early(&mut self, uses: &[Use], shape: usize) -> Result<()> {
        self.admit_work(uses, shape)?;
        for used in uses {
            if !self.has_placed(*used) {
                self.seen.early.push(*used);
            }
        }
        let end = self.seen.early.count();
        self.seen.withheld.iter_mut().for_each(|withheld| withheld.ends.push(end));
        Ok(())
    }

    /// Nodes and operations no longer go one to one.
    pub(super) fn lose_count_of_nodes(&mut self) {
        self.seen.withheld.iter_mut().for_each(|withheld| withheld.ends.clear());
    }

    #[inline]
    pub(super) fn has_placed(&self, used: Use) -> bool {
        self.seen.has_blocks
            && used.memory.placed().is_some_and(|placed| placed.birth.capture == self.id)
    }

    /// Counts an operation, unless the graph cannot have it.
    #[inline]
    fn admit_work(&mut self, uses: &[Use], shape: usize) -> Result<()> {
        uses.iter().try_for_each(|&used| self.check(used))?;
        uses.iter().for_each(|&used| self.note_output_use(used));
        self.seen.count += 1;
        self.seen.shape.write_usize(shape);
        Ok(())
    }

    /// Gives the latest operation its note.
    pub(super) fn annotate(&mut self, note: Option<Note>) {
        self.seen.operations.last_mut().expect("one was just noted").note = note;
    }

    #[inline]
    fn check(&self, used: Use) -> Result<()> {
        let is_arena = |arena: &Allocation| arena.borrow().identity() == used.memory.identity();
        if used.access == Access::Write && self.seen.arena_memory.as_ref().is_some_and(is_arena) {
            return Err(refusal("a graph cannot be the child of one that shares its arena"));
        }
        if used.is_of_host_memory() { check_use(used, self.is_in_body()) } else { Ok(()) }
    }

    /// The index of `allocation`, which is kept from now on.
    #[inline]
    fn memory(&mut self, allocation: AllocationRef) -> usize {
        let memories = &mut self.seen.memories;
        *self.known.entry(allocation.identity()).or_insert_with(|| {
            memories.push(Memory { allocation: Some(allocation.retain()), ..Memory::default() });
            memories.len() - 1
        })
    }
}

impl Captured {
    /// The same for two captures of the same kernels, in the same order and on the same streams.
    pub fn shape(&self) -> u64 {
        self.shape.finish()
    }

    /// Each operation's last node, what it uses and its note. One that has no node may yet have
    /// added some.
    pub fn operations(
        &mut self,
    ) -> impl Iterator<Item = (Option<sys::CUgraphNode>, Uses, Option<Note>)> {
        let (touches, memories, arena) = (&self.touches, &self.memories, &self.arena_memory);
        self.operations.iter_mut().map(move |operation| {
            let uses =
                touches[operation.touches.clone()].iter().filter_map(|touch| {
                    match &memories[touch.memory].allocation {
                        Some(allocation) => Some((allocation.clone(), touch.access)),
                        None => Some((arena.clone()?, Access::Write)),
                    }
                });
            (
                operation.node.map(Handle::get),
                Uses::from_entries(uses.collect()),
                operation.note.take(),
            )
        })
    }

    /// How many calls of ours it has seen.
    pub fn operation_count(&self) -> usize {
        self.count
    }

    /// None unless it was for [`Purpose::Patching`].
    pub fn take_withheld(&mut self) -> Option<Withheld> {
        self.withheld.take()
    }

    /// The notes of all operations.
    pub fn notes(&self) -> impl Iterator<Item = &Note> {
        let later = self.operations.iter().filter_map(|operation| operation.note.as_ref());
        self.early_notes.iter().chain(later)
    }

    /// The buffers that it has made or grown, if any.
    pub fn outputs(&self) -> Option<&Arc<Outputs>> {
        self.outputs.as_ref()
    }

    /// What belongs to no one operation: its outputs, and the arena if the capture took memory from
    /// that. Raw calls may use the arena too.
    pub fn loose_uses(&self) -> Uses {
        let mut uses = Uses::from_entries(Vec::from_iter(self.arena()));
        uses.include_graphs_of(&self.early);
        uses
    }

    /// What all of it uses, some perhaps more than once, and its early work's first.
    pub fn into_uses(self) -> Uses {
        let (arena, mut uses) = (self.arena(), self.early);
        uses.entries.extend(arena);
        uses.entries.extend(self.memories.into_iter().filter_map(|memory| {
            let access = memory.access();
            Some((memory.allocation?, access))
        }));
        uses
    }

    fn arena(&self) -> Option<(Allocation, Access)> {
        Some((self.arena_memory.clone().filter(|_| self.has_blocks)?, Access::Write))
    }
}
