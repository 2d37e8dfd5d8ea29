//! The end of a stream's captured work, as the driver reports it.

use std::{mem, ptr};

use cuda_driver::ext::base::lacks_context;
use cuda_driver::ext::base::{Handle, capture_error};
use cuda_driver::ext::stream::raw_stream;
use cuda_driver::{Stream, ext};
use cuda_sys::Result;
use cuda_sys::driver as sys;

/// The nodes that a captured stream's next work comes after. They are the driver's, until the next
/// call with the stream.
pub(super) struct Frontier {
    pub(super) graph: sys::CUgraph,
    nodes: *const sys::CUgraphNode,
    edges: *const sys::CUgraphEdgeData,
    count: usize,
}

impl Frontier {
    #[inline]
    pub(super) fn of(stream: &Stream) -> Result<Self> {
        let (mut status, mut graph) = (sys::CUstreamCaptureStatus(0), ptr::null_mut());
        let (mut nodes, mut edges, mut count, id) = (ptr::null(), ptr::null(), 0, ptr::null_mut());
        // SAFETY: the stream is live, and the pointers are null or valid for writes.
        let mut ask = || unsafe {
            sys::cuStreamGetCaptureInfo_v3(
                stream.as_raw(),
                &mut status,
                id,
                &mut graph,
                &mut nodes,
                &mut edges,
                &mut count,
            )
        };
        // Only a default stream's meaning depends on the context.
        let answer = (!raw_stream(stream).is_foreign).then(&mut ask);
        match answer {
            Some(answer) if !answer.as_ref().is_err_and(lacks_context) => answer?,
            _ => ext::device::enter(stream.device(), ask)?,
        }
        if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
            return Err(capture_error("a call that the driver refused has spoiled the capture"));
        }
        Ok(Self { graph, nodes, edges, count })
    }

    /// Adds a node after it, which the stream's next work follows.
    ///
    /// # Safety
    ///
    /// It must be the latest of `stream`, and `params` be as `cuGraphAddNode` requires.
    pub(super) unsafe fn add(
        self,
        stream: &Stream,
        params: &mut sys::CUgraphNodeParams,
    ) -> Result<Handle<sys::CUgraphNode>> {
        let (Self { graph, nodes, edges, count }, mut node) = (self, ptr::null_mut());
        let set =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
        // SAFETY: as the caller promises.
        ext::device::enter(stream.device(), || unsafe {
            sys::cuGraphAddNode_v2(&mut node, graph, nodes, edges, count, params)?;
            sys::cuStreamUpdateCaptureDependencies_v2(
                stream.as_raw(),
                &mut node,
                ptr::null(),
                1,
                set,
            )
        })?;
        Ok(Handle::new(node))
    }

    /// # Safety
    ///
    /// It must be the latest of `stream`.
    pub(super) unsafe fn add_empty(self, stream: &Stream) -> Result<Handle<sys::CUgraphNode>> {
        let type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: as the caller promises, and an empty node's parameters are all zeros.
        unsafe { self.add(stream, &mut sys::CUgraphNodeParams { type_, ..mem::zeroed() }) }
    }

    pub(super) fn only_node(&self) -> Option<Handle<sys::CUgraphNode>> {
        // SAFETY: the array has `count` nodes.
        (self.count == 1).then(|| Handle::new(unsafe { *self.nodes }))
    }
}
