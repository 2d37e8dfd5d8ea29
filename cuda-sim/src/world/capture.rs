//! Stream capture, and the rules about which calls are allowed during a capture.
//!
//! A call that breaks a rule usually *invalidates* the capture. The capture then takes no more
//! work, and ending it fails.

use std::collections::HashSet;

use cuda_sys::driver::{CUgraphEdgeData, CUgraphNodeType, CUresult, CUstreamCaptureMode as Mode};

use super::objects::{Capture, CapturePoint, Edge, StreamKind};
use super::state::World;
use super::work::Job;
use crate::report::{Failure, INVALID_VALUE, ReportKind, Status};
use crate::table::Handle;

const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
const IMPLICIT: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;

fn illegal(code: CUresult, message: impl Into<String>) -> Failure {
    Failure::new(code, ReportKind::IllegalInCapture, message)
}

impl World {
    /// Begins to capture `stream` into `graph`, or into a new graph if none is given.
    pub(crate) fn begin_capture(
        &mut self,
        stream: Handle,
        mode: Mode,
        graph: Option<Handle>,
    ) -> Status {
        if self.streams[stream].kind == StreamKind::Legacy {
            return Err(UNSUPPORTED.into());
        }
        if self.streams[stream].capture.is_some() {
            let code = CUresult::CUDA_ERROR_ILLEGAL_STATE;
            return Err(illegal(code, "is given a stream that is already being captured"));
        }
        let id = self.next_serial();
        let capture = Capture {
            origin: stream,
            thread: self.thread().number,
            mode,
            context: self.streams[stream].context,
            graph: graph.unwrap_or_else(|| self.add_graph(None)),
            added_nodes: Vec::new(),
            is_invalidated: false,
        };
        self.captures.insert(id, capture);
        self.streams[stream].capture = Some(CapturePoint::new(id, Vec::new()));
        Ok(())
    }

    /// Ends the capture that began on `stream`, and returns its graph.
    pub(crate) fn end_capture(&mut self, stream: Handle) -> Status<Handle> {
        let Some(point) = self.streams[stream].capture.clone() else {
            return Err(CUresult::CUDA_ERROR_ILLEGAL_STATE.into());
        };
        if self.captures[&point.capture].origin != stream {
            let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
            let message = "is given a stream on which the capture did not begin";
            return Err(self.fail_capture(point.capture, code, message));
        }
        let capture = self.remove_capture(point.capture);
        if let Err(failure) = self.check_end(&capture, point.dependencies) {
            // The graph is destroyed even if it is the body of a conditional, whose node is then
            // left with a dead handle.
            self.remove_graph(capture.graph)?;
            return Err(failure);
        }
        Ok(capture.graph)
    }

    /// Fails unless this thread may end `capture`, the capture is still valid, and all of its nodes
    /// lead to the origin stream's `last_nodes`.
    fn check_end(&mut self, capture: &Capture, last_nodes: Vec<Handle>) -> Status {
        if capture.mode != Mode::CU_STREAM_CAPTURE_MODE_RELAXED
            && capture.thread != self.thread().number
        {
            let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
            return Err(illegal(code, "is called by a thread that did not begin the capture"));
        }
        if capture.is_invalidated {
            return Err(INVALIDATED.into());
        }

        let mut joined = HashSet::new();
        let mut to_visit = last_nodes;
        while let Some(node) = to_visit.pop() {
            if joined.insert(node) {
                to_visit.extend(self.nodes.get(node)?.dependencies.iter().map(|edge| edge.from));
            }
        }
        let Some(&unjoined) = capture.added_nodes.iter().find(|node| !joined.contains(node)) else {
            return Ok(());
        };
        let description = match &self.nodes.get(unjoined)?.job {
            Job::Work { description, .. } => description,
            _ => "an event",
        };
        let message = format!("finds {description} on a stream that has not been joined");
        Err(illegal(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED, message))
    }

    /// Takes all streams out of an open capture, and removes the capture.
    pub(super) fn remove_capture(&mut self, id: u64) -> Capture {
        let is_in_capture = |point: &CapturePoint| point.capture == id;
        for stream in
            self.streams.handles(|stream| stream.capture.as_ref().is_some_and(is_in_capture))
        {
            self.streams[stream].capture = None;
        }
        self.captures.remove(&id).expect("the capture is open")
    }

    /// Returns where `stream` is in its capture, or `None` if it is not being captured. Fails if
    /// the capture has been invalidated.
    pub(crate) fn capture_point(&self, stream: Handle) -> Status<Option<CapturePoint>> {
        match &self.streams[stream].capture {
            Some(point) if self.captures[&point.capture].is_invalidated => Err(INVALIDATED.into()),
            point => Ok(point.clone()),
        }
    }

