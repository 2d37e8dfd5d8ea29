//! A step that is one line of launches, copies, fills and callbacks, changed node by node.
//!
//! That spares the driver capturing the launches, and skips those that are as they were. The line
//! is cut into executables of growing length, so that the device runs one while the next is
//! changed.

use std::ops::Range;

use cuda_driver::ext::base::Handle;
use cuda_driver::{Device, Stream};
use cuda_sys::driver::{self as sys, CUgraphNodeType as Type};
use cuda_sys::{ErrorKind, Result};

use crate::capture::DeferredLaunches;
use crate::raw::{self, Fill, Instance, KernelCalls, RawGraph};
use crate::uses::Uses;

/// The nodes of the first segment, which the device has to wait for. Each later one is half as long
/// again as the one before, since every cut costs the host and the device a few microseconds.
const FIRST_SEGMENT: usize = 6;

/// The work of a step, in order.
pub(crate) struct Line {
    items: Vec<Item>,
    /// The launches among the items, and where each item's uses end. The arena's use comes after those.
    deferred: DeferredLaunches,
}

enum Item {
    Call(usize),
    Fill(Fill),
    /// A copy or a callback.
    Other(Box<sys::CUgraphNodeParams>),
}

/// Executables that between them do what the latest line did.
pub(crate) struct Chain {
    /// What no change to a node can alter: its type, and its cluster size.
    forms: Vec<(Type, Option<[u32; 3]>)>,
    /// None where there is none yet, or a change to it has failed.
    segments: Vec<(Range<usize>, Option<Segment>)>,
    /// What the segments' kernels are set to. Empty if that is not known.
    calls: KernelCalls,
}

struct Segment {
    instance: Instance,
    nodes: Vec<Handle<sys::CUgraphNode>>,
    /// The [`fixed_fills`] of the items that it was made for.
    fixed_fills: Vec<(usize, Fill)>,
    /// The driver names the executable's nodes by its.
    _graph: RawGraph,
}

impl Line {
    /// The line of a capture that is just `operations` calls of ours with one node each, and that
    /// `is_local` to the device. For any other, it puts the deferred launches into the graph.
    ///
    /// # Safety
    ///
    /// As the functions of [`raw`]. `deferred` must be from the capture of `graph`, and its kernels
    /// be loaded.
    pub(crate) unsafe fn take(
        device: &Device,
        graph: &RawGraph,
        deferred: DeferredLaunches,
        operations: usize,
        is_local: impl FnOnce() -> bool,
    ) -> Result<Option<Self>> {
        let has_nodes = |items: &[Item]| items.iter().any(|item| !matches!(item, Item::Call(_)));
        // SAFETY: as the caller promises.
        unsafe {
            match Self::items(device, graph, &deferred)? {
                Some(items)
                    if [items.len(), deferred.use_ends.len()] == [operations; 2]
                        && (!has_nodes(&items) || is_local()) =>
                {
                    Ok(Some(Self { items, deferred }))
                }
                _ => deferred.insert_into(graph).map(|()| None),
            }
        }
    }

    /// None unless the nodes are in one line, and can all be changed.
    ///
    /// # Safety
    ///
    /// As `take`.
    unsafe fn items(
        device: &Device,
        graph: &RawGraph,
        deferred: &DeferredLaunches,
    ) -> Result<Option<Vec<Item>>> {
        // SAFETY: the caller vouches for the graph.
        let nodes = unsafe { raw::nodes(graph.get()) }?;
        if nodes.len() > 1 {
            // SAFETY: as above.
            let edges = unsafe { raw::edges(graph.get()) }?;
            let pairs = nodes.windows(2).map(|pair| (pair[0], pair[1]));
            if !edges.into_iter().map(|(from, to, _)| (from, to)).eq(pairs) {
                return Ok(None);
            }
        }
        let (mut items, mut runs) = (Vec::new(), deferred.runs.iter().peekable());
        for node in nodes {
            if let Some((_, run)) = runs.next_if(|(empty, _)| empty.get() == node) {
                items.extend(run.clone().map(Item::Call));
                continue;
            }
            // SAFETY: it is a node of the graph.
            let Some(item) = unsafe { changeable_item(device, node) }? else {
                return Ok(None);
            };
            items.push(item);
        }
        Ok(Some(items))
    }

    /// The indices of all that these items use.
    fn uses_of(&self, items: &Range<usize>, all: &Uses) -> [Range<usize>; 2] {
        let start =
            |item: usize| item.checked_sub(1).map_or(0, |before| self.deferred.use_ends[before]);
        [start(items.start)..start(items.end), start(self.items.len())..all.entries.len()]
    }

    fn forms(&self) -> impl Iterator<Item = (Type, Option<[u32; 3]>)> {
        self.items.iter().map(|item| match item {
            &Item::Call(index) => {
                (Type::CU_GRAPH_NODE_TYPE_KERNEL, self.deferred.calls.cluster(index))
            }
            Item::Fill(_) => (Type::CU_GRAPH_NODE_TYPE_MEMSET, None),
            Item::Other(params) => (params.type_, None),
        })
    }

    fn with_params<R>(
        &self,
        device: &Device,
        item: &Item,
        visit: impl FnOnce(&mut sys::CUgraphNodeParams) -> R,
    ) -> R {
        match item {
            &Item::Call(index) => self.deferred.calls.with_params(index, visit),
            Item::Fill(fill) => visit(&mut fill.params(device)),
            Item::Other(params) => visit(&mut params.clone()),
        }
    }
}

