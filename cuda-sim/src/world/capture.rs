//! Stream capture with its rules, and launching what was captured.

use std::sync::Arc;

use cuda_sys::driver::{CUresult, CUstreamCaptureMode as Mode};

use super::{Action, Handle, Marker, Role, World};
use crate::ReportKind;
use crate::report::{Failure, INVALID_VALUE, Status};

const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

#[derive(Clone)]
pub(crate) struct Graph {
    pub(crate) context: Handle,
    /// Each comes after those that it depends on.
    nodes: Vec<Node>,
}

#[derive(Clone)]
struct Node {
    what: Arc<str>,
    action: Action,
    after: Vec<usize>,
}

pub(crate) struct Capture {
    pub(super) origin: Handle,
    thread: u64,
    mode: Mode,
    graph: Graph,
    pub(crate) is_spoiled: bool,
}

/// Where in a capture a stream is, or an event was recorded.
#[derive(Clone)]
pub(crate) struct Captured {
    pub(crate) capture: u64,
    after: Vec<usize>,
}

fn illegal(code: CUresult, message: impl Into<String>) -> Failure {
    Failure::new(code, ReportKind::IllegalInCapture, message)
}

impl World {
    pub(crate) fn begin_capture(&mut self, stream: Handle, mode: Mode) -> Status {
        if self.streams[stream].role == Role::Legacy {
            return Err(UNSUPPORTED.into());
        }
        if self.streams[stream].capture.is_some() {
            return Err(illegal(
                CUresult::CUDA_ERROR_ILLEGAL_STATE,
                "is given a stream that is being captured",
            ));
        }
        let (id, thread) = (self.next_serial(), self.thread().number);
        let graph = Graph { context: self.streams[stream].context, nodes: Vec::new() };
        self.captures
            .insert(id, Capture { origin: stream, thread, mode, graph, is_spoiled: false });
        self.streams[stream].capture = Some(Captured { capture: id, after: Vec::new() });
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, stream: Handle) -> Status<Graph> {
        let Some(Captured { capture: id, mut after }) = self.streams[stream].capture.clone() else {
            return Err(CUresult::CUDA_ERROR_ILLEGAL_STATE.into());
        };
        if self.captures[&id].origin != stream {
            let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
            return Err(self.spoil(
                id,
                code,
                "is given a stream on which the capture did not begin",
            ));
        }
        let Capture { thread, mode, graph, is_spoiled, .. } = self.close_capture(id);
        if mode != Mode::CU_STREAM_CAPTURE_MODE_RELAXED && thread != self.thread().number {
            let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
            return Err(illegal(code, "is called by another thread than began the capture"));
        }
        if is_spoiled {
            return Err(INVALIDATED.into());
        }

        let mut is_joined = vec![false; graph.nodes.len()];
        while let Some(node) = after.pop() {
            if !std::mem::replace(&mut is_joined[node], true) {
                after.extend(&graph.nodes[node].after);
            }
        }
        match is_joined.iter().position(|is_joined| !is_joined) {
            None => Ok(graph),
            Some(node) => Err(illegal(
                CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
                format!("finds {} on a stream that has not been joined", graph.nodes[node].what),
            )),
        }
    }

    pub(super) fn close_capture(&mut self, id: u64) -> Capture {
        let is_in =
            |captured: &Option<Captured>| captured.as_ref().is_some_and(|c| c.capture == id);
        for stream in self.streams.handles(|stream| is_in(&stream.capture)) {
            self.streams[stream].capture = None;
        }
        self.captures.remove(&id).expect("it is open")
    }

    /// Where a stream is in its capture, if it is in one. That must not be spoiled.
    pub(crate) fn captured(&self, stream: Handle) -> Status<Option<Captured>> {
        match &self.streams[stream].capture {
            Some(captured) if self.captures[&captured.capture].is_spoiled => {
                Err(INVALIDATED.into())
            }
            captured => Ok(captured.clone()),
        }
    }

    pub(super) fn capture(&mut self, stream: Handle, what: Arc<str>, action: Action) -> Status {
        let Captured { capture, after } = self.captured(stream)?.expect("it is being captured");
        let nodes = &mut self.captures.get_mut(&capture).expect("it is open").graph.nodes;
        nodes.push(Node { what, action, after });
        self.streams[stream].capture = Some(Captured { capture, after: vec![nodes.len() - 1] });
        Ok(())
    }

