//! The driver's calls for graphs, and its tagged parameters, in forms that Rust can use.

use std::{mem, ptr};

use cuda_driver::ext::base::Handle;
use cuda_driver::{Device, ext};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};
use cuda_sys::{ErrorKind, Result};

/// Parameters of type `type_`, with the member of the union that `set` fills in.
pub(crate) fn params(
    type_: Type,
    set: impl FnOnce(&mut sys::CUgraphNodeParams_st__bindgen_ty_1),
) -> sys::CUgraphNodeParams {
    // SAFETY: it is plain data, and the driver wants its unused bytes to be zeros.
    let mut params = sys::CUgraphNodeParams { type_, ..unsafe { mem::zeroed() } };
    set(&mut params.__bindgen_anon_1);
    params
}

pub(crate) fn copy_params(device: &Device, copy: sys::CUDA_MEMCPY3D) -> sys::CUgraphNodeParams {
    params(Type::CU_GRAPH_NODE_TYPE_MEMCPY, |p| {
        (p.memcpy.copyCtx, p.memcpy.copyParams) = (device.as_raw(), copy)
    })
}

/// A graph of the driver's, which is destroyed when this is dropped.
pub(crate) struct RawGraph(Device, Handle<sys::CUgraph>);

impl RawGraph {
    /// # Safety
    ///
    /// `raw` must be a graph that nobody else destroys.
    pub(crate) unsafe fn new(device: &Device, raw: sys::CUgraph) -> Self {
        Self(device.clone(), Handle::new(raw))
    }

    /// The handle.
    pub(crate) fn get(&self) -> sys::CUgraph {
        self.1.get()
    }
}

impl Drop for RawGraph {
    fn drop(&mut self) {
        let (device, graph) = (self.0.clone(), self.1);
        // SAFETY: the graph is ours, and no executable one depends on it.
        ext::base::clean_up(move || {
            ext::device::free(&device, || unsafe { sys::cuGraphDestroy(graph.get()) })
        });
    }
}

pub(crate) fn new_graph(device: &Device) -> Result<RawGraph> {
    // SAFETY: the pointer is valid for a write, and the graph is ours.
    unsafe {
        answer(|graph| sys::cuGraphCreate(graph, 0)).map(|graph| RawGraph::new(device, graph))
    }
}

/// Adds a node after `after`, by edges with `data`, or plain ones if that is empty.
///
/// # Safety
///
/// As `cuGraphAddNode`. `data` must be empty, or have an entry for each of `after`.
pub(crate) unsafe fn add_node(
    graph: sys::CUgraph,
    after: &[sys::CUgraphNode],
    data: &[sys::CUgraphEdgeData],
    params: &mut sys::CUgraphNodeParams,
) -> Result<sys::CUgraphNode> {
    let data = if data.is_empty() { ptr::null() } else { data.as_ptr() };
    // SAFETY: as the caller promises.
    answer(|node| unsafe {
        sys::cuGraphAddNode_v2(node, graph, after.as_ptr(), data, after.len(), params)
    })
}

/// What `get` writes, if it succeeds.
pub(crate) fn answer<T: Default>(get: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    get(&mut value).map(|()| value)
}

/// # Safety
///
/// `graph` must be live.
pub(crate) unsafe fn duplicate(device: &Device, graph: sys::CUgraph) -> Result<RawGraph> {
    // SAFETY: the caller vouches for the graph, and the clone is ours.
    unsafe {
        let clone = ext::device::enter(device, || answer(|clone| sys::cuGraphClone(clone, graph)));
        let doing = "copying a graph, which is not possible with a conditional in it";
        Ok(RawGraph::new(
            device,
            clone.map_err(|error| match error.kind() {
                ErrorKind::Unsupported => error.context(doing),
                _ => error,
            })?,
        ))
    }
}

/// # Safety
///
/// `graph` must be live.
pub(crate) unsafe fn nodes(graph: sys::CUgraph) -> Result<Vec<sys::CUgraphNode>> {
    // SAFETY: the caller vouches for the graph, and there is room for `count` nodes.
    unsafe {
        let mut count = answer(|count| sys::cuGraphGetNodes(graph, ptr::null_mut(), count))?;
        let mut nodes = vec![ptr::null_mut(); count];
        if count > 0 {
            sys::cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count)?;
        }
        Ok(nodes)
    }
}

/// Each edge's two ends and its data.
///
/// # Safety
///
/// `graph` must be live.
pub(crate) unsafe fn edges(
    graph: sys::CUgraph,
) -> Result<Vec<(sys::CUgraphNode, sys::CUgraphNode, sys::CUgraphEdgeData)>> {
    // SAFETY: the caller vouches for the graph, and each array has room for `count` entries.
    unsafe {
        let none = ptr::null_mut();
        let mut count =
            answer(|count| sys::cuGraphGetEdges_v2(graph, none, none, ptr::null_mut(), count))?;
        let (mut from, mut to) = (vec![ptr::null_mut(); count], vec![ptr::null_mut(); count]);
        let mut data = vec![sys::CUgraphEdgeData::default(); count];
        if count > 0 {
            sys::cuGraphGetEdges_v2(
                graph,
                from.as_mut_ptr(),
                to.as_mut_ptr(),
                data.as_mut_ptr(),
                &mut count,
            )?;
        }
        Ok((0..count).map(|at| (from[at], to[at], data[at])).collect())
    }
}

/// # Safety
///
/// `node` must be live.
pub(crate) unsafe fn type_of(node: sys::CUgraphNode) -> Result<Type> {
    let mut type_ = Type::CU_GRAPH_NODE_TYPE_EMPTY;
    // SAFETY: the caller vouches for the node, and the pointer is valid for a write.
    unsafe { sys::cuGraphNodeGetType(node, &mut type_) }.map(|()| type_)
}

/// The data of a plain or a programmatic edge.
pub(crate) fn edge_data(is_programmatic: bool) -> sys::CUgraphEdgeData {
    let mut data = sys::CUgraphEdgeData::default();
    if is_programmatic {
        data.from_port = sys::CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8;
        data.type_ = sys::CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as u8;
    }
    data
}
