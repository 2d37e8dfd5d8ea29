//! Capturing graphs and launching them.

use std::mem;

use cuda_sys::driver::{
    CUgraph, CUgraphExec, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus as CaptureStatus,
};

use super::{array, check_flags, out};
use crate::ReportKind;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Executable, Handle, World};

exports! { w;
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) => {
        let new = valid(array(mode, 1)?[0])?;
        out(mode)?.set(mem::replace(&mut w.thread().capture_mode, new))
    };
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode)
        => w.stream(stream.addr()).and_then(|stream| w.begin_capture(stream, valid(mode)?));
    cuStreamIsCapturing(stream: CUstream, status: *mut CaptureStatus)
        => out(status)?.set(status_of(w, stream.addr())?);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) => {
        let stream = w.stream(stream.addr())?;
        out(graph)?.set_handle(0)?;
        let captured = w.end_capture(stream)?;
        out(graph)?.set_handle(w.graphs.add(captured))
    };
    cuGraphDestroy(graph: CUgraph) => w.graphs.remove(graph.addr()).map(drop);
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64) => {
        w.current()?;
        check_flags(flags, 0b1111, 0)?;
        let graph = w.graphs.get(graph.addr())?.clone().into();
        out(executable)?.set_handle(w.executables.add(Executable { graph, latest: None }))
    };
    cuGraphExecDestroy(executable: CUgraphExec)
        => w.executables.remove(executable.addr()).map(drop);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream)
        => launch(w, executable.addr(), stream.addr());
}

fn valid(mode: CUstreamCaptureMode) -> Status<CUstreamCaptureMode> {
    ensure(mode.0 <= CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED.0).map(|()| mode)
}

fn status_of(world: &mut World, stream: Handle) -> Status<CaptureStatus> {
    let stream = world.stream(stream)?;
    Ok(match world.captured(stream) {
        Ok(None) => CaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
        Ok(Some(_)) => CaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE,
        Err(_) => CaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
    })
}

fn launch(world: &mut World, executable: Handle, stream: Handle) -> Status {
    let stream = world.stream(stream)?;
    let found = world.executables.get(executable)?;
    let (graph, latest) = (found.graph.clone(), found.latest.clone());
    world.refuse_captured(stream)?;
    if graph.context != world.streams[stream].context {
        let message = "is given a graph and a stream of different contexts";
        return Err(Failure::new(INVALID_VALUE, ReportKind::WrongContext, message));
    }
    let queue = world.ordered_queue(stream)?;
    latest.into_iter().for_each(|latest| world.await_marker(queue, latest));
    world.executables[executable].latest = Some(world.launch_graph(&graph, queue)?);
    Ok(())
}
