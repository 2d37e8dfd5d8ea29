//! What an executable keeps of each node from the graph that it was made from.
//!
//! Once an executable has been launched, the driver reports success for an update that changes a
//! kernel's cluster size, and goes on running the old size. It also gets
//! [some fills](Fill::needs_instantiation) wrong. So work whose settings differ in any way gets a
//! new executable. They are read from the driver, since other libraries' nodes have them too.

use std::mem;

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type, CUlaunchAttributeID as Id};

use super::calls::edges;
use super::calls::{answer, nodes, type_of};
use super::fill::Fill;

/// The settings of one node.
#[derive(Clone, PartialEq)]
pub(crate) struct Settings {
    pub(crate) type_: Type,
    pub(crate) cluster: Option<[u32; 3]>,
    is_cooperative: bool,
    priority: i32,
    /// The address, the size and the share of its L2 window.
    window: (usize, usize, f32),
    /// Its fill, if that needs an instantiation.
    pub(crate) fill: Option<Fill>,
    /// Those of a child graph's nodes.
    pub(crate) children: Vec<Self>,
    /// Whether a child graph's edge is programmatic, for each of them.
    child_edges: Vec<bool>,
}

/// Which settings of kernels to read. Each takes a driver call for every kernel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// For a graph in which none of our launches has options.
    ClustersOnly,
    All,
}

impl Settings {
    /// # Safety
    ///
    /// As the functions of [`raw`]. `graph` must be live.
    pub(crate) unsafe fn of_graph(graph: sys::CUgraph, detail: Detail) -> Result<Vec<Self>> {
        // SAFETY: the caller vouches for the graph, and so for its nodes.
        unsafe { nodes(graph)?.into_iter().map(|node| Self::of_node(node, detail)).collect() }
    }

    /// # Safety
    ///
    /// As the functions of [`raw`]. `node` must be live.
    pub(crate) unsafe fn of_node(node: sys::CUgraphNode, detail: Detail) -> Result<Self> {
        // SAFETY: each call is given a node of its type, and each value is read as what was asked.
        unsafe {
            let mut settings = Self::plain(type_of(node)?);
            if settings.type_ == Type::CU_GRAPH_NODE_TYPE_GRAPH {
                let child = answer(|child| sys::cuGraphChildGraphNodeGetGraph(node, child))?;
                settings.children = Self::of_graph(child, Detail::All)?;
                let edges = edges(child)?.into_iter();
                settings.child_edges = edges.map(|(.., data)| data.type_ != 0).collect();
            }
            if settings.type_ == Type::CU_GRAPH_NODE_TYPE_MEMSET {
                settings.fill = Some(Fill::of_node(node)?).filter(Fill::needs_instantiation);
            }
            if settings.type_ != Type::CU_GRAPH_NODE_TYPE_KERNEL {
                return Ok(settings);
            }
            settings.cluster = cluster_of(node)?;
            if detail == Detail::All {
                let window = attribute(node, Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW)?;
                let window = window.accessPolicyWindow;
                settings.window = (window.base_ptr.addr(), window.num_bytes, window.hitRatio);
                settings.priority = attribute(node, Id::CU_LAUNCH_ATTRIBUTE_PRIORITY)?.priority;
                settings.is_cooperative = is_cooperative(node)?;
            }
            Ok(settings)
        }
    }

    fn plain(type_: Type) -> Self {
        let (cluster, is_cooperative, priority, window, fill, children, child_edges) =
            Default::default();
        Self { type_, cluster, is_cooperative, priority, window, fill, children, child_edges }
    }

    /// Whether it has anything that the driver would accept a change to and then get wrong, or a
    /// node inside it has.
    pub(crate) fn is_unsafe_to_change(&self) -> bool {
        self.cluster.is_some()
            || self.fill.is_some()
            || self.children.iter().any(Self::is_unsafe_to_change)
    }
}

/// # Safety
///
/// As [`set_cluster`].
pub(crate) unsafe fn is_cooperative(node: sys::CUgraphNode) -> Result<bool> {
    // SAFETY: the caller vouches for the node, and this is the value that was asked for.
    Ok(unsafe { attribute(node, Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?.cooperative } != 0)
}

/// Gives a kernel node this cluster size, or none. The driver works without it for a kernel that was
/// compiled with one, but then does not tell the size.
///
/// # Safety
///
/// As the functions of [`raw`]. `node` must be a live kernel node.
pub(crate) unsafe fn set_cluster(node: sys::CUgraphNode, cluster: Option<[u32; 3]>) -> Result<()> {
    // SAFETY: the caller vouches for the node, and the driver wants a value's other bytes to be zeros.
    unsafe {
        if cluster_of(node)? == cluster {
            return Ok(());
        }
        let mut value: sys::CUlaunchAttributeValue = mem::zeroed();
        [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z] = cluster.unwrap_or_default();
        sys::cuGraphKernelNodeSetAttribute(node, Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value)
    }
}

/// # Safety
///
/// As [`set_cluster`].
unsafe fn cluster_of(node: sys::CUgraphNode) -> Result<Option<[u32; 3]>> {
    // SAFETY: the caller vouches for the node, and this is the value that was asked for.
    let size = unsafe { attribute(node, Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)?.clusterDim };
    Ok((size.x > 0).then_some([size.x, size.y, size.z]))
}

/// # Safety
///
/// As [`set_cluster`].
unsafe fn attribute(node: sys::CUgraphNode, id: Id) -> Result<sys::CUlaunchAttributeValue> {
    // SAFETY: the value is plain data, and the caller vouches for the node.
    unsafe {
        let mut value = mem::zeroed();
        sys::cuGraphKernelNodeGetAttribute(node, id, &mut value).map(|()| value)
    }
}
