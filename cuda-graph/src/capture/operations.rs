//! Adding an operation to a capture's record.

use std::hash::Hasher;

use cuda_driver::ext::base::capture_error;
use cuda_driver::ext::stream::Op;
use cuda_driver::ext::uses::{Access, Allocation, AllocationRef, Use};
use cuda_sys::Result;

use super::frontier::Frontier;
use super::record::Record;
use super::result::{Memory, Note, Operation};
use crate::uses::check_use;

/// What the topology hash takes for a copy, a fill or any other operation that is not a launch.
const NOT_A_LAUNCH: usize = 0;

impl Record {
    /// Adds a launch, a copy or any other operation that a stream has been given. `call` has the
    /// driver capture it.
    #[inline]
    pub(super) fn add(
        &mut self,
        member: usize,
        op: &Op,
        call: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(kernel) = op.kernel else {
            return self.add_operation(member, op.uses, NOT_A_LAUNCH, None, call);
        };
        let kind = kernel.function.addr();
        if let Some(&options) = kernel.options {
            // Inverting the bits gives the same kernel another hash when it has options.
            return self.add_operation(member, op.uses, !kind, Some(Note::Options(options)), call);
        }
        // After a fork, later work may have to follow this very launch, which then needs a node.
        if !self.is_linear || self.seen.deferred.is_none() {
            return self.add_operation(member, op.uses, kind, None, call);
        }
        self.add_linear(op.uses, kind)?;
        let stream = self.members[member].stream.as_ref().expect("the member's scope is open");
        let deferred = self.seen.deferred.as_mut().expect("launches are deferred");
        // SAFETY: a launch passes a value of the right size for each parameter.
        unsafe { deferred.push(stream, kernel) }.inspect_err(|_| self.lose_count_of_nodes())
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
        if self.is_linear {
            self.add_linear(uses, kind)?;
            call().inspect_err(|_| self.lose_count_of_nodes())?;
            self.seen.linear_notes.extend(note);
            return Ok(());
        }
        self.count_operation(uses, kind ^ member)?;
        let operation = self.seen.operations.len();
        let first_access = self.seen.accesses.len();
        let ordered = self.for_each_memory(uses, |record, memory, access| {
            record.order_for(member, memory, access)?;
            record.seen.memories[memory].accesses.add(operation, access);
            record.seen.accesses.push((memory, access));
            Ok(())
        });

        // An operation that fails is recorded too, because some of its nodes may have been added.
        let captured = ordered.and_then(|()| call());
        let frontier = Frontier::of(self.stream(member));
        let node = frontier.as_ref().ok().and_then(Frontier::only_node);
        self.seen.operations.push(Operation {
            member,
            node,
            accesses: first_access..self.seen.accesses.len(),
            note: note.filter(|_| captured.is_ok()),
        });
        self.members[member].clock[member] = operation + 1;
        // Other streams' later work would have been ordered through this operation's node.
        if (captured.is_err() || node.is_none()) && self.members.len() > 1 {
            self.abandon();
        }
        captured.and(frontier.map(drop))
    }

    /// Orders `member` for `uses` ahead of an operation that is added once its work has been
    /// captured.
    pub(super) fn order_ahead(&mut self, member: usize, uses: &[Use]) -> Result<()> {
        uses.iter().try_for_each(|&used| self.check(used))?;
        if self.is_linear {
            return Ok(());
        }
        self.for_each_memory(uses, |record, memory, access| {
            record.order_for(member, memory, access)
        })
    }

    /// Notes that the capture's operations no longer have one node each, so that it cannot run as a
    /// linear step.
    pub(super) fn lose_count_of_nodes(&mut self) {
        if let Some(deferred) = &mut self.seen.deferred {
            deferred.use_ends.clear();
        }
    }

    /// Keeps `uses` for an operation that needs no order but that of its stream.
    #[inline]
    fn add_linear(&mut self, uses: &[Use], kind: usize) -> Result<()> {
        self.count_operation(uses, kind)?;
        for used in uses {
            if !self.has_allocated(used.memory) {
                self.seen.linear_uses.entries.push(used.retain());
            }
        }
        if let Some(deferred) = &mut self.seen.deferred {
            deferred.use_ends.push(self.seen.linear_uses.entries.len());
        }
        Ok(())
    }

    /// Counts an operation, unless the graph cannot have its uses.
    #[inline]
    fn count_operation(&mut self, uses: &[Use], kind: usize) -> Result<()> {
        uses.iter().try_for_each(|&used| self.check(used))?;
        uses.iter().for_each(|&used| self.note_output_use(used));
        self.seen.operation_count += 1;
        self.seen.topology.write_usize(kind);
        Ok(())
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
    #[inline]
    fn for_each_memory(
        &mut self,
        uses: &[Use],
        visit: impl Fn(&mut Self, usize, Access) -> Result<()>,
    ) -> Result<()> {
        for used in uses {
            let memory = match used.memory.placed() {
                Some(placed) if placed.id.capture == self.id => placed.id.index,
                // An earlier capture's block also conflicts with a child graph that writes its
                // arena.
                Some(placed) => {
                    let arena = self.memory_index(placed.whole.borrow());
                    visit(self, arena, Access::Read)?;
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
        *self.memory_indices.entry(allocation.identity()).or_insert_with(|| {
            memories.push(Memory { allocation: Some(allocation.retain()), ..Memory::default() });
            memories.len() - 1
        })
    }
}
