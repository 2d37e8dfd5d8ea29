//! Ordering a capture's streams by the memory that they use, with edges in place of events.

use std::{iter, ptr};

use cuda_driver::ext;
use cuda_driver::ext::uses::Access;
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::frontier::Frontier;
use super::record::Record;
use crate::uses::sort_latest_first;

impl Record {
    /// Orders `member` after what conflicts with an access by the next operation.
    #[inline]
    pub(super) fn order_for(&mut self, member: usize, memory: usize, access: Access) -> Result<()> {
        if self.members.len() == 1 {
            return Ok(());
        }
        let conflicts = self.conflicts(memory, access);
        conflicts.into_iter().try_for_each(|earlier| self.order_after(member, earlier))
    }

    /// The earlier operations that `access` to a memory has to follow, the latest first.
    pub(super) fn conflicts(&self, memory: usize, access: Access) -> Vec<usize> {
        let memory = &self.seen.memories[memory];
        let mut conflicts = Vec::new();
        memory.accesses.find_conflicts(access, 0, &mut conflicts);
        if memory.accesses.strongest() == Access::Read {
            conflicts.extend(&memory.inherited);
        }
        // The operation that is being added may have used this memory already.
        conflicts.retain(|&operation| operation < self.seen.operations.len());
        sort_latest_first(&mut conflicts);
        conflicts
    }

    /// The operation itself, or the conditional in whose closed body it is.
    fn outermost(&self, operation: usize) -> usize {
        let folded = |&inner: &usize| self.members[self.seen.operations[inner].member].folded_into;
        iter::successors(Some(operation), folded).last().unwrap_or(operation)
    }

    pub(super) fn follows(&self, member: usize, operation: usize) -> bool {
        let operation = self.outermost(operation);
        let known = self.members[member].clock.get(self.seen.operations[operation].member);
        known.is_some_and(|&count| count > operation)
    }

    fn order_after(&mut self, member: usize, operation: usize) -> Result<()> {
        let operation = self.outermost(operation);
        let (owner, node) =
            (self.seen.operations[operation].member, self.seen.operations[operation].node);
        let Some(node) = node.filter(|_| !self.follows(member, operation)) else { return Ok(()) };
        let (depth, mut node, stream) =
            (self.members[owner].depth, node.get(), self.stream(member));

        // No edge enters a body, so it is the conditional that follows work outside it.
        let Some((parent, conditional)) = self.scopes.get(depth + 1).and_then(|body| body.parent)
        else {
            // SAFETY: the stream is being captured into the node's graph.
            ext::device::enter(stream.device(), || unsafe {
                sys::cuStreamUpdateCaptureDependencies_v2(
                    stream.as_raw(),
                    &mut node,
                    ptr::null(),
                    1,
                    0,
                )
            })?;
            self.members[member].advance_clock(owner, operation + 1);
            return Ok(());
        };
        let graph = Frontier::of(self.stream(parent))?.graph;
        let to = self.seen.operations[conditional].node.map_or(ptr::null_mut(), |node| node.get());
        // SAFETY: both nodes are of that graph, which may be added to while it is captured.
        let add = || unsafe { sys::cuGraphAddDependencies_v2(graph, &node, &to, ptr::null(), 1) };
        // A fork from an early mark does not know of the edges that the conditional has got since.
        if !self.follows(parent, operation) {
            ext::device::enter(stream.device(), add)?;
        }
        let inside = self.members.iter_mut().enumerate();
        for (_, inner) in inside.filter(|(index, inner)| *index == parent || inner.depth > depth) {
            inner.advance_clock(owner, operation + 1);
        }
        Ok(())
    }
}
