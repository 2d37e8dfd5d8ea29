//! The calls that begin, inspect and end stream captures.

use std::{mem, ptr};

use cuda_sys::driver::{
    CUgraph, CUgraphEdgeData, CUgraphNode, CUresult, CUstream, CUstreamCaptureMode,
    CUstreamCaptureStatus as CaptureStatus,
};

use super::arguments::{check_flags, input, output, write_optional};
use super::entry::exports;
use super::graphs::read_edges;
use crate::report::{Failure, Status, ensure};
use crate::table::Handle;
use crate::world::{Edge, World};

exports!(
    fn cuThreadExchangeStreamCaptureMode(world: _, mode: *mut CUstreamCaptureMode) {
        let new = valid_mode(*input(mode)?)?;
        output(mode)?.set(mem::replace(&mut world.thread().capture_mode, new))
    }

    fn cuStreamBeginCapture_v2(world: _, stream: CUstream, mode: CUstreamCaptureMode) {
        let stream = world.resolve_stream(stream.addr())?;
        world.begin_capture(stream, valid_mode(mode)?, None)
    }

    fn cuStreamBeginCaptureToGraph(
        world: _,
        stream: CUstream,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
        mode: CUstreamCaptureMode,
    ) {
        let stream = world.resolve_stream(stream.addr())?;
        let dependencies = plain_dependencies(&read_edges(dependencies, data, count)?)?;
        world.graphs.get(graph.addr())?;
        world.begin_capture(stream, valid_mode(mode)?, Some(graph.addr()))?;
        set_dependencies(world, stream, dependencies, false)
    }

    fn cuStreamIsCapturing(world: _, stream: CUstream, status: *mut CaptureStatus) {
        output(status)?.set(capture_status(world, stream.addr())?)
    }

    fn cuStreamGetCaptureInfo_v3(
        world: _,
        stream: CUstream,
        status: *mut CaptureStatus,
        id: *mut u64,
        graph: *mut CUgraph,
        nodes: *mut *const CUgraphNode,
        data: *mut *const CUgraphEdgeData,
        count: *mut usize,
    ) {
        output(status)?.set(capture_status(world, stream.addr())?)?;
        let stream = world.resolve_stream(stream.addr())?;
        let world: &mut World = world;
        let Some(point) = &mut world.streams[stream].capture else { return Ok(()) };
        point.lent_edges = vec![CUgraphEdgeData::default(); point.dependencies.len()];
        write_optional(id, point.capture);
        write_optional(graph, ptr::without_provenance_mut(world.captures[&point.capture].graph));
        write_optional(nodes, point.dependencies.as_ptr().cast());
        write_optional(data, point.lent_edges.as_ptr());
        write_optional(count, point.dependencies.len());
        Ok(())
    }

    /// A flag of 0 adds to the stream's dependencies, and 1 replaces them.
    fn cuStreamUpdateCaptureDependencies_v2(
        world: _,
        stream: CUstream,
        nodes: *mut CUgraphNode,
        data: *const CUgraphEdgeData,
        count: usize,
        flags: u32,
    ) {
        check_flags(flags, 1, 1)?;
        let stream = world.resolve_stream(stream.addr())?;
        let dependencies = plain_dependencies(&read_edges(nodes, data, count)?)?;
        set_dependencies(world, stream, dependencies, flags == 0)
    }

    fn cuStreamEndCapture(world: _, stream: CUstream, graph: *mut CUgraph) {
        let stream = world.resolve_stream(stream.addr())?;
        // A capture that fails gives a null graph.
        output(graph)?.set_handle(0)?;
        output(graph)?.set_handle(world.end_capture(stream)?)
    }
);

fn valid_mode(mode: CUstreamCaptureMode) -> Status<CUstreamCaptureMode> {
    ensure(mode.0 <= CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED.0)?;
    Ok(mode)
}

fn capture_status(world: &mut World, stream: Handle) -> Status<CaptureStatus> {
    let stream = world.resolve_stream(stream)?;
    // This is how a program asks whether it may use the legacy stream, so it is not reported.
    if world.would_wait_for_a_capture(stream) {
        return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT.into());
    }
    Ok(match world.capture_point(stream) {
        Ok(None) => CaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE,
        Ok(Some(_)) => CaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE,
        Err(_) => CaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
    })
}

/// Returns the nodes that `edges` come from. A capture's dependencies are modelled only with edges
/// of the default type.
fn plain_dependencies(edges: &[Edge]) -> Status<Vec<Handle>> {
    if edges.iter().any(Edge::is_programmatic) {
        return Err(Failure::not_modelled("programmatic edges among a capture's dependencies"));
    }
    Ok(edges.iter().map(|edge| edge.from).collect())
}

/// Makes the next captured work on `stream` depend on `nodes`, and also on its old dependencies if
/// `keep_old` is true.
fn set_dependencies(
    world: &mut World,
    stream: Handle,
    nodes: Vec<Handle>,
    keep_old: bool,
) -> Status {
    let mut point = world.capture_point(stream)?.ok_or(CUresult::CUDA_ERROR_ILLEGAL_STATE)?;
    let graph = world.captures[&point.capture].graph;
    for &node in &nodes {
        ensure(world.nodes.get(node)?.graph == graph)?;
    }
    point.dependencies.retain(|old| keep_old && !nodes.contains(old));
    point.dependencies.extend(nodes);
    world.streams[stream].capture = Some(point);
    Ok(())
}
