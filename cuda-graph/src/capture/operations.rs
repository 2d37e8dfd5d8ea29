//! Adding an operation to a capture's record.

use std::hash::Hasher;
use std::mem;

use cuda_driver::ext::base::{Handle, capture_error};
use cuda_driver::ext::nodes::KernelCall;
use cuda_driver::ext::uses::{Access, Allocation, AllocationRef, Use};
use cuda_sys::Result;

use super::frontier::Frontier;
use super::record::Record;
use super::result::{Memory, Note, Operation, push_in_place};
use crate::uses::{LaunchedGraph, Uses, check_after_graph_launches, check_use};

/// What the topology hash takes for a copy, a fill or any other operation that is not a launch.
const NOT_A_LAUNCH: usize = 0;

impl Record {
    /// Adds a launch. `call` has the driver capture it.
    #[inline]
    pub(super) fn add_launch(
        &mut self,
        member: usize,
        kernel: &KernelCall,
        uses: &[Use],
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // A launch on device memory alone can break no rule, unless it follows launched graphs.
        if self.seen.launches_graphs() || uses.iter().any(|used| used.is_host_memory()) {
            return self.check_and_add_launch(member, kernel, uses, call);
        }
        self.add_checked_launch(member, kernel, uses, call)
    }

    /// Adds a launch whose uses have to be checked, and which may be given graphs to launch.
    #[inline(never)]
    fn check_and_add_launch(
        &mut self,
        member: usize,
        kernel: &KernelCall,
        uses: &[Use],
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let with_graphs =
            uses.iter().any(|used| used.is_graph_launch()).then(|| Uses::of_kernel(uses));
        let listed = with_graphs.as_ref().map(|all| Vec::from_iter(all.iter()));
        let all = listed.as_deref().unwrap_or(uses);
        self.check_all(all)?;
        self.add_checked_launch(member, kernel, all, call)?;
        for launched in LaunchedGraph::uses_among(uses.iter().copied()) {
            self.seen.linear_uses.include_graphs_of(launched);
        }
        self.note_launched_graphs(uses);
        Ok(())
    }

    /// Notes the graphs among the `uses` of an operation that has been added.
    pub(super) fn note_launched_graphs(&mut self, uses: &[Use]) {
        let graphs = uses.iter().filter(|used| used.is_graph_launch());
        self.seen.launched_graphs.entries.extend(graphs.map(|used| used.retain()));
    }

    /// Adds a launch whose uses are known to pass [`check_all`](Self::check_all).
    #[inline(always)]
    fn add_checked_launch(
        &mut self,
        member: usize,
        kernel: &KernelCall,
        uses: &[Use],
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // Inverting the bits gives the same kernel another hash when it has options.
        let address = kernel.function.addr();
        let kind = if kernel.options.is_some() { !address } else { address };
        // A kernel node that we add ourselves would run on all SMs, and not on a partition's.
        let is_deferred = self.seen.deferred.is_some()
            && !self.is_in_body()
            && self.stream(member).partition().is_none();
        if !is_deferred {
            let note = kernel.options.copied().map(Note::Options);
            return self.add_operation(member, uses, kind, note, call);
        }
        if self.is_linear {
            self.add_linear(uses, kind);
            return self.defer(member, kernel).map(drop);
        }
        self.count_operation(uses, kind ^ member);
        let first_access = self.seen.accesses.len();
        let launch = self.order_and_note(member, uses).and_then(|()| self.defer(member, kernel));
        self.push_operation(member, first_access).launch = launch.as_ref().ok().copied();
        // Other streams' later work would have been ordered through this launch.
        if launch.is_err() && self.members.len() > 1 {
            self.abandon();
        }
        launch.map(drop)
    }

    /// Keeps a launch from the driver, and returns its index among those that are deferred.
    #[inline]
    fn defer(&mut self, member: usize, kernel: &KernelCall) -> Result<usize> {
        let stream = self.members[member].stream.as_ref().expect("the member's scope is open");
        let deferred = self.seen.deferred.as_mut().expect("launches are deferred");
        // SAFETY: a launch passes a value of the right size for each parameter.
        unsafe { deferred.push(member, stream, kernel) }
    }

    /// Adds an operation of a stream that is not a launch.
    pub(super) fn add_copy_or_other(
        &mut self,
        member: usize,
        uses: &[Use],
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if !self.is_parallel() {
            return self.add_operation(member, uses, NOT_A_LAUNCH, None, call);
        }
        let node_before = Frontier::of(self.stream(member))?.only_node().map(Handle::get);
        self.add_operation(member, uses, NOT_A_LAUNCH, None, call)?;
        let operation = self.seen.operations.last_mut().expect("a parallel step tracks each one");
        operation.has_own_node = operation.node.is_some_and(|node| Some(node.get()) != node_before);
        Ok(())
    }

