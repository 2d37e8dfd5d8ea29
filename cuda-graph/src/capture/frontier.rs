//! The end of a stream's captured work, as the driver reports it.

use std::{ptr, slice};

use cuda_driver::ext::base::{Handle, capture_error, lacks_context};
use cuda_driver::ext::stream::raw_stream;
use cuda_driver::{Stream, ext};
use cuda_sys::Result;
use cuda_sys::driver as sys;

use crate::raw;

/// The nodes that the next work on a captured stream will follow. The driver owns the two arrays,
/// which are valid only until the next driver call with the stream.
pub(super) struct Frontier {
    /// The graph that the stream is captured into.
    pub(super) graph: sys::CUgraph,
    nodes: *const sys::CUgraphNode,
    edges: *const sys::CUgraphEdgeData,
    count: usize,
}

impl Frontier {
    /// Asks the driver for the frontier of `stream`. Fails if its capture has been invalidated.
    #[inline(always)]
    pub(super) fn of(stream: &Stream) -> Result<Self> {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut frontier =
            Self { graph: ptr::null_mut(), nodes: ptr::null(), edges: ptr::null(), count: 0 };
        // SAFETY: the stream is live, and the pointers are null or valid for writes.
        let mut query = || unsafe {
            sys::cuStreamGetCaptureInfo_v3(
                stream.as_raw(),
                &mut status,
                ptr::null_mut(),
                &mut frontier.graph,
                &mut frontier.nodes,
                &mut frontier.edges,
                &mut frontier.count,
            )
        };
        // The meaning of a default stream depends on the current context. For any other stream, the
        // context is made current only if the driver asks for that.
        if raw_stream(stream).is_default() {
            ext::device::enter(stream.device(), query)?;
        } else {
            match query() {
                Err(error) if lacks_context(&error) => ext::device::enter(stream.device(), query)?,
                result => result?,
            }
        }
        if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
            return Err(capture_error("a driver call has failed, and has invalidated the capture"));
        }
        Ok(frontier)
    }

    /// Adds a node after the frontier, and makes that node the stream's new frontier.
    ///
    /// # Safety
    ///
    /// This must be the frontier of `stream`, with no driver call on the stream since it was read.
    /// `params` must be as `cuGraphAddNode` requires.
    pub(super) unsafe fn add(
        self,
        stream: &Stream,
        params: &mut sys::CUgraphNodeParams,
    ) -> Result<Handle<sys::CUgraphNode>> {
        let mut node = ptr::null_mut();
        let set =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
        // SAFETY: the caller promises that the frontier's arrays and the parameters are valid.
        ext::device::enter(stream.device(), || unsafe {
            sys::cuGraphAddNode_v2(
                &mut node, self.graph, self.nodes, self.edges, self.count, params,
            )?;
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

    /// Like [`add`](Self::add), for an empty node.
    ///
    /// # Safety
    ///
    /// This must be the frontier of `stream`, with no driver call on the stream since it was read.
    pub(super) unsafe fn add_empty(self, stream: &Stream) -> Result<Handle<sys::CUgraphNode>> {
        let mut params = raw::node_params(sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY, |_| {});
        // SAFETY: the caller promises that the frontier is current, and an empty node needs no
        // parameters.
        unsafe { self.add(stream, &mut params) }
    }

    #[inline]
    pub(super) fn nodes(&self) -> &[sys::CUgraphNode] {
        // SAFETY: the array has `count` nodes.
        if self.count == 0 { &[] } else { unsafe { slice::from_raw_parts(self.nodes, self.count) } }
    }

    /// The frontier's node, if it has exactly one.
    #[inline]
    pub(super) fn only_node(&self) -> Option<Handle<sys::CUgraphNode>> {
        if let [only] = *self.nodes() { Some(Handle::new(only)) } else { None }
    }
}