    /// Adds a node for `job` to the capture that `stream` is in. If the job is a programmatic
    /// launch, its edges from kernels are programmatic.
    pub(crate) fn capture(
        &mut self,
        stream: Handle,
        job: Job<Handle>,
        is_programmatic: bool,
    ) -> Status {
        let point = self.capture_point(stream)?.expect("the stream is being captured");
        let mut edges = Vec::new();
        for from in point.dependencies {
            let is_kernel =
                self.nodes.get(from)?.job.type_() == CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL;
            // The programmatic port and the programmatic type both have the number 1.
            let type_ = u8::from(is_programmatic && is_kernel);
            let data = CUgraphEdgeData { from_port: type_, type_, ..Default::default() };
            edges.push(Edge { from, data });
        }
        let id = point.capture;
        let node = self.add_node(self.captures[&id].graph, job, edges);
        self.captures.get_mut(&id).expect("the capture is open").added_nodes.push(node);
        self.streams[stream].capture = Some(CapturePoint::new(id, vec![node]));
        Ok(())
    }

    /// Makes `stream` wait for an `event` that was recorded in a capture. The stream becomes part
    /// of that capture.
    pub(crate) fn join_capture(&mut self, stream: Handle, mut event: CapturePoint) -> Status {
        if !self.captures.contains_key(&event.capture) {
            return Err(illegal(INVALID_VALUE, "is given an event of a capture that has ended"));
        }
        match self.capture_point(stream)? {
            Some(own) if own.capture != event.capture => {
                let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_MERGE;
                self.invalidate_capture(own.capture);
                return Err(self.fail_capture(event.capture, code, "would merge two captures"));
            }
            Some(own) => event.dependencies.extend(own.dependencies),
            None if self.streams[stream].kind == StreamKind::Legacy => {
                let message = "would capture the legacy stream";
                return Err(self.fail_capture(event.capture, IMPLICIT, message));
            }
            None => {}
        }
        event.dependencies.sort_unstable();
        event.dependencies.dedup();
        self.streams[stream].capture = Some(event);
        Ok(())
    }

    /// Invalidates a capture, unless it has ended.
    pub(crate) fn invalidate_capture(&mut self, id: u64) {
        if let Some(capture) = self.captures.get_mut(&id) {
            capture.is_invalidated = true;
        }
    }

    /// Invalidates a capture, and returns the failure for the call that broke its rules.
    pub(crate) fn fail_capture(&mut self, id: u64, code: CUresult, message: &str) -> Failure {
        self.invalidate_capture(id);
        illegal(code, message)
    }

    /// Checks a call that cannot be captured. If `stream` is being captured, this invalidates the
    /// capture and fails.
    pub(crate) fn check_not_captured(&mut self, stream: Handle) -> Status {
        let Some(point) = self.capture_point(stream)? else { return Ok(()) };
        let name = &self.queue(self.streams[stream].queue).sequence.name;
        let message = format!("is given {name}, which is being captured");
        Err(self.fail_capture(point.capture, UNSUPPORTED, &message))
    }

    /// Checks work on the legacy stream, which would implicitly wait for the stream `other`. If
    /// that stream is being captured, this invalidates the capture and fails.
    pub(super) fn check_implicit_wait(&mut self, other: Handle) -> Status {
        let Some(CapturePoint { capture, .. }) = self.streams[other].capture else { return Ok(()) };
        let message = "uses the legacy stream while a blocking stream is being captured";
        Err(self.fail_capture(capture, IMPLICIT, message))
    }

    /// Checks a call that waits for all streams of `context`, which no capture in that context
    /// allows.
    pub(crate) fn check_context_not_captured(&mut self, context: Handle) -> Status {
        let message = "waits for a stream that is being captured";
        self.fail_captures_that(|capture| capture.context == context, message)
    }

    /// Checks a call that `cuda.h` calls "potentially unsafe" during a capture. The capture's mode
    /// and the calling thread's mode decide whether the call is allowed.
    pub(crate) fn check_unsafe_call(&mut self) -> Status {
        const GLOBAL: Mode = Mode::CU_STREAM_CAPTURE_MODE_GLOBAL;
        const RELAXED: Mode = Mode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let thread = self.thread().number;
        let thread_mode = self.thread().capture_mode;
        let forbids = |capture: &Capture| {
            if capture.thread == thread {
                thread_mode != RELAXED && capture.mode != RELAXED
            } else {
                thread_mode == GLOBAL && capture.mode == GLOBAL
            }
        };
        self.fail_captures_that(forbids, "is called during a capture that is not relaxed")
    }

    /// Invalidates every capture that `forbids` the current call, and fails if there is one.
    fn fail_captures_that(&mut self, forbids: impl Fn(&Capture) -> bool, message: &str) -> Status {
        let mut is_forbidden = false;
        for capture in self.captures.values_mut().filter(|capture| forbids(capture)) {
            capture.is_invalidated = true;
            is_forbidden = true;
        }
        if is_forbidden { Err(illegal(UNSUPPORTED, message)) } else { Ok(()) }
    }
}
