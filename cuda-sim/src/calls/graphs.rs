//! Graphs, and their nodes and edges.

use cuda_sys::driver::{
    CUcontext, CUgraph, CUgraphEdgeData, CUgraphNode, CUgraphNodeParams, CUresult,
};

use super::{array, check_flags, nodes, out};
use crate::report::{INVALID_VALUE, Status, ensure};
use crate::world::{Handle, World};

exports! { w;
    cuGraphCreate(graph: *mut CUgraph, flags: u32)
        => check_flags(flags, 0, 0).and_then(|()| out(graph)?.set_handle(w.add_graph(None)));
    cuGraphDestroy(graph: CUgraph) => {
        ensure(w.graphs.get(graph.addr())?.parent.is_none())?;
        w.remove_graph(graph.addr())
    };
    cuGraphClone(clone: *mut CUgraph, graph: CUgraph)
        => out(clone)?.set_handle(w.clone_graph(graph.addr())?);
    cuGraphNodeFindInClone(found: *mut CUgraphNode, original: CUgraphNode, clone: CUgraph) => {
        let mut nodes = w.graphs.get(clone.addr())?.nodes.clone().into_iter();
        let node = nodes.find(|&node| w.nodes[node].original == Some(original.addr()));
        out(found)?.set_handle(node.ok_or(INVALID_VALUE)?)
    };
    cuGraphConditionalHandleCreate(
        handle: *mut u64, graph: CUgraph, context: CUcontext, first: u32, flags: u32,
    ) => {
        w.usable(context.addr()).and(check_flags(flags, 1, 1))?;
        w.graphs.get(graph.addr())?;
        let root = w.root_of(graph.addr());
        w.graphs[root].conditions.push(first);
        out(handle)?.set(w.graphs[root].conditions.len() as u64)
    };
    cuGraphAddNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode,
        data: *const CUgraphEdgeData, count: usize, params: *mut CUgraphNodeParams,
    ) => {
        let (node, after) = (out(node)?, edges(after, data, count)?);
        node.set_handle(add(w, graph.addr(), after, params.as_mut().ok_or(INVALID_VALUE)?)?)
    };
    cuGraphDestroyNode(node: CUgraphNode) => w.remove_node(node.addr());
    cuGraphAddDependencies_v2(
        graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode,
        data: *const CUgraphEdgeData, count: usize,
    ) => edges(from, data, count)?.into_iter().zip(array(to, count)?).try_for_each(|(edge, to)| {
        let to = to.addr();
        let type_ = w.nodes.get(to)?.job.type_();
        w.check_edge(graph.addr(), edge.0, type_, edge.1)?;
        let is_new = w.nodes[to].after.iter().all(|old| old.0 != edge.0);
        ensure(is_new && edge.0 != to && w.nodes[to].graph == graph.addr())?;
        w.nodes[to].after.push(edge);
        Ok(())
    });
    cuGraphRemoveDependencies_v2(
        graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode,
        data: *const CUgraphEdgeData, count: usize,
    ) => edges(from, data, count)?.into_iter().zip(array(to, count)?).try_for_each(|(edge, to)| {
        let to = w.nodes.get(to.addr())?;
        let at = to.after.iter().position(|old| (old.0, old.1.type_) == (edge.0, edge.1.type_));
        to.after.remove(at.filter(|_| to.graph == graph.addr()).ok_or(INVALID_VALUE)?);
        Ok(())
    });
    cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, count: *mut usize) => {
        let all = &w.graphs.get(graph.addr())?.nodes;
        let len = if nodes.is_null() { all.len() } else { all.len().min(array(count, 1)?[0]) };
        list(nodes.cast(), all[..len].iter().copied());
        out(count)?.set(len)
    };
    cuGraphGetEdges_v2(
        graph: CUgraph, from: *mut CUgraphNode, to: *mut CUgraphNode, data: *mut CUgraphEdgeData,
        count: *mut usize,
    ) => {
        let nodes = w.graphs.get(graph.addr())?.nodes.clone().into_iter();
        let all = nodes.flat_map(|to| w.nodes[to].after.iter().map(move |&edge| (edge, to)));
        let most = if from.is_null() { usize::MAX } else { array(count, 1)?[0] };
        let all = Vec::from_iter(all.take(most));
        if !from.is_null() && data.is_null() && all.iter().any(|edge| edge.0.1.type_ != 0) {
            return Err(CUresult::CUDA_ERROR_LOSSY_QUERY.into());
        }
        list(from.cast(), all.iter().map(|edge| edge.0.0));
        list(data, all.iter().map(|edge| edge.0.1));
        list(to.cast(), all.iter().map(|edge| edge.1));
        out(count)?.set(all.len())
    };
}

/// # Safety
///
/// `nodes` must have `count` entries, and so must `data` unless it is null.
pub(super) unsafe fn edges(
    nodes: *const CUgraphNode,
    data: *const CUgraphEdgeData,
    count: usize,
) -> Status<Vec<(Handle, CUgraphEdgeData)>> {
    // SAFETY: the caller vouches for both.
    let (nodes, data) = unsafe { (array(nodes, count)?, array(data, count).unwrap_or_default()) };
    Ok((0..count).map(|at| (nodes[at].addr(), data.get(at).copied().unwrap_or_default())).collect())
}

/// # Safety
///
/// `first` must be null, or have room for the items.
unsafe fn list<T>(first: *mut T, items: impl Iterator<Item = T>) {
    if !first.is_null() {
        // SAFETY: the caller vouches for the room.
        items.enumerate().for_each(|(at, item)| unsafe { first.add(at).write(item) });
    }
}

/// # Safety
///
/// As [`nodes::job`].
unsafe fn add(
    world: &mut World,
    graph: Handle,
    after: Vec<(Handle, CUgraphEdgeData)>,
    params: &mut CUgraphNodeParams,
) -> Status<Handle> {
    world.graphs.get(graph)?;
    for (at, &(from, data)) in after.iter().enumerate() {
        world.check_edge(graph, from, params.type_, data)?;
        ensure(after[..at].iter().all(|earlier| earlier.0 != from))?;
    }
    // SAFETY: the caller vouches for them.
    let job = unsafe { nodes::job(world, graph, params) }?;
    let node = world.add_node(graph, job, after);
    if let crate::world::Job::Conditional { bodies, .. } = &mut world.nodes[node].job {
        params.__bindgen_anon_1.conditional.phGraph_out = bodies.as_mut_ptr().cast();
    }
    Ok(node)
}
