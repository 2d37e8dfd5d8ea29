//! Stream capture with its rules.

use std::collections::HashSet;

use cuda_sys::driver::{CUgraphEdgeData, CUgraphNodeType, CUresult, CUstreamCaptureMode as Mode};

use super::{Handle, Job, Role, World};
use crate::ReportKind;
use crate::report::{Failure, INVALID_VALUE, Status};

const UNSUPPORTED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

pub(crate) struct Capture {
    pub(super) origin: Handle,
    thread: u64,
    mode: Mode,
    context: Handle,
    pub(crate) graph: Handle,
    /// The nodes that its streams have added.
    added: Vec<Handle>,
    pub(crate) is_spoiled: bool,
}

/// Where in a capture a stream is, or an event was recorded.
#[derive(Clone)]
pub(crate) struct Captured {
    pub(crate) capture: u64,
    pub(crate) after: Vec<Handle>,
    /// An array that the program has been given.
    pub(crate) lent_edges: Vec<CUgraphEdgeData>,
}

impl Captured {
    fn new(capture: u64, after: Vec<Handle>) -> Self {
        Self { capture, after, lent_edges: Vec::new() }
    }
}

fn illegal(code: CUresult, message: impl Into<String>) -> Failure {
    Failure::new(code, ReportKind::IllegalInCapture, message)
}

impl World {
    /// Into `graph`, or else into a new one.
    pub(crate) fn begin_capture(
        &mut self,
        stream: Handle,
        mode: Mode,
        graph: Option<Handle>,
    ) -> Status {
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
        let (context, graph) =
            (self.streams[stream].context, graph.unwrap_or_else(|| self.add_graph(None)));
        let capture = Capture {
            origin: stream,
            thread,
            mode,
            context,
            graph,
            added: Vec::new(),
            is_spoiled: false,
        };
        self.captures.insert(id, capture);
        self.streams[stream].capture = Some(Captured::new(id, Vec::new()));
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, stream: Handle) -> Status<Handle> {
        let Some(Captured { capture: id, after, .. }) = self.streams[stream].capture.clone() else {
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
        let capture = self.close_capture(id);
        let ended = self.check_ended(&capture, after);
        // Even a conditional's body goes, and leaves its node with a dead handle.
        if ended.is_err() {
            self.remove_graph(capture.graph)?;
        }
        ended.map(|()| capture.graph)
    }

    fn check_ended(&mut self, capture: &Capture, mut after: Vec<Handle>) -> Status {
        let &Capture { thread, mode, is_spoiled, .. } = capture;
        if mode != Mode::CU_STREAM_CAPTURE_MODE_RELAXED && thread != self.thread().number {
            let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
            return Err(illegal(code, "is called by another thread than began the capture"));
        }
        if is_spoiled {
            return Err(INVALIDATED.into());
        }

        let mut joined = HashSet::new();
        while let Some(node) = after.pop() {
            if joined.insert(node) {
                after.extend(self.nodes.get(node)?.after.iter().map(|&(before, _)| before));
            }
        }
        let Some(&node) = capture.added.iter().find(|node| !joined.contains(node)) else {
            return Ok(());
        };
        let what = match &self.nodes.get(node)?.job {
            Job::Work { what, .. } => what,
            _ => "an event",
        };
        let message = format!("finds {what} on a stream that has not been joined");
        Err(illegal(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNJOINED, message))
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

    /// Adds a node. If it `is_programmatic`, so are its edges from kernels.
    pub(crate) fn capture(
        &mut self,
        stream: Handle,
        job: Job<Handle>,
        is_programmatic: bool,
    ) -> Status {
        let Captured { capture, after, .. } = self.captured(stream)?.expect("it is being captured");
        let edge = |before| {
            let is_kernel =
                self.nodes.get(before)?.job.type_() == CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL;
            let type_ = u8::from(is_programmatic && is_kernel);
            Ok((before, CUgraphEdgeData { from_port: type_, type_, ..Default::default() }))
        };
        let after = after.into_iter().map(edge).collect::<Status<_>>()?;
        let node = self.add_node(self.captures[&capture].graph, job, after);
        self.captures.get_mut(&capture).expect("it is open").added.push(node);
        self.streams[stream].capture = Some(Captured::new(capture, vec![node]));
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
            |capture| capture.context == context,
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
}
