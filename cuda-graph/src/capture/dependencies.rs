//! Ordering a capture's streams by the memory that they use, with edges in place of events.
//!
//! An operation has to follow the earlier operations that it conflicts with. Each member's vector
//! clock tells which of those it follows already, and an edge is added for each of the others. A
//! parallel step only notes the conflicts, because its edges are chosen once it is complete.

use std::ptr;

use cuda_driver::ext::base::Handle;
use cuda_driver::ext::uses::Access;
use cuda_driver::{Stream, ext};
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::frontier::Frontier;
use super::record::Record;
use super::result::{Memory, Operation};
use crate::raw;
use crate::uses::{find_conflicts, find_conflicts_in_stream, sort_latest_first};

impl Record {
    /// Makes the next operation of `member` follow all that conflicts with its `access` to
    /// `memory`, which is an index into `seen.memories`.
    #[inline(always)]
    pub(super) fn order_for(&mut self, member: usize, memory: usize, access: Access) -> Result<()> {
        let Memory { accesses, inherited, .. } = &self.seen.memories[memory];
        // Most uses are the first of their memory, or only one more read of it.
        let is_free = if access == Access::Read {
            !accesses.conflict_with(Access::Read)
        } else {
            !accesses.conflict_with(Access::Write)
        };
        if is_free && inherited.is_empty() {
            return Ok(());
        }
        self.order_after_conflicts(member, memory, access)
    }

    #[inline(never)]
    fn order_after_conflicts(
        &mut self,
        member: usize,
        memory: usize,
        access: Access,
    ) -> Result<()> {
        if let Some(conflicts) = &mut self.seen.conflicts {
            let Memory { accesses, inherited, .. } = &self.seen.memories[memory];
            let users = |access| self.seen.accesses.users(*accesses, access);
            find_conflicts_in_stream(users, access, conflicts);
            if !accesses.has(Access::Write) {
                conflicts.extend(inherited);
            }
        } else if self.members.len() > 1 {
            for earlier in self.conflicts(memory, access) {
                self.order_after(member, earlier)?;
            }
        }
        Ok(())
    }

    /// The earlier operations that `access` to `memory` has to follow, the latest first.
    pub(super) fn conflicts(&self, memory: usize, access: Access) -> Vec<usize> {
        let memory = &self.seen.memories[memory];
        let mut conflicts = Vec::new();
        let users = |access| self.seen.accesses.users(memory.accesses, access);
        find_conflicts(users, access, 0, &mut conflicts);
        // Until a block has been written, no operation on it is known to follow the earlier users
        // of its bytes.
        if !memory.accesses.has(Access::Write) {
            conflicts.extend(&memory.inherited);
        }
        // The operation that is being added may have used this memory already.
        conflicts.retain(|&operation| operation < self.seen.operations.len());
        sort_latest_first(&mut conflicts);
        conflicts
    }

    /// The operation that later work follows in place of `operation`. If that lies in a closed
    /// body, this is the outermost conditional around it whose body has closed. Otherwise it is
    /// `operation`.
    fn representative(&self, operation: usize) -> usize {
        let mut current = operation;
        while let Some(conditional) = self.members[self.seen.operations[current].member].folded_into
        {
            current = conditional;
        }
        current
    }

    /// Whether the next work of `member` is known to follow `operation`.
    pub(super) fn follows(&self, member: usize, operation: usize) -> bool {
        let operation = self.representative(operation);
        let owner = self.seen.operations[operation].member;
        self.members[member].clock.get(owner).is_some_and(|&count| count > operation)
    }

    /// The node through which later work follows `operation`. A deferred launch gets one now.
    fn node_to_follow(&mut self, operation: usize) -> Result<Option<Handle<sys::CUgraphNode>>> {
        let Operation { node, launch, .. } = &mut self.seen.operations[operation];
        if let (None, Some(launch), Some(deferred)) = (*node, *launch, &mut self.seen.deferred) {
            let first = self.members[0].stream.as_ref().expect("the outermost scope is open");
            *node = Some(deferred.add_placeholder(first, launch)?);
        }
        Ok(*node)
    }

    /// Makes the next work of `member` follow `operation`, unless it does so already.
    fn order_after(&mut self, member: usize, operation: usize) -> Result<()> {
        let operation = self.representative(operation);
        let owner = self.seen.operations[operation].member;
        if self.follows(member, operation) {
            return Ok(());
        }
        let Some(node) = self.node_to_follow(operation)? else { return Ok(()) };
        let depth = self.members[owner].depth;

        // If a body is open inside the operation's scope, `member` is in that body. No edge can
        // enter a body, so the body's conditional has to follow the operation instead.
        let Some((parent, conditional)) = self.scopes.get(depth + 1).and_then(|body| body.parent)
        else {
            // SAFETY: the member and the operation are in the same scope, and so in the same graph.
            unsafe { add_capture_dependency(self.stream(member), node.get()) }?;
            self.members[member].advance_clock(owner, operation + 1);
            return Ok(());
        };
        let graph = Frontier::of(self.stream(parent))?.graph;
        // The edge may exist although `member` does not know of it: a stream that was forked from
        // an early point has not seen the edges that the conditional has gained since.
        if !self.follows(parent, operation) {
            let to = self.seen.operations[conditional].node.map_or(ptr::null_mut(), Handle::get);
            // SAFETY: both nodes belong to `graph`, which may be added to while it is captured.
            ext::device::enter(self.stream(member).device(), || unsafe {
                raw::add_edge(graph, node.get(), to)
            })?;
        }
        // The conditional's own stream now follows the operation, and so does all that is inside
        // it.
        for (index, other) in self.members.iter_mut().enumerate() {
            if index == parent || other.depth > depth {
                other.advance_clock(owner, operation + 1);
            }
        }
        Ok(())
    }
}

/// Makes the next work on `stream` follow `node`, in addition to what it follows already.
///
/// # Safety
///
/// `stream` must be being captured into the graph of `node`.
unsafe fn add_capture_dependency(stream: &Stream, mut node: sys::CUgraphNode) -> Result<()> {
    let add = sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_ADD_CAPTURE_DEPENDENCIES.0;
    // SAFETY: the caller promises that the node belongs to the stream's graph.
    ext::device::enter(stream.device(), || unsafe {
        sys::cuStreamUpdateCaptureDependencies_v2(stream.as_raw(), &mut node, ptr::null(), 1, add)
    })
}
