//! Recognising a linear step, and describing it as a list of nodes' parameters.
//!
//! A linear step is a single sequence of launches, copies, fills and callbacks. Its launches have
//! been deferred, so they come from our own list. The rest is read from the captured graph.

use std::ops::Range;

use cuda_driver::Device;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};

use crate::capture::DeferredLaunches;
use crate::raw::{self, Fill, KernelCalls, RawGraph};
use crate::uses::Uses;

/// The work of a linear step.
pub(super) struct LinearStep {
    /// One item for each captured operation, in order.
    pub(super) items: Vec<Item>,
    /// The launches among the items, and where each item's uses end.
    deferred: DeferredLaunches,
}

/// The work of one node of a linear step.
pub(super) enum Item {
    /// The deferred launch with this index.
    Launch(usize),
    Fill(Fill),
    /// A copy or a callback.
    Other(Box<sys::CUgraphNodeParams>),
}

/// What no change to an executable's node can alter.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct NodeSignature {
    type_: Type,
    cluster: Option<[u32; 3]>,
}

impl LinearStep {
    /// The linear step for a capture of `operation_count` operations that makes `uses`.
    ///
    /// Returns `None` if the step is not linear. In that case the deferred launches have been
    /// inserted into `graph`, which is then complete.
    ///
    /// # Safety
    ///
    /// The [rules for raw graphs](crate::raw) apply, and the context must be current. `deferred`
    /// must come from the capture of `graph`, and its kernels must be loaded.
    pub(super) unsafe fn from_capture(
        device: &Device,
        graph: &RawGraph,
        deferred: DeferredLaunches,
        operation_count: usize,
        uses: &Uses,
    ) -> Result<Option<Self>> {
        // SAFETY: the caller promises that the graph is ours alone, with the context current.
        if let Some(items) = unsafe { read_items(device, graph, &deferred) }? {
            let has_one_node_per_operation =
                items.len() == operation_count && deferred.use_ends.len() == operation_count;
            // A copy between devices has a context for each end, which we cannot read back from its
            // node. So work that is read from nodes must use only memory that this device reaches.
            let has_only_launches = items.iter().all(|item| matches!(item, Item::Launch(_)));
            if has_one_node_per_operation
                && (has_only_launches || uses.check(device, false).is_ok())
            {
                return Ok(Some(Self { items, deferred }));
            }
        }
        // SAFETY: the caller promises that the launches belong to this graph, and are loaded.
        unsafe { deferred.insert_into(graph) }?;
        Ok(None)
    }

    /// The launches that [`Item::Launch`] refers to.
    pub(super) fn launches(&self) -> &KernelCalls {
        &self.deferred.calls
    }

    pub(super) fn into_launches(self) -> KernelCalls {
        self.deferred.calls
    }

    /// Two ranges of indices into the step's `uses`: the uses of `items`, and those that belong to
    /// no single item, such as the arena's.
    pub(super) fn use_ranges(&self, items: &Range<usize>, uses: &Uses) -> [Range<usize>; 2] {
        let first_use = |item: usize| if item == 0 { 0 } else { self.deferred.use_ends[item - 1] };
        let own = first_use(items.start)..first_use(items.end);
        let shared = first_use(self.items.len())..uses.entries.len();
        [own, shared]
    }

    /// The signature of each item's node.
    pub(super) fn signatures(&self) -> impl Iterator<Item = NodeSignature> {
        self.items.iter().map(|item| match item {
            &Item::Launch(index) => NodeSignature {
                type_: Type::CU_GRAPH_NODE_TYPE_KERNEL,
                cluster: self.launches().cluster(index),
            },
            Item::Fill(_) => {
                NodeSignature { type_: Type::CU_GRAPH_NODE_TYPE_MEMSET, cluster: None }
            }
            Item::Other(params) => NodeSignature { type_: params.type_, cluster: None },
        })
    }

    /// Calls `visit` with the node parameters of `item`, which are valid until `visit` returns.
    pub(super) fn with_params<R>(
        &self,
        device: &Device,
        item: &Item,
        visit: impl FnOnce(&mut sys::CUgraphNodeParams) -> R,
    ) -> R {
        match item {
            &Item::Launch(index) => self.launches().with_params(index, visit),
            Item::Fill(fill) => visit(&mut fill.params(device)),
            Item::Other(params) => visit(&mut params.clone()),
        }
    }
}

/// The work of `graph` in order, with the deferred launches in place of their empty nodes. Returns
/// `None` unless the nodes form a single sequence, and each is of a kind that can be changed.
///
/// # Safety
///
/// The [rules for raw graphs](crate::raw) apply, and the context must be current.
unsafe fn read_items(
    device: &Device,
    graph: &RawGraph,
    deferred: &DeferredLaunches,
) -> Result<Option<Vec<Item>>> {
    // SAFETY: a `RawGraph` is live, and the caller promises that no other thread uses it.
    let nodes = unsafe { raw::nodes(graph.get()) }?;
    if nodes.len() > 1 {
        // SAFETY: the graph is live and ours alone, as above.
        let edges = unsafe { raw::edges(graph.get()) }?;
        let neighbours = nodes.windows(2).map(|pair| (pair[0], pair[1]));
        if !edges.iter().map(|edge| (edge.from, edge.to)).eq(neighbours) {
            return Ok(None);
        }
    }
    let mut items = Vec::new();
    let mut runs = deferred.runs.iter().peekable();
    for node in nodes {
        if let Some((_, launches)) = runs.next_if(|(empty_node, _)| empty_node.get() == node) {
            items.extend(launches.clone().map(Item::Launch));
            continue;
        }
        // SAFETY: the node belongs to the graph, so it is live.
        match unsafe { read_item(device, node) }? {
            Some(item) => items.push(item),
            None => return Ok(None),
        }
    }
    Ok(Some(items))
}

/// What `node` does, if it is a copy or a fill of one row, or a callback. Those are the kinds of
/// captured work that a segment's node can be set to.
///
/// # Safety
///
/// The [rules for raw graphs](crate::raw) apply, and the context must be current. `node` must be
/// live.
unsafe fn read_item(device: &Device, node: sys::CUgraphNode) -> Result<Option<Item>> {
    // SAFETY: each call is given a live node of its type, and a pointer that is valid for a write.
    unsafe {
        Ok(match raw::type_of(node)? {
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                let copy = raw::output_of(|copy| sys::cuGraphMemcpyNodeGetParams(node, copy))?;
                let is_one_row = copy.Height <= 1 && copy.Depth <= 1;
                is_one_row.then(|| Item::Other(Box::new(raw::copy_params(device, copy))))
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                let fill = Fill::of_node(node)?;
                fill.is_one_row().then_some(Item::Fill(fill))
            }
            Type::CU_GRAPH_NODE_TYPE_HOST => {
                let host = raw::output_of(|host| sys::cuGraphHostNodeGetParams(node, host))?;
                Some(Item::Other(Box::new(raw::host_params(host.fn_, host.userData))))
            }
            _ => None,
        })
    }
}
