//! Capturing streams.

use std::{mem, ptr};

use cuda_sys::driver::{
    CUgraph, CUgraphEdgeData, CUgraphNode, CUresult, CUstream, CUstreamCaptureMode,
    CUstreamCaptureStatus as CaptureStatus,
};

use super::{array, check_flags, offer, out};
use crate::report::{Failure, Status, ensure};
use crate::world::{Handle, World};

exports! { w;
    cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) => {
        let new = valid(array(mode, 1)?[0])?;
        out(mode)?.set(mem::replace(&mut w.thread().capture_mode, new))
    };
    cuStreamBeginCapture_v2(stream: CUstream, mode: CUstreamCaptureMode)
        => w.stream(stream.addr()).and_then(|stream| w.begin_capture(stream, valid(mode)?, None));
    cuStreamBeginCaptureToGraph(
        stream: CUstream, graph: CUgraph, after: *const CUgraphNode, data: *const CUgraphEdgeData,
        count: usize, mode: CUstreamCaptureMode,
    ) => {
        let (stream, after) = (w.stream(stream.addr())?, plain(after, data, count)?);
        w.graphs.get(graph.addr())?;
        w.begin_capture(stream, valid(mode)?, Some(graph.addr()))?;
        set_frontier(w, stream, after, false)
    };
    cuStreamIsCapturing(stream: CUstream, status: *mut CaptureStatus)
        => out(status)?.set(status_of(w, stream.addr())?);
    cuStreamGetCaptureInfo_v3(
        stream: CUstream, status: *mut CaptureStatus, id: *mut u64, graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode, data: *mut *const CUgraphEdgeData, count: *mut usize,
    ) => {
        out(status)?.set(status_of(w, stream.addr())?)?;
        let (stream, w) = (w.stream(stream.addr())?, &mut **w);
        let Some(captured) = &mut w.streams[stream].capture else { return Ok(()) };
        captured.lent_edges = vec![CUgraphEdgeData::default(); captured.after.len()];
        offer(id, captured.capture)?;
        offer(graph, ptr::without_provenance_mut(w.captures[&captured.capture].graph))?;
        offer(nodes, captured.after.as_ptr().cast())?;
        offer(data, captured.lent_edges.as_ptr()).and(offer(count, captured.after.len()))
    };
    cuStreamUpdateCaptureDependencies_v2(
        stream: CUstream, nodes: *mut CUgraphNode, data: *const CUgraphEdgeData, count: usize,
        flags: u32,
    ) => {
        let stream = check_flags(flags, 1, 1).and(w.stream(stream.addr()))?;
        set_frontier(w, stream, plain(nodes, data, count)?, flags == 0)
    };
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph) => {
        let stream = w.stream(stream.addr())?;
        out(graph)?.set_handle(0)?;
        out(graph)?.set_handle(w.end_capture(stream)?)
    };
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

/// # Safety
///
/// `nodes` must have `count` entries, and so must `data` unless it is null.
unsafe fn plain(
    nodes: *const CUgraphNode,
    data: *const CUgraphEdgeData,
    count: usize,
) -> Status<Vec<Handle>> {
    // SAFETY: the caller vouches for both.
    let edges = unsafe { super::graphs::edges(nodes, data, count) }?;
    match edges.iter().all(|(_, data)| data.type_ == 0) {
        true => Ok(edges.into_iter().map(|(node, _)| node).collect()),
        false => Err(Failure::not_modelled("is given programmatic edges, which are")),
    }
}

fn set_frontier(world: &mut World, stream: Handle, mut after: Vec<Handle>, adds: bool) -> Status {
    let mut captured = world.captured(stream)?.ok_or(CUresult::CUDA_ERROR_ILLEGAL_STATE)?;
    let graph = world.captures[&captured.capture].graph;
    after.iter().try_for_each(|&node| ensure(world.nodes.get(node)?.graph == graph))?;
    captured.after.retain(|node| adds && !after.contains(node));
    captured.after.append(&mut after);
    world.streams[stream].capture = Some(captured);
    Ok(())
}
