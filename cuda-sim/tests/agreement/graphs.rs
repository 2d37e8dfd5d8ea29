//! Explicit graphs, conditionals and updates, where the driver's rules are not what one might
//! guess.

use std::ptr::{null, null_mut};

use crate::agree;
use crate::raw::*;

fn params(type_: CUgraphNodeType) -> CUgraphNodeParams {
    // SAFETY: it is plain data.
    CUgraphNodeParams { type_, ..unsafe { std::mem::zeroed() } }
}

fn empty() -> CUgraphNodeParams {
    params(CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY)
}

/// Sets the first four words.
fn filling(address: u64, value: u32) -> CUgraphNodeParams {
    let (mut params, ctx) = (params(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET), open(0));
    params.__bindgen_anon_1.memset = CUDA_MEMSET_NODE_PARAMS_v2 {
        dst: address,
        pitch: 0,
        value,
        elementSize: 4,
        width: 4,
        height: 1,
        ctx,
    };
    params
}

fn add(graph: CUgraph, after: &[CUgraphNode], params: &mut CUgraphNodeParams) -> CUgraphNode {
    made!(cuGraphAddNode_v2(graph, after.as_ptr(), null(), after.len(), params))
}

/// Adds an `if` whose handle starts at `value`. Returns its node and its body.
fn add_if(graph: CUgraph, value: u32) -> (CUgraphNode, CUgraph) {
    let (mut params, ctx) = (params(CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL), open(0));
    let handle =
        made!(cuGraphConditionalHandleCreate(graph, ctx, value, CU_GRAPH_COND_ASSIGN_DEFAULT));
    let type_ = CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF;
    params.__bindgen_anon_1.conditional =
        CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size: 1, phGraph_out: null_mut(), ctx };
    let node = add(graph, &[], &mut params);
    // SAFETY: the driver has pointed it at the one body.
    (node, unsafe { *params.__bindgen_anon_1.conditional.phGraph_out })
}

#[test]
fn a_cycle_is_refused_only_when_it_is_instantiated() {
    agree(&[], || {
        let (graph, x) = (made!(cuGraphCreate(0)), allocate(16));
        let first = add(graph, &[], &mut empty());
        let second = add(graph, &[first], &mut empty());
        returns!(
            cuGraphAddDependencies_v2(graph, &first, &second, null(), 1) => INVALID_VALUE,
            cuGraphAddDependencies_v2(graph, &first, &first, null(), 1) => INVALID_VALUE,
            cuGraphAddDependencies_v2(graph, &second, &first, null(), 1) => SUCCESS,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => INVALID_VALUE,
            cuGraphRemoveDependencies_v2(graph, &second, &first, null(), 1) => SUCCESS,
            cuGraphRemoveDependencies_v2(graph, &second, &first, null(), 1) => INVALID_VALUE,
            cuGraphNodeSetParams(first, &mut filling(x, 1)) => INVALID_VALUE,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => SUCCESS,
        );
    });
}

#[test]
fn a_graph_with_a_conditional_has_one_executable_no_clone_and_cannot_lose_it() {
    agree(&[], || {
        let ([a], x, graph) = (streams(), allocate(16), made!(cuGraphCreate(0)));
        let [(_, taken), (node, skipped)] = [1, 0].map(|value| add_if(graph, value));
        add(taken, &[], &mut filling(x, 5));
        add(skipped, &[], &mut filling(x, 6));
        let executable = made!(cuGraphInstantiateWithFlags(graph, 0));
        ok!(cuGraphLaunch(executable, a));
        assert_eq!(read(a, x), [5; 4]);
        returns!(
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => NOT_SUPPORTED,
            cuGraphClone(&mut null_mut(), graph) => NOT_SUPPORTED,
            cuGraphExecDestroy(executable) => SUCCESS,
            cuGraphDestroyNode(node) => SUCCESS,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => INVALID_VALUE,
        );
    });
}

#[test]
fn an_update_is_all_or_nothing_and_the_first_graph_still_names_the_nodes() {
    agree(&[], || {
        let ([a], x, [mapped, _]) = (streams(), allocate(48), aliases());
        let values = allocate(64);
        (0..4).for_each(|value| fill(a, values + 16 * u64::from(value), value));
        let build = |value: u64, second| {
            let mut graph = null_mut();
            ok!(cuStreamBeginCapture_v2(a, RELAXED));
            ok!(cuMemcpyAsync(x, values + 16 * value, 16, a));
            ok!(cuMemcpyAsync(second + 16, second, 16, a), cuStreamEndCapture(a, &mut graph));
            let (mut node, mut count) = (null_mut(), 1);
            ok!(cuGraphGetNodes(graph, &mut node, &mut count));
            (graph, node)
        };
        let [(graph, node), (misfit, _), (fit, its_node)] =
            [build(1, mapped), build(2, x + 16), build(3, mapped + 16)];
        let (executable, mut info) =
            (made!(cuGraphInstantiateWithFlags(graph, 0)), Default::default());
        let replay = || {
            ok!(cuGraphLaunch(executable, a));
            read(a, x)[0]
        };
        returns!(cuGraphExecUpdate_v2(executable, misfit, &mut info) => GRAPH_EXEC_UPDATE_FAILURE);
        assert_eq!(
            (info.result, replay()),
            (CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, 1)
        );
        returns!(
            cuGraphNodeSetEnabled(executable, node, 0) => SUCCESS,
            cuGraphExecUpdate_v2(executable, fit, &mut info) => SUCCESS,
            cuGraphExecNodeSetParams(executable, its_node, &mut filling(x, 4)) => INVALID_VALUE,
        );
        assert_eq!(replay(), 1);
        ok!(cuGraphNodeSetEnabled(executable, node, 1));
        assert_eq!(replay(), 3);
    });
}

#[test]
fn a_refused_launch_spoils_its_capture() {
    agree(&[], || {
        let ([a], x, kernel) = (streams(), allocate(16), Kernel::new("*p = t;"));
        returns!(
            cuStreamBeginCapture_v2(a, RELAXED) => SUCCESS,
            kernel.try_launch(a, 2000, x) => INVALID_VALUE,
            cuStreamEndCapture(a, &mut null_mut()) => STREAM_CAPTURE_INVALIDATED,
        );
    });
}
