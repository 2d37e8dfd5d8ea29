//! Tests of explicit graphs, conditionals and updates, for the cases where the driver's rules are
//! surprising.

use std::ptr::{null, null_mut};

use crate::on_either_driver;
use crate::raw::*;

fn params(type_: CUgraphNodeType) -> CUgraphNodeParams {
    // SAFETY: the struct has only numbers and raw pointers, for which zeros are valid.
    CUgraphNodeParams { type_, ..unsafe { std::mem::zeroed() } }
}

fn empty_params() -> CUgraphNodeParams {
    params(CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY)
}

/// The parameters of a node that sets the four words at `address` to `value`.
fn fill_params(address: u64, value: u32) -> CUgraphNodeParams {
    let mut params = params(CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEMSET);
    let ctx = make_current(0);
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

fn add_node(graph: CUgraph, after: &[CUgraphNode], params: &mut CUgraphNodeParams) -> CUgraphNode {
    output_of!(cuGraphAddNode_v2(graph, after.as_ptr(), null(), after.len(), params))
}

/// Adds an `if` node whose condition starts as `value`. Returns the node and its body.
fn add_if(graph: CUgraph, value: u32) -> (CUgraphNode, CUgraph) {
    let mut params = params(CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL);
    let ctx = make_current(0);
    let handle =
        output_of!(cuGraphConditionalHandleCreate(graph, ctx, value, CU_GRAPH_COND_ASSIGN_DEFAULT));
    let type_ = CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF;
    params.__bindgen_anon_1.conditional =
        CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size: 1, phGraph_out: null_mut(), ctx };
    let node = add_node(graph, &[], &mut params);
    // SAFETY: the driver has pointed `phGraph_out` at an array with the one body.
    (node, unsafe { *params.__bindgen_anon_1.conditional.phGraph_out })
}

#[test]
fn a_cycle_is_rejected_only_when_it_is_instantiated() {
    on_either_driver(&[], || {
        let graph = output_of!(cuGraphCreate(0));
        let x = allocate(16);
        let first = add_node(graph, &[], &mut empty_params());
        let second = add_node(graph, &[first], &mut empty_params());
        assert_codes!(
            cuGraphAddDependencies_v2(graph, &first, &second, null(), 1) => INVALID_VALUE,
            cuGraphAddDependencies_v2(graph, &first, &first, null(), 1) => INVALID_VALUE,
            cuGraphAddDependencies_v2(graph, &second, &first, null(), 1) => SUCCESS,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => INVALID_VALUE,
            cuGraphRemoveDependencies_v2(graph, &second, &first, null(), 1) => SUCCESS,
            cuGraphRemoveDependencies_v2(graph, &second, &first, null(), 1) => INVALID_VALUE,
            cuGraphNodeSetParams(first, &mut fill_params(x, 1)) => INVALID_VALUE,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => SUCCESS,
        );
    });
}

#[test]
fn conditionals_restrict_cloning_instantiation_and_node_removal() {
    on_either_driver(&[], || {
        let [a] = streams();
        let x = allocate(16);
        let graph = output_of!(cuGraphCreate(0));
        let [(_, taken), (node, skipped)] = [1, 0].map(|value| add_if(graph, value));
        add_node(taken, &[], &mut fill_params(x, 5));
        add_node(skipped, &[], &mut fill_params(x, 6));
        let executable = output_of!(cuGraphInstantiateWithFlags(graph, 0));
        ok!(cuGraphLaunch(executable, a));
        assert_eq!(read(a, x), [5; 4]);
        assert_codes!(
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => NOT_SUPPORTED,
            cuGraphClone(&mut null_mut(), graph) => NOT_SUPPORTED,
            cuGraphExecDestroy(executable) => SUCCESS,
            cuGraphDestroyNode(node) => SUCCESS,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 0) => INVALID_VALUE,
        );
    });
}