    /// Makes `stream` wait for an `event` that was recorded in a capture, which it then is part of.
    pub(crate) fn join_capture(&mut self, stream: Handle, mut event: Captured) -> Status {
        if !self.captures.contains_key(&event.capture) {
            return Err(illegal(INVALID_VALUE, "is given an event of a capture that has ended"));
        }
        match self.captured(stream)? {
            Some(own) if own.capture != event.capture => {
                let (code, message) =
                    (CUresult::CUDA_ERROR_STREAM_CAPTURE_MERGE, "would merge two captures");
                self.spoil(own.capture, code, message);
                return Err(self.spoil(event.capture, code, message));
            }
            Some(own) => event.after.extend(own.after),
            None if self.streams[stream].role == Role::Legacy => {
                let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
                return Err(self.spoil(event.capture, code, "would capture the legacy stream"));
            }
            None => {}
        }
        event.after.sort_unstable();
        event.after.dedup();
        self.streams[stream].capture = Some(event);
        Ok(())
    }

    pub(crate) fn spoil(&mut self, capture: u64, code: CUresult, message: &str) -> Failure {
        self.captures.get_mut(&capture).into_iter().for_each(|capture| capture.is_spoiled = true);
        illegal(code, message)
    }

    /// For a call that cannot be captured.
    pub(crate) fn refuse_captured(&mut self, stream: Handle) -> Status {
        let Some(Captured { capture, .. }) = self.captured(stream)? else { return Ok(()) };
        let message = format!(
            "is given {}, which is being captured",
            self.queue(self.streams[stream].queue).track.name
        );
        Err(self.spoil(capture, UNSUPPORTED, &message))
    }

    /// For work on the legacy stream, which would wait for `partner`.
    pub(super) fn refuse_implicit(&mut self, partner: Handle) -> Status {
        let Some(Captured { capture, .. }) = self.streams[partner].capture else { return Ok(()) };
        let message = "uses the legacy stream while a blocking stream is being captured";
        Err(self.spoil(capture, CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, message))
    }

    /// For a call that waits for all of a context's streams.
    pub(crate) fn refuse_any_capture(&mut self, context: Handle) -> Status {
        self.refuse_while(
            |capture| capture.graph.context == context,
            "waits for a stream that is being captured",
        )
    }

    /// For a call that `cuda.h` deems potentially unsafe during a capture.
    pub(crate) fn refuse_unsafe(&mut self) -> Status {
        let (thread, mode) = (self.thread().number, self.thread().capture_mode);
        let (global, relaxed) =
            (Mode::CU_STREAM_CAPTURE_MODE_GLOBAL, Mode::CU_STREAM_CAPTURE_MODE_RELAXED);
        let forbids = |capture: &Capture| match capture.thread == thread {
            true => mode != relaxed && capture.mode != relaxed,
            false => mode == global && capture.mode == global,
        };
        self.refuse_while(forbids, "is called during a capture that is not relaxed")
    }

    fn refuse_while(&mut self, forbids: impl Fn(&Capture) -> bool, message: &str) -> Status {
        let spoiled = self.captures.values_mut().filter(|capture| forbids(capture));
        match spoiled.map(|capture| capture.is_spoiled = true).count() {
            0 => Ok(()),
            _ => Err(illegal(UNSUPPORTED, message)),
        }
    }

    /// Queues the graph on `queue`, with a queue of its own for each further branch, so that nodes
    /// are ordered by the graph's edges alone. Returns a marker at its end.
    pub(crate) fn launch_graph(&mut self, graph: &Graph, queue: u64) -> Status<Marker> {
        let is_dead = |node: &&Node| match &node.action {
            Action::Kernel(_, life) => life.strong_count() == 0,
            _ => false,
        };
        if let Some(node) = graph.nodes.iter().find(is_dead) {
            let message = format!("is given a graph with {}, whose module was unloaded", node.what);
            return Err(Failure::new(INVALID_VALUE, ReportKind::DeadHandle, message));
        }

        let (start, name) = (self.mark(queue), self.queue(queue).track.name.clone());
        // Each branch's queue and its latest node, and a marker after each node.
        let (mut branches, mut ends) = (vec![(queue, None)], Vec::<Marker>::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            let continues =
                |latest: Option<usize>| latest.is_none_or(|latest| node.after.contains(&latest));
            let at =
                branches.iter().position(|&(_, latest)| continues(latest)).unwrap_or_else(|| {
                    let own = self.add_queue(
                        graph.context,
                        format!("branch {} of a graph on {name}", branches.len()),
                    );
                    self.await_marker(own, start.clone());
                    branches.push((own, None));
                    branches.len() - 1
                });
            let (own, latest) = branches[at];
            for &earlier in node.after.iter().filter(|&&earlier| Some(earlier) != latest) {
                self.await_marker(own, ends[earlier].clone());
            }
            self.enqueue(own, node.what.clone(), node.action.clone());
            ends.push(self.mark(own));
            branches[at].1 = Some(index);
        }
        for &(own, _) in &branches[1..] {
            let end = self.mark(own);
            self.await_marker(queue, end);
            self.close_queue(own);
        }
        Ok(self.mark(queue))
    }
}
