//! The calls that read and set the parameters of graph nodes, and the conversion between those
//! parameters and a node's job.

use std::{mem, ptr};

use cuda_sys::driver::{
    CUDA_CONDITIONAL_NODE_PARAMS, CUDA_HOST_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D,
    CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphConditionalNodeType as ConditionalType, CUgraphNode,
    CUgraphNodeParams, CUgraphNodeType as Type, CUmemorytype,
};

use super::arguments::{input, output};
use super::entry::exports;
use super::fills::fill_work;
use super::launches::LaunchRequest;
use super::libraries::resolve_function;
use super::pitched_copies::single_row;
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::table::Handle;
use crate::world::{Action, HostFunction, Job, Module, Node, Source, Target, Work, World};

exports!(
    fn cuGraphNodeGetType(world: _, node: CUgraphNode, type_: *mut Type) {
        output(type_)?.set(world.nodes.get(node.addr())?.job.type_())
    }

    fn cuGraphNodeSetParams(world: _, node: CUgraphNode, params: *mut CUgraphNodeParams) {
        let job = replacement_job(world, node.addr(), input(params)?)?;
        let old = mem::replace(&mut world.nodes[node.addr()].job, job);
        world.remove_inner_graphs(&old)
    }

    fn cuGraphKernelNodeGetParams_v2(
        world: _,
        node: CUgraphNode,
        params: *mut CUDA_KERNEL_NODE_PARAMS,
    ) {
        output(params)?.set(kernel_params(world, node.addr())?)
    }

    fn cuGraphMemcpyNodeGetParams(world: _, node: CUgraphNode, params: *mut CUDA_MEMCPY3D) {
        output(params)?.set(copy_params(world.nodes.get(node.addr())?)?)
    }

    fn cuGraphMemsetNodeGetParams(
        world: _,
        node: CUgraphNode,
        params: *mut CUDA_MEMSET_NODE_PARAMS,
    ) {
        output(params)?.set(fill_params(world.nodes.get(node.addr())?)?)
    }

    fn cuGraphHostNodeGetParams(world: _, node: CUgraphNode, params: *mut CUDA_HOST_NODE_PARAMS) {
        output(params)?.set(host_params(world.nodes.get(node.addr())?)?)
    }

    fn cuGraphChildGraphNodeGetGraph(world: _, node: CUgraphNode, graph: *mut CUgraph) {
        match world.nodes.get(node.addr())?.job {
            Job::Child(child) => output(graph)?.set_handle(child),
            _ => Err(INVALID_VALUE.into()),
        }
    }
);

/// Validates the parameters of a node of `graph`, and returns the node's job. Any inner graphs of
/// the job are newly created.
///
/// # Safety
///
/// The union in `params` must hold the member that its type names, with pointers that are valid as
/// `cuda.h` requires.
pub(super) unsafe fn read_job(
    world: &mut World,
    graph: Handle,
    params: &CUgraphNodeParams,
) -> Status<Job<Handle>> {
    let members = &params.__bindgen_anon_1;
    // SAFETY: each arm reads only the member that the type names, and the caller guarantees that
    // its pointers are valid.
    let work = unsafe {
        match params.type_ {
            Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                let kernel = &members.kernel;
                let handle = if kernel.func.is_null() { kernel.kern.cast() } else { kernel.func };
                let context = Some(kernel.ctx.addr()).filter(|&context| context != 0);
                let request = LaunchRequest {
                    function: resolve_function(world, handle.addr(), context)?,
                    blocks: [kernel.gridDimX, kernel.gridDimY, kernel.gridDimZ],
                    threads: [kernel.blockDimX, kernel.blockDimY, kernel.blockDimZ],
                    shared_bytes: kernel.sharedMemBytes,
                    parameters: kernel.kernelParams,
                    extra: kernel.extra,
                };
                request.to_work(world)?
            }
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                single_row(world, &members.memcpy.copyParams)?.to_work(world)?
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                let fill = &members.memset;
                if fill.height > 1 {
                    return Err(Failure::not_modelled("a fill of several rows"));
                }
                let size = fill.elementSize as usize;
                ensure(matches!(size, 1 | 2 | 4) && fill.width > 0)?;
                fill_work(world, fill.dst, &fill.value.to_le_bytes()[..size], fill.width)?
            }
            Type::CU_GRAPH_NODE_TYPE_HOST => {
                let function = members.host.fn_.ok_or(INVALID_VALUE)?;
                let data = members.host.userData.expose_provenance();
                Work::new("a host function", Action::Host(HostFunction::Plain { function, data }))
            }
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                return valid_event(world, members.eventRecord.event.addr()).map(Job::Record);
            }
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                return valid_event(world, members.eventWait.event.addr()).map(Job::Wait);
            }
            Type::CU_GRAPH_NODE_TYPE_GRAPH => {
                let child = world.clone_graph(members.graph.graph.addr())?;
                world.graphs[child].parent = Some(graph);
                return Ok(Job::Child(child));
            }
            Type::CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                return conditional_job(world, graph, &members.conditional);
            }
            Type::CU_GRAPH_NODE_TYPE_EMPTY => return Ok(Job::Empty),
            other => return Err(Failure::not_modelled(format!("{other:?}"))),
        }
    };
    Ok(world.job(work))
}