    /// Orders `member` for `uses`, and calls `call`, which adds the operation's nodes. `kind` goes
    /// into the topology hash, and tells this operation from others that could not share its
    /// executable.
    pub(super) fn add_operation(
        &mut self,
        member: usize,
        uses: &[Use],
        kind: usize,
        note: Option<Note>,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.check_all(uses)?;
        if self.is_linear {
            self.add_linear(uses, kind);
            call()?;
            self.seen.linear_notes.extend(note);
            return Ok(());
        }
        self.count_operation(uses, kind ^ member);
        let first_access = self.seen.accesses.len();
        // An operation that fails is recorded too, because some of its nodes may have been added.
        let captured = self.order_and_note(member, uses).and_then(|()| call());
        let frontier = Frontier::of(self.stream(member));
        let node = frontier.as_ref().ok().and_then(Frontier::only_node);
        let operation = self.push_operation(member, first_access);
        operation.node = node;
        operation.note = note.filter(|_| captured.is_ok()).map(Box::new);
        // Other streams' later work would have been ordered through this operation's node.
        if (captured.is_err() || node.is_none()) && self.members.len() > 1 {
            self.abandon();
        }
        captured.and(frontier.map(drop))
    }

    /// Orders `member` for `uses`, and notes them as those of the next operation.
    #[inline]
    fn order_and_note(&mut self, member: usize, uses: &[Use]) -> Result<()> {
        let operation = self.seen.operations.len();
        self.for_each_memory(
            uses,
            #[inline(always)]
            |record, memory, access| {
                record.order_for(member, memory, access)?;
                let Memory { accesses: latest, is_read_first, .. } =
                    &mut record.seen.memories[memory];
                *is_read_first |= access == Access::Read && !latest.has(Access::Write);
                record.seen.accesses.add(operation, memory, access, latest);
                Ok(())
            },
        )
    }

    /// Appends an operation whose accesses are those from `first_access` on. It has no node yet.
    #[inline]
    fn push_operation(&mut self, member: usize, first_access: usize) -> &mut Operation {
        let seen = &mut self.seen;
        push_in_place(&mut seen.operations, || Operation {
            member,
            node: None,
            has_own_node: false,
            launch: None,
            accesses: first_access..seen.accesses.len(),
            conflicts_end: seen.conflicts.as_ref().map_or(0, Vec::len),
            note: None,
        });
        self.members[member].clock[member] = seen.operations.len();
        seen.operations.last_mut().expect("one has just been added")
    }

    /// Orders `member` for `uses` ahead of an operation that is added once its work has been
    /// captured.
    pub(super) fn order_ahead(&mut self, member: usize, uses: &[Use]) -> Result<()> {
        self.check_all(uses)?;
        if self.is_linear {
            return Ok(());
        }
        self.for_each_memory(uses, |record, memory, access| {
            record.order_for(member, memory, access)
        })
    }

    /// Keeps `uses` for an operation that needs no order but that of its stream.
    #[inline(always)]
    fn add_linear(&mut self, uses: &[Use], kind: usize) {
        self.count_operation(uses, kind);
        for (position, used) in uses.iter().enumerate() {
            if self.has_allocated(used.memory) {
                continue;
            }
            // A launch's first use is that of its module, which is mostly the same as before.
            let key = Some((used.memory.identity(), used.access));
            if position > 0 || mem::replace(&mut self.last_first_use, key) != key {
                push_in_place(&mut self.seen.linear_uses.entries, || used.retain());
            }
        }
    }

    /// Adds an operation to the topology hash, and notes what it does with the capture's outputs.
    #[inline(always)]
    fn count_operation(&mut self, uses: &[Use], kind: usize) {
        if self.outputs.is_some() {
            uses.iter().for_each(|&used| self.note_output_use(used));
        }
        self.seen.topology.write_usize(kind);
    }

    /// Fails unless the open scope can have an operation with these uses next.
    fn check_all(&self, uses: &[Use]) -> Result<()> {
        if self.seen.launches_graphs() {
            check_after_graph_launches(self.seen.launched_graphs.iter(), uses.iter().copied())?;
        }
        uses.iter().try_for_each(|&used| self.check(used))
    }

    /// Fails unless the open scope can make this use.
    #[inline]
    fn check(&self, used: Use) -> Result<()> {
        let is_arena = |arena: &Allocation| arena.borrow().identity() == used.memory.identity();
        if used.access == Access::Write && self.seen.arena_memory.as_ref().is_some_and(is_arena) {
            return Err(capture_error(
                "a graph cannot be the child of a graph that shares its arena",
            ));
        }
        if used.is_host_memory() { check_use(used, self.is_in_body()) } else { Ok(()) }
    }

    /// Calls `visit` with the index in `seen.memories` and the access of each of `uses`.
    #[inline(always)]
    fn for_each_memory(
        &mut self,
        uses: &[Use],
        visit: impl Fn(&mut Self, usize, Access) -> Result<()>,
    ) -> Result<()> {
        for used in uses {
            let memory = match used.memory.placed() {
                Some(placed) if placed.id.capture == self.id => placed.id.index,
                // A kept graph's block also conflicts with a child graph that writes its arena.
                Some(placed) => {
                    let whole = self.memory_index(placed.whole.borrow());
                    visit(self, whole, Access::Read)?;
                    self.memory_index(used.memory)
                }
                None => self.memory_index(used.memory),
            };
            visit(self, memory, used.access)?;
        }
        Ok(())
    }

    /// The index of `allocation` in `seen.memories`, which keeps it alive from now on.
    #[inline]
    fn memory_index(&mut self, allocation: AllocationRef) -> usize {
        let memories = &mut self.seen.memories;
        let index = *self.memory_indices.entry(allocation.identity()).or_insert(memories.len());
        if index == memories.len() {
            let new = || Memory { allocation: Some(allocation.retain()), ..Memory::default() };
            push_in_place(memories, new);
        }
        index
    }
}
