//! Making a graph from one that another library has built or captured.

use std::any::Any;

use cuda_driver::ext::base::ensure;
use cuda_driver::ext::interop::{foreign_effect, keep_owner};
use cuda_driver::ext::uses::{Access, ExternalEffect, OwnedUse};
use cuda_driver::{Device, Lend, ext};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};
use cuda_sys::{Error, ErrorKind, Result};

use super::editing::Graph;
use super::task::{Task, Work};
use crate::raw::{self, node_type_name};
use crate::uses::Uses;

impl Graph {
    /// Makes a graph whose one node is a [child](Task::child) with a copy of `raw`, another
    /// library's graph. You can launch, extend and [embed](Self::embed) it like any other graph.
    /// `raw` stays the caller's, and can be changed or destroyed after this call.
    ///
    /// `memory` declares what the graph uses, in the form that
    /// [`with_raw`](cuda_driver::Stream::with_raw) takes. Each replay is ordered as a use of that
    /// memory, and the graph keeps it alive.
    ///
    /// `owner` stands for everything else that the graph needs, such as its kernels and the other
    /// library's own memory. Each replay counts as a write of it, so no two replays overlap, even
    /// with different executables. It is dropped, on any thread, once all graphs, executables and
    /// steps that contain the work are gone, and their replays have finished.
    ///
    /// The priorities of the graph's kernels have no effect.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidArgument`] if `raw` is null, or if the device cannot reach `memory`.
    /// - [`ErrorKind::Unsupported`] if the graph allocates or frees memory or has a conditional,
    ///   because the driver cannot copy such a graph.
    /// - [`ErrorKind::Capture`] for pageable memory.
    ///
    /// After any error, `owner` is dropped.
    ///
    /// # Safety
    ///
    /// `raw` must be a graph for the device's context, and no other thread may use it during this
    /// call. Every replay must have no undefined behaviour, whatever the memory contains by then.
    /// It may read only `memory`, write only the `&mut` parts of that, and otherwise use only what
    /// `owner` keeps alive. The caller must order all other uses of what `owner` keeps alive with
    /// the replays.
    #[doc(alias = "from_raw", alias = "borrow_raw", alias = "CUgraph")]
    pub unsafe fn adopt(
        device: &Device,
        raw: sys::CUgraph,
        mut memory: impl Lend,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        ensure(!raw.is_null(), || "expected a graph, found a null pointer".into())?;
        // SAFETY: the caller promises a live graph that no other thread uses.
        let effect = ext::device::enter(device, || unsafe { effect_of(raw) })?;
        // SAFETY: the graph is live, as above.
        let copy = unsafe { raw::clone_graph(device, raw) }?;

        let mut declared = Vec::new();
        memory.lend(&mut declared);
        let mut uses = Uses::of(&declared);
        uses.entries.push(OwnedUse { memory: keep_owner(device, owner), access: Access::Write });
        uses.entries.extend(effect.map(foreign_effect));
        let work = Work::Child { graph: copy, device: device.clone(), has_priorities: false };
        let mut graph = Self::new(device)?;
        graph.add(Task { work, uses: Uses::union([&uses]) }, &[])?;
        Ok(graph)
    }
}

/// What the nodes of `graph` and of its children do outside the graph, if anything. Fails if there
/// is a node that the driver cannot copy.
///
/// # Safety
///
/// The [rules for raw graphs](crate::raw) apply. `graph` must be live.
unsafe fn effect_of(graph: sys::CUgraph) -> Result<Option<ExternalEffect>> {
    let mut strongest = None;
    // SAFETY: the caller promises that the graph is live.
    for node in unsafe { raw::nodes(graph) }? {
        // SAFETY: the node belongs to the graph, so it is live.
        let effect = match unsafe { raw::type_of(node) }? {
            Type::CU_GRAPH_NODE_TYPE_KERNEL
            | Type::CU_GRAPH_NODE_TYPE_MEMCPY
            | Type::CU_GRAPH_NODE_TYPE_MEMSET
            | Type::CU_GRAPH_NODE_TYPE_EMPTY => None,
            // SAFETY: the node is a live child node, which owns its graph.
            Type::CU_GRAPH_NODE_TYPE_GRAPH => unsafe { effect_of(raw::child_graph(node)?) }?,
            Type::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP | Type::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => {
                Some(ExternalEffect::SignalWait)
            }
            type_ @ (Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC
            | Type::CU_GRAPH_NODE_TYPE_MEM_FREE
            | Type::CU_GRAPH_NODE_TYPE_CONDITIONAL) => {
                let message = format!(
                    "a graph with a node of the kind `{}` cannot be adopted; launch its executable \
                     inside `Stream::with_raw` instead",
                    node_type_name(type_)
                );
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            _ => Some(ExternalEffect::Other),
        };
        if strongest != Some(ExternalEffect::SignalWait) {
            strongest = effect.or(strongest);
        }
    }
    Ok(strongest)
}
