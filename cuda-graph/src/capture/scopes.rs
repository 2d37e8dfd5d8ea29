//! Starting and ending the driver's captures: that of the graph, and one for each open body.

use std::{mem, ptr};

use cuda_driver::ext::base::{capture_error, retry_once};
use cuda_driver::ext::stream::raw_stream;
use cuda_driver::{Stream, ext};
use cuda_sys::driver as sys;
use cuda_sys::{ErrorKind, Result};

use super::record::{Member, Record, Scope, Status};
use crate::raw::RawGraph;

/// In the other modes, what any thread does with other streams can spoil the capture.
const MODE: sys::CUstreamCaptureMode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

impl Record {
    /// Makes `stream` a member of the innermost scope, once `enter` has had the driver capture it.
    pub(super) fn admit(
        &mut self,
        stream: &Stream,
        depth: usize,
        clock: Vec<usize>,
        enter: impl FnOnce() -> Result<()>,
    ) -> Result<usize> {
        let index = self.members.len();
        ext::stream::join_capture(stream, index, enter)?;
        self.members.push(Member { stream: Some(stream.clone()), depth, clock, folded_into: None });
        self.members[index].advance_clock(index, 0);
        Ok(index)
    }

    pub(super) fn open_graph(&mut self, stream: &Stream) -> Result<()> {
        // SAFETY: the stream is live.
        let begin = || unsafe { sys::cuStreamBeginCapture_v2(stream.as_raw(), MODE) };
        let head = self.admit(stream, 0, Vec::new(), begin)?;
        self.scopes.push(Scope {
            head,
            parent: None,
            older_memories: 0,
            older_outputs: 0,
            is_loop: false,
        });
        Ok(())
    }

    /// # Safety
    ///
    /// `body` must be one of the conditional that is the latest operation of `parent`.
    pub(super) unsafe fn open_body(
        &mut self,
        parent: usize,
        head: &Stream,
        body: sys::CUgraph,
        is_loop: bool,
    ) -> Result<()> {
        let (clock, none) = (self.members[parent].clock.clone(), ptr::null());
        let conditional = clock[parent] - 1;
        // SAFETY: the stream is live, and the caller vouches for the graph.
        let begin = || unsafe {
            sys::cuStreamBeginCaptureToGraph(head.as_raw(), body, none, ptr::null(), 0, MODE)
        };
        let head = self.admit(head, self.scopes.len(), clock, begin)?;
        let older_memories = self.seen.memories.len();
        self.scopes.push(Scope {
            head,
            parent: Some((parent, conditional)),
            older_memories,
            older_outputs: self.made_count(),
            is_loop,
        });
        Ok(())
    }

    pub(super) fn close_body(&mut self, is_complete: bool) -> Result<()> {
        let (joined, ended) = self.close();
        if ended.is_err() {
            self.status = Status::Corrupt;
        } else if !is_complete || joined.is_err() {
            self.abandon();
        }
        joined.and(ended.map(drop))
    }

    pub(super) fn close_graph(&mut self) -> Result<RawGraph> {
        let device = self.device().clone();
        let (joined, ended) = self.close();
        // SAFETY: the graph is ours alone.
        let graph = ended.map(|graph| unsafe { RawGraph::new(&device, graph) });
        if self.status == Status::Valid {
            return graph.and_then(|graph| joined.map(|()| graph));
        }
        if self.status == Status::Corrupt {
            mem::forget(graph);
        }
        Err(capture_error(
            "the capture is incomplete, since a conditional, forked or foreign call failed",
        ))
    }

    /// Joins the innermost scope's streams and sets them free. Says whether all could be joined,
    /// and returns the graph.
    fn close(&mut self) -> (Result<()>, Result<sys::CUgraph>) {
        let Scope { head, parent, .. } = self.scopes.pop().expect("one is open");
        let (origin, depth) = (self.stream(head).clone(), self.scopes.len());
        let is_in = |member: &Member| member.depth == depth && member.stream.is_some();
        let members =
            Vec::from_iter((head..self.members.len()).filter(|&m| is_in(&self.members[m])));
        let mut joined = members[1..].iter().try_for_each(|&fork| {
            retry_once(|| {
                raw_stream(&origin).wait(&raw_stream(self.stream(fork)).record_new_event()?)
            })
        });

        let mut graph = ptr::null_mut();
        // SAFETY: the stream is live, and the pointer is valid for a write.
        let mut call = || unsafe { sys::cuStreamEndCapture(origin.as_raw(), &mut graph) };
        let mut end = || ext::device::enter(origin.device(), &mut call);
        let mut ended = end();
        // A capture that was spoiled is over. After any other error it may still be open.
        if ended.as_ref().is_err_and(|error| error.kind() != ErrorKind::Capture) && end().is_ok() {
            joined = mem::replace(&mut ended, Ok(()));
        }

        for member in members {
            ext::stream::leave_capture(self.stream(member));
            self.members[member].folded_into = parent.map(|(_, conditional)| conditional);
            self.former_members.extend(self.members[member].stream.take());
        }
        (joined, ended.map(|()| graph))
    }
}
