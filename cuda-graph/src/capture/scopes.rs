//! Beginning and ending the driver's captures: one for the graph, and one for each open body.

use std::{mem, ptr};

use cuda_driver::ext::base::{capture_error, retry_once};
use cuda_driver::ext::stream::raw_stream;
use cuda_driver::{Stream, ext};
use cuda_sys::driver as sys;
use cuda_sys::{ErrorKind, Result};

use super::record::{Member, Record, Scope, Status};
use crate::raw::RawGraph;

/// In the stricter modes, a call that has nothing to do with the capture's streams can invalidate
/// it.
const MODE: sys::CUstreamCaptureMode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// The outcome of closing a scope.
struct ClosedScope {
    /// The scope's graph, if the driver has ended the capture and returned it.
    graph: Result<sys::CUgraph>,
    /// An error if the graph may lack some work, as when a forked stream could not be joined.
    completeness: Result<()>,
}

impl Record {
    /// Makes `stream` a member of the scope at `depth`, and returns its index. `begin` has the
    /// driver start capturing the stream. `clock` says which operations the stream follows from the
    /// start.
    pub(super) fn add_member(
        &mut self,
        stream: &Stream,
        depth: usize,
        clock: Vec<usize>,
        begin: impl FnOnce() -> Result<()>,
    ) -> Result<usize> {
        let index = self.members.len();
        ext::stream::join_capture(stream, index, begin)?;
        self.members.push(Member { stream: Some(stream.clone()), depth, clock, folded_into: None });
        self.seen.uses_partition |= stream.partition().is_some();
        // A step that has a second stream says for itself what runs side by side.
        if index > 0 {
            self.seen.conflicts = None;
        }
        // This gives the clock an entry for the member itself.
        self.members[index].advance_clock(index, 0);
        Ok(index)
    }

    /// Begins the capture on `stream`, by opening the outermost scope.
    pub(super) fn open_graph(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the stream is live.
        let begin = || unsafe { sys::cuStreamBeginCapture_v2(stream.as_raw(), MODE) };
        let head = self.add_member(stream, 0, Vec::new(), begin)?;
        self.scopes.push(Scope {
            head,
            parent: None,
            older_memories: 0,
            older_outputs: 0,
            is_loop: false,
        });
        Ok(())
    }

    /// Opens a scope in which `stream` is captured into `body`.
    ///
    /// # Safety
    ///
    /// The latest operation of member `parent` must be a conditional, and `body` one of its bodies.
    pub(super) unsafe fn open_body(
        &mut self,
        parent: usize,
        stream: &Stream,
        body: sys::CUgraph,
        is_loop: bool,
    ) -> Result<()> {
        let clock = self.members[parent].clock.clone();
        // A member's own entry in its clock is one past its latest operation.
        let conditional = clock[parent] - 1;
        // SAFETY: the stream is live, and the caller promises that `body` is a live graph.
        let begin = || unsafe {
            sys::cuStreamBeginCaptureToGraph(
                stream.as_raw(),
                body,
                ptr::null(),
                ptr::null(),
                0,
                MODE,
            )
        };
        let head = self.add_member(stream, self.scopes.len(), clock, begin)?;
        self.scopes.push(Scope {
            head,
            parent: Some((parent, conditional)),
            older_memories: self.seen.memories.len(),
            older_outputs: self.allocated_count(),
            is_loop,
        });
        Ok(())
    }

    /// Closes the innermost body. Unless `has_all_work`, the capture will fail when it ends.
    pub(super) fn close_body(&mut self, has_all_work: bool) -> Result<()> {
        let ClosedScope { graph, completeness } = self.close_scope();
        if graph.is_err() {
            self.status = Status::Corrupt;
        } else if !has_all_work || completeness.is_err() {
            self.abandon();
        }
        completeness?;
        graph.map(drop)
    }

    /// Ends the capture by closing the outermost scope. Fails unless the graph is complete.
    pub(super) fn close_graph(&mut self) -> Result<RawGraph> {
        let device = self.device().clone();
        let ClosedScope { graph, completeness } = self.close_scope();
        // SAFETY: ending the capture has passed the ownership of the graph to us.
        let graph = graph.map(|graph| unsafe { RawGraph::new(&device, graph) });
        match self.status {
            Status::Valid => {
                let graph = graph?;
                completeness?;
                return Ok(graph);
            }
            Status::Incomplete => {}
            // Destroying the graph would crash, so it is leaked.
            Status::Corrupt => mem::forget(graph),
        }
        Err(capture_error(
            "the capture is incomplete, because a conditional, a call on a forked stream or \
             another library's call has failed",
        ))
    }

    /// Joins the streams of the innermost scope, ends the driver's capture of them, and makes them
    /// ordinary streams again. Each of these steps is taken even if an earlier one fails.
    fn close_scope(&mut self) -> ClosedScope {
        let scope = self.scopes.pop().expect("a scope is open");
        let depth = self.scopes.len();
        let head = self.stream(scope.head).clone();
        let is_in_scope = |member: &Member| member.depth == depth && member.stream.is_some();
        // The head comes first, and the streams that were forked from it follow.
        let members: Vec<_> = (scope.head..self.members.len())
            .filter(|&member| is_in_scope(&self.members[member]))
            .collect();

        let joined = members[1..].iter().try_for_each(|&fork| join(&head, self.stream(fork)));
        let closed = end_capture(&head, joined);

        for member in members {
            ext::stream::leave_capture(self.stream(member));
            self.members[member].folded_into = scope.parent.map(|(_, conditional)| conditional);
            self.former_members.extend(self.members[member].stream.take());
        }
        closed
    }
}

/// Makes `head` wait for all captured work on `fork`.
fn join(head: &Stream, fork: &Stream) -> Result<()> {
    retry_once(|| raw_stream(head).wait(&raw_stream(fork).record_new_event()?))
}

/// Ends the driver's capture that began on `head`. `joined` is the result of joining its forks.
fn end_capture(head: &Stream, joined: Result<()>) -> ClosedScope {
    let end = || {
        let mut graph = ptr::null_mut();
        // SAFETY: the stream is live, and the pointer is valid for a write.
        let call = || unsafe { sys::cuStreamEndCapture(head.as_raw(), &mut graph) };
        ext::device::enter(head.device(), call).map(|()| graph)
    };
    let error = match end() {
        Ok(graph) => return ClosedScope { graph: Ok(graph), completeness: joined },
        Err(error) => error,
    };
    // A capture that was invalidated has ended anyway. After any other error it may still be open,
    // so try once more. The first error is reported even if that succeeds.
    if error.kind() != ErrorKind::Capture
        && let Ok(graph) = end()
    {
        return ClosedScope { graph: Ok(graph), completeness: Err(error) };
    }
    ClosedScope { graph: Err(error), completeness: joined }
}