/// The fills that no node can be changed to, each after its position.
fn fixed_fills(items: &[Item]) -> impl Iterator<Item = (usize, Fill)> {
    items.iter().enumerate().filter_map(|(at, item)| match item {
        Item::Fill(fill) if fill.needs_instantiation() => Some((at, *fill)),
        _ => None,
    })
}

/// What `node` does, or None unless that is a kind of work which an executable's node can be set to.
///
/// # Safety
///
/// As the functions of [`raw`]. `node` must be live.
unsafe fn changeable_item(device: &Device, node: sys::CUgraphNode) -> Result<Option<Item>> {
    // SAFETY: each call is given a node of its type, and a pointer that is valid for a write.
    unsafe {
        Ok(match raw::type_of(node)? {
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                let copy = raw::answer(|copy| sys::cuGraphMemcpyNodeGetParams(node, copy))?;
                (copy.Height.max(copy.Depth) <= 1)
                    .then(|| Item::Other(raw::copy_params(device, copy).into()))
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                Some(Fill::of_node(node)?).filter(Fill::is_one_row).map(Item::Fill)
            }
            type_ @ Type::CU_GRAPH_NODE_TYPE_HOST => {
                let host = raw::answer(|host| sys::cuGraphHostNodeGetParams(node, host))?;
                let params = raw::params(type_, |p| {
                    (p.host.fn_, p.host.userData) = (host.fn_, host.userData)
                });
                Some(Item::Other(params.into()))
            }
            _ => None,
        })
    }
}

impl Chain {
    /// One with no executables yet.
    pub(crate) fn new(line: &Line) -> Self {
        let (mut segments, mut start, mut len, count) =
            (Vec::new(), 0, FIRST_SEGMENT, line.items.len());
        while start < count {
            // A short last segment would cost more than it gains.
            let end = if count - start < len + len / 2 { count } else { start + len };
            segments.push((start..end, None));
            (start, len) = (end, len + len / 2);
        }
        Self { forms: line.forms().collect(), segments, calls: KernelCalls::default() }
    }

    pub(crate) fn fits(&self, line: &Line) -> bool {
        line.forms().eq(self.forms.iter().copied())
    }

    /// Queues `line`, which it [`fits`](Self::fits). Says whether it had to instantiate for that.
    ///
    /// # Safety
    ///
    /// `uses` must be those of the line's capture. The last line's kernels must be loaded.
    pub(crate) unsafe fn launch(
        &mut self,
        line: Line,
        uses: &Uses,
        stream: &Stream,
    ) -> Result<bool> {
        uses.check_for_step(stream)?;
        let (known, mut is_new) = (std::mem::take(&mut self.calls), false);
        for (range, slot) in &mut self.segments {
            let items = &line.items[range.clone()];
            // SAFETY: the segment has a node of the same type for each item, and `replay_part`
            // orders the stream for what they use.
            uses.replay_part(stream, line.uses_of(range, uses), || unsafe {
                let changed = slot
                    .take()
                    .filter(|segment| fixed_fills(items).eq(segment.fixed_fills.iter().copied()))
                    .map(|segment| {
                        segment.change(stream.device(), &line, items, &known).map(|()| segment)
                    });
                let segment = match changed {
                    Some(Ok(segment)) => segment,
                    Some(Err(error)) if error.kind() != ErrorKind::InvalidArgument => {
                        return Err(error);
                    }
                    // A copy may have moved to another kind of memory.
                    _ => Segment::new(stream.device(), &line, items).inspect(|_| is_new = true)?,
                };
                slot.insert(segment).instance.launch(stream)
            })?;
        }
        uses.note_queued();
        self.calls = line.deferred.calls;
        Ok(is_new)
    }
}

impl Segment {
    /// # Safety
    ///
    /// All that the items use must be live, and the context current.
    unsafe fn new(device: &Device, line: &Line, items: &[Item]) -> Result<Self> {
        let (graph, mut nodes) = (raw::new_graph(device)?, Vec::new());
        for item in items {
            let after = &nodes[nodes.len().saturating_sub(1)..];
            // SAFETY: the graph is ours, and the caller vouches for the item.
            let add = |params: &mut _| unsafe { raw::add_node(graph.get(), after, &[], params) };
            nodes.push(line.with_params(device, item, add)?);
        }
        // SAFETY: as above.
        let instance = unsafe { Instance::new(device, graph.get(), false) }?;
        let nodes = nodes.into_iter().map(Handle::new).collect();
        Ok(Self { instance, nodes, fixed_fills: fixed_fills(items).collect(), _graph: graph })
    }

    /// # Safety
    ///
    /// As `new`, and it must have a node for each item. `known` must be what its kernels are set
    /// to.
    unsafe fn change(
        &self,
        device: &Device,
        line: &Line,
        items: &[Item],
        known: &KernelCalls,
    ) -> Result<()> {
        let is_kept = |item: &Item| matches!(*item, Item::Call(at) if line.deferred.calls.has_same_call(known, at));
        items.iter().zip(&self.nodes).filter(|(item, _)| !is_kept(item)).try_for_each(
            |(item, node)| {
                // SAFETY: the node is the executable's, and the caller vouches for the item.
                line.with_params(device, item, |params| unsafe {
                    sys::cuGraphExecNodeSetParams(self.instance.get(), node.get(), params)
                })
            },
        )
    }
}