/// Like [`read_job`], for new parameters of an existing `node`. The node's type cannot change, and
/// a conditional cannot be changed at all. A kernel keeps its attributes.
///
/// # Safety
///
/// `params` must meet the requirements of [`read_job`].
pub(super) unsafe fn replacement_job(
    world: &mut World,
    node: Handle,
    params: &CUgraphNodeParams,
) -> Status<Job<Handle>> {
    let node = world.nodes.get(node)?;
    let graph = node.graph;
    let type_ = node.job.type_();
    let attributes = node.job.launch_mut().map(|launch| launch.attributes).unwrap_or_default();
    ensure(params.type_ == type_ && type_ != Type::CU_GRAPH_NODE_TYPE_CONDITIONAL)?;
    // SAFETY: the caller guarantees that `params` meets the requirements.
    let mut job = unsafe { read_job(world, graph, params) }?;
    if let Some(launch) = job.launch_mut() {
        launch.attributes = attributes;
    }
    Ok(job)
}

fn valid_event(world: &mut World, event: Handle) -> Status<Handle> {
    world.events.get(event)?;
    Ok(event)
}

/// Makes the job of a conditional node, with empty bodies.
fn conditional_job(
    world: &mut World,
    graph: Handle,
    params: &CUDA_CONDITIONAL_NODE_PARAMS,
) -> Status<Job<Handle>> {
    let &CUDA_CONDITIONAL_NODE_PARAMS { handle, type_: kind, size, .. } = params;
    // CUDA 12.8 added `else` and `switch`.
    let has_else_and_switch = world.config.driver_version >= 12_080;
    let max_bodies = match kind {
        ConditionalType::CU_GRAPH_COND_TYPE_IF if has_else_and_switch => 2,
        ConditionalType::CU_GRAPH_COND_TYPE_SWITCH if has_else_and_switch => u32::MAX,
        ConditionalType::CU_GRAPH_COND_TYPE_IF | ConditionalType::CU_GRAPH_COND_TYPE_WHILE => 1,
        _ => 0,
    };
    let handle_count = world.graphs[world.root_of(graph)].conditions.len() as u64;
    ensure((1..=max_bodies).contains(&size) && (1..=handle_count).contains(&handle))?;
    let bodies = (0..size).map(|_| world.add_graph(Some(graph))).collect();
    Ok(Job::Conditional { handle, kind, bodies })
}

/// Returns the parameters of a kernel node. Their pointers point into the node.
pub(super) fn kernel_params(world: &mut World, node: Handle) -> Status<CUDA_KERNEL_NODE_PARAMS> {
    let Node { job, lent_parameters, .. } = world.nodes.get(node)?;
    let Job::Work { action: Action::Kernel { launch, module_token }, .. } = job else {
        return Err(INVALID_VALUE.into());
    };
    let is_its_module = |module: &&Module| ptr::eq(&*module.token, module_token.as_ptr());
    let mut modules = world.modules.iter().map(|(_, module)| module);
    let module = modules.find(is_its_module).ok_or(INVALID_VALUE)?;
    let values = launch.parameters.as_ptr().expose_provenance();
    let ranges = &launch.program.kernels[launch.kernel].parameters;
    *lent_parameters = ranges.iter().map(|range| values + range.start).collect();

    let mut params = CUDA_KERNEL_NODE_PARAMS::default();
    [params.gridDimX, params.gridDimY, params.gridDimZ] = launch.blocks;
    [params.blockDimX, params.blockDimY, params.blockDimZ] = launch.threads;
    params.func = ptr::without_provenance_mut(module.functions[launch.kernel]);
    params.sharedMemBytes = launch.dynamic_shared_bytes as u32;
    params.kernelParams = lent_parameters.as_mut_ptr().cast();
    Ok(params)
}

fn copy_params(node: &Node) -> Status<CUDA_MEMCPY3D> {
    let Job::Work { action: Action::Copy { to, from, len }, .. } = &node.job else {
        return Err(INVALID_VALUE.into());
    };
    let (Source::Mapped(from) | Source::Pageable(from)) = from else {
        return Err(INVALID_VALUE.into());
    };
    let (Target::Mapped(to) | Target::Pageable(to)) = to;
    Ok(CUDA_MEMCPY3D {
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        srcDevice: *from,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
        dstDevice: *to,
        WidthInBytes: *len,
        Height: 1,
        Depth: 1,
        ..Default::default()
    })
}

fn host_params(node: &Node) -> Status<CUDA_HOST_NODE_PARAMS> {
    let Job::Work { action: Action::Host(HostFunction::Plain { function, data }), .. } = node.job
    else {
        return Err(INVALID_VALUE.into());
    };
    let data = ptr::with_exposed_provenance_mut(data);
    Ok(CUDA_HOST_NODE_PARAMS { fn_: Some(function), userData: data })
}

fn fill_params(node: &Node) -> Status<CUDA_MEMSET_NODE_PARAMS> {
    let Job::Work { action: Action::Fill { to, pattern, len }, .. } = &node.job else {
        return Err(INVALID_VALUE.into());
    };
    let mut value = [0; 4];
    value[..pattern.len()].copy_from_slice(pattern);
    Ok(CUDA_MEMSET_NODE_PARAMS {
        dst: *to,
        pitch: 0,
        value: u32::from_le_bytes(value),
        elementSize: pattern.len() as u32,
        width: len / pattern.len(),
        height: 1,
    })
}
