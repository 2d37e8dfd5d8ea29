//! The settings of a node that must stay as they were when its executable was instantiated.
//!
//! Once an executable has been launched, the driver reports success for an update that changes a
//! kernel's cluster size, but goes on running the old size. It also gets
//! [some fills](Fill::needs_instantiation) wrong. So work whose settings differ in any way gets a
//! new executable. The settings are read from the driver, because other libraries' nodes have them
//! too.

use std::mem;

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type, CUlaunchAttributeID as Id};

use super::calls::{child_graph, edges, nodes, type_of};
use super::fill::Fill;
use super::kernel_calls::Attributes;

/// The settings of one node. Those that do not apply to its type, or were not read, are zero.
#[derive(Clone, PartialEq)]
pub(crate) struct Settings {
    pub(crate) type_: Type,
    /// A kernel's blocks per cluster.
    pub(crate) cluster: Option<[u32; 3]>,
    is_cooperative: bool,
    priority: i32,
    window: AccessWindow,
    /// The node's fill, if that [needs an instantiation](Fill::needs_instantiation).
    pub(crate) fixed_fill: Option<Fill>,
    /// For a child graph, the settings of its nodes.
    pub(crate) children: Vec<Self>,
    /// For a child graph, whether each of its edges is programmatic.
    child_edges: Vec<bool>,
}

/// A kernel's access policy window for the L2 cache.
#[derive(Clone, Default, PartialEq)]
struct AccessWindow {
    address: usize,
    bytes: usize,
    hit_ratio: f32,
}

/// Which settings of kernels to read. Each setting costs one driver call for every kernel.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// Only the cluster size. This is enough where none of our launches has options.
    ClustersOnly,
    All,
}

impl Settings {
    /// Reads the settings of each node of `graph`, in order.
    ///
    /// # Safety
    ///
    /// The [rules for raw graphs](crate::raw) apply. `graph` must be live.
    pub(crate) unsafe fn of_graph(graph: sys::CUgraph, detail: Detail) -> Result<Vec<Self>> {
        // SAFETY: the caller promises that the graph is live, and then so are its nodes.
        unsafe {
            nodes(graph)?.into_iter().map(|node| Ok(Self::of_node(node, detail)?.0)).collect()
        }
    }

    /// Reads the settings of `node`. Also returns its fill if it is a fill node, whether or not
    /// that fill is part of the settings.
    ///
    /// # Safety
    ///
    /// The [rules for raw graphs](crate::raw) apply. `node` must be live.
    pub(crate) unsafe fn of_node(
        node: sys::CUgraphNode,
        detail: Detail,
    ) -> Result<(Self, Option<Fill>)> {
        // SAFETY: the caller promises that the node is live. Each call is made only for a node of
        // the type that it needs, and each attribute is read as the member that was asked for.
        unsafe {
            let mut settings = Self::new(type_of(node)?);
            let mut fill = None;
            match settings.type_ {
                Type::CU_GRAPH_NODE_TYPE_GRAPH => {
                    let child = child_graph(node)?;
                    settings.children = Self::of_graph(child, Detail::All)?;
                    settings.child_edges =
                        edges(child)?.iter().map(|edge| edge.data.type_ != 0).collect();
                }
                Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                    fill = Some(Fill::of_node(node)?);
                    settings.fixed_fill = fill.filter(Fill::needs_instantiation);
                }
                Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                    settings.cluster = cluster_of(node)?;
                    if detail == Detail::All {
                        settings.window = window_of(node)?;
                        settings.priority =
                            attribute(node, Id::CU_LAUNCH_ATTRIBUTE_PRIORITY)?.priority;
                        settings.is_cooperative = is_cooperative(node)?;
                    }
                }
                _ => {}
            }
            Ok((settings, fill))
        }
    }

    fn new(type_: Type) -> Self {
        Self {
            type_,
            cluster: None,
            is_cooperative: false,
            priority: 0,
            window: AccessWindow::default(),
            fixed_fill: None,
            children: Vec::new(),
            child_edges: Vec::new(),
        }
    }

    /// Whether the node, or a node inside it, has a setting for which the driver would accept a
    /// change and then carry it out wrongly.
    pub(crate) fn is_unsafe_to_change(&self) -> bool {
        self.cluster.is_some()
            || self.fixed_fill.is_some()
            || self.children.iter().any(Self::is_unsafe_to_change)
    }
}

/// Gives a new kernel node its launch options and its cluster size.
///
/// # Safety
///
/// The [rules for raw graphs](crate::raw) apply. `node` must be a live kernel node.
pub(crate) unsafe fn configure_kernel(
    node: sys::CUgraphNode,
    attributes: Attributes,
) -> Result<()> {
    let Attributes { options, cluster } = attributes;
    for attribute in options.attributes() {
        // In a graph, a programmatic launch is a property of the edges, and not of the node.
        if attribute.id != Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION {
            // SAFETY: the caller promises a live kernel node, and the value matches its id.
            unsafe { sys::cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value) }?;
        }
    }
    if cluster.is_some() {
        // SAFETY: the caller promises a live kernel node.
        unsafe { set_cluster(node, cluster) }?;
    }
    Ok(())
}

/// Sets or clears the cluster size of a kernel node. A kernel that was compiled with a cluster size
/// would run without this call, but the driver would then not report the size.
///
/// # Safety
///
/// The [rules for raw graphs](crate::raw) apply. `node` must be a live kernel node.
pub(crate) unsafe fn set_cluster(node: sys::CUgraphNode, cluster: Option<[u32; 3]>) -> Result<()> {
    // SAFETY: the caller promises a live kernel node. The value is plain data, and the driver
    // requires its unused bytes to be zeros.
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
/// As for [`set_cluster`].
pub(crate) unsafe fn is_cooperative(node: sys::CUgraphNode) -> Result<bool> {
    // SAFETY: the caller promises a live kernel node, and this is the member that was asked for.
    Ok(unsafe { attribute(node, Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE)?.cooperative } != 0)
}

/// # Safety
///
/// As for [`set_cluster`].
unsafe fn cluster_of(node: sys::CUgraphNode) -> Result<Option<[u32; 3]>> {
    // SAFETY: the caller promises a live kernel node, and this is the member that was asked for.
    let size = unsafe { attribute(node, Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)?.clusterDim };
    Ok((size.x > 0).then_some([size.x, size.y, size.z]))
}

/// # Safety
///
/// As for [`set_cluster`].
unsafe fn window_of(node: sys::CUgraphNode) -> Result<AccessWindow> {
    let id = Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW;
    // SAFETY: the caller promises a live kernel node, and this is the member that was asked for.
    let window = unsafe { attribute(node, id)?.accessPolicyWindow };
    Ok(AccessWindow {
        address: window.base_ptr.addr(),
        bytes: window.num_bytes,
        hit_ratio: window.hitRatio,
    })
}

/// # Safety
///
/// As for [`set_cluster`].
unsafe fn attribute(node: sys::CUgraphNode, id: Id) -> Result<sys::CUlaunchAttributeValue> {
    // SAFETY: the value is plain data, and the caller promises a live kernel node.
    unsafe {
        let mut value = mem::zeroed();
        sys::cuGraphKernelNodeGetAttribute(node, id, &mut value)?;
        Ok(value)
    }
}