#[test]
fn an_update_is_atomic_and_keeps_the_original_node_handles() {
    on_either_driver(&[], || {
        let [a] = streams();
        let x = allocate(48);
        let [mapped, _] = aliases();
        let values = allocate(64);
        for value in 0..4 {
            fill(a, values + 16 * u64::from(value), value);
        }
        // Captures a copy of `value` to `x`, and a copy within the memory at `second`. Returns the
        // graph and its first node.
        let build = |value: u64, second| {
            let mut graph = null_mut();
            ok!(cuStreamBeginCapture_v2(a, RELAXED));
            ok!(cuMemcpyAsync(x, values + 16 * value, 16, a));
            ok!(cuMemcpyAsync(second + 16, second, 16, a), cuStreamEndCapture(a, &mut graph));
            let mut node = null_mut();
            let mut count = 1;
            ok!(cuGraphGetNodes(graph, &mut node, &mut count));
            (graph, node)
        };
        let (graph, node) = build(1, mapped);
        // An update cannot move a copy from mapped memory to a plain allocation.
        let (incompatible, _) = build(2, x + 16);
        let (compatible, compatible_node) = build(3, mapped + 16);
        let executable = output_of!(cuGraphInstantiateWithFlags(graph, 0));
        let mut info = Default::default();
        let replay = || {
            ok!(cuGraphLaunch(executable, a));
            read(a, x)[0]
        };
        assert_codes!(
            cuGraphExecUpdate_v2(executable, incompatible, &mut info) => GRAPH_EXEC_UPDATE_FAILURE,
        );
        assert_eq!(
            (info.result, replay()),
            (CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED, 1)
        );
        assert_codes!(
            cuGraphNodeSetEnabled(executable, node, 0) => SUCCESS,
            cuGraphExecUpdate_v2(executable, compatible, &mut info) => SUCCESS,
            cuGraphExecNodeSetParams(executable, compatible_node, &mut fill_params(x, 4))
                => INVALID_VALUE,
        );
        assert_eq!(replay(), 1);
        ok!(cuGraphNodeSetEnabled(executable, node, 1));
        assert_eq!(replay(), 3);
    });
}

#[test]
fn a_rejected_launch_invalidates_its_capture() {
    on_either_driver(&[], || {
        let [a] = streams();
        let x = allocate(16);
        let kernel = Kernel::new("*p = t;");
        assert_codes!(
            cuStreamBeginCapture_v2(a, RELAXED) => SUCCESS,
            kernel.try_launch(a, 2000, x) => INVALID_VALUE,
            cuStreamEndCapture(a, &mut null_mut()) => STREAM_CAPTURE_INVALIDATED,
        );
    });
}

#[test]
fn an_executable_keeps_its_instantiation_flags() {
    const AUTO_FREE: u64 = 1;
    const UPLOAD: u64 = 2;
    const DEVICE_LAUNCH: u64 = 4;
    const NODE_PRIORITY: u64 = 8;
    on_either_driver(&[], || {
        let [a] = streams();
        let x = allocate(16);
        let graph = output_of!(cuGraphCreate(0));
        assert_codes!(
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, DEVICE_LAUNCH) => INVALID_VALUE,
        );
        add_node(graph, &[], &mut fill_params(x, 7));
        for flags in [0, AUTO_FREE, DEVICE_LAUNCH, NODE_PRIORITY, AUTO_FREE | NODE_PRIORITY] {
            let mut params = CUDA_GRAPH_INSTANTIATE_PARAMS {
                flags: flags | UPLOAD,
                hUploadStream: a,
                ..Default::default()
            };
            let with_params = output_of!(cuGraphInstantiateWithParams(graph, &mut params));
            assert_eq!(params.result_out, CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_SUCCESS);
            for executable in [with_params, output_of!(cuGraphInstantiateWithFlags(graph, flags))] {
                let mut kept = u64::MAX;
                fill(a, x, 0);
                ok!(cuGraphExecGetFlags(executable, &mut kept), cuGraphLaunch(executable, a));
                assert_eq!((kept, read(a, x)), (flags & !NODE_PRIORITY, [7; 4]));
                ok!(cuGraphExecDestroy(executable));
            }
        }
        assert_codes!(
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, UPLOAD) => INVALID_VALUE,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, 1 << 20) => INVALID_VALUE,
            cuGraphInstantiateWithFlags(&mut null_mut(), graph, AUTO_FREE | DEVICE_LAUNCH)
                => INVALID_VALUE,
        );

        let mut record = params(CUgraphNodeType::CU_GRAPH_NODE_TYPE_EVENT_RECORD);
        record.__bindgen_anon_1.eventRecord = CUDA_EVENT_RECORD_NODE_PARAMS { event: event() };
        let record = add_node(graph, &[], &mut record);
        let mut params =
            CUDA_GRAPH_INSTANTIATE_PARAMS { flags: DEVICE_LAUNCH, ..Default::default() };
        let code = code!(cuGraphInstantiateWithParams(&mut null_mut(), graph, &mut params));
        let reason = CUgraphInstantiateResult::CUDA_GRAPH_INSTANTIATE_NODE_OPERATION_NOT_SUPPORTED;
        assert_eq!(
            (code, params.result_out, params.hErrNode_out),
            ("INVALID_VALUE", reason, record)
        );
    });
}
