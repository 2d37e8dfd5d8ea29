//! Ordering a capture's streams by the memory that they use, with edges in place of events.

use std::{iter, ptr};

use cuda_sys::driver as sys;

use super::record::{Member, Record, Touch};
use crate::Result;
use crate::ordering::Access;

impl Member {
    /// Notes that it follows the first `count` operations, as far as they are those of `other`.
    pub(super) fn raise(&mut self, other: usize, count: usize) {
        if self.clock.len() <= other {
            self.clock.resize(other + 1, 0);
        }
        self.clock[other] = self.clock[other].max(count);
    }
}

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

    /// As `order_for`, and notes the access.
    #[inline]
    pub(super) fn touch(&mut self, member: usize, memory: usize, access: Access) -> Result<()> {
        self.order_for(member, memory, access)?;
        let (index, seen) = (self.seen.touches.len(), &mut self.seen);
        let (operation, state) = (seen.operations.len(), &mut seen.memories[memory]);
        let previous = state.last_touch.replace(index);
        if access == Access::Write {
            state.last_write = Some(index);
        }
        seen.touches.push(Touch { operation, memory, access, previous });
        Ok(())
    }

    /// The finished operations that `access` has to follow, the latest first.
    pub(super) fn conflicts(&self, memory: usize, access: Access) -> Vec<usize> {
        let (state, touches) = (&self.seen.memories[memory], &self.seen.touches);
        let latest = if access == Access::Write { state.last_touch } else { state.last_write };
        let since_write = iter::successors(latest, |&touch| {
            touches[touch].previous.filter(|_| Some(touch) != state.last_write)
        });
        let inherited = state.inherited.iter().copied().filter(|_| state.last_write.is_none());
        let all = since_write.map(|touch| touches[touch].operation).chain(inherited);
        all.filter(|&operation| operation < self.seen.operations.len()).collect()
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
            stream.device().enter(|| unsafe {
                sys::cuStreamUpdateCaptureDependencies_v2(
                    stream.as_raw(),
                    &mut node,
                    ptr::null(),
                    1,
                    0,
                )
            })?;
            self.members[member].raise(owner, operation + 1);
            return Ok(());
        };
        let graph = super::Frontier::of(self.stream(parent))?.graph;
        let to = self.seen.operations[conditional].node.map_or(ptr::null_mut(), |node| node.get());
        // SAFETY: both nodes are of that graph, which may be added to while it is captured.
        let add = || unsafe { sys::cuGraphAddDependencies_v2(graph, &node, &to, ptr::null(), 1) };
        // A fork from an early mark does not know of the edges that the conditional has got since.
        if !self.follows(parent, operation) {
            stream.device().enter(add)?;
        }
        let inside = self.members.iter_mut().enumerate();
        for (_, inner) in inside.filter(|(index, inner)| *index == parent || inner.depth > depth) {
            inner.raise(owner, operation + 1);
        }
        Ok(())
    }
}
