//! The parameters of nodes.

use std::{mem, ptr};

use cuda_sys::driver::{
    CUDA_CONDITIONAL_NODE_PARAMS, CUDA_HOST_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D,
    CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphConditionalNodeType as Branching, CUgraphNode,
    CUgraphNodeParams, CUgraphNodeType as Type, CUkernelNodeAttrID, CUkernelNodeAttrValue,
    CUmemorytype,
};

use super::{array, compound_copies, copies, launches, out};
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Action, Handle, HostFunction, Job, Node, Source, Target, World};

exports! { w;
    cuGraphNodeGetType(node: CUgraphNode, type_: *mut Type)
        => out(type_)?.set(w.nodes.get(node.addr())?.job.type_());
    cuGraphNodeSetParams(node: CUgraphNode, params: *mut CUgraphNodeParams) => {
        let job = replacement(w, node.addr(), &array(params, 1)?[0])?;
        let old = mem::replace(&mut w.nodes[node.addr()].job, job);
        old.inner().iter().try_for_each(|&inner| w.remove_graph(inner))
    };
    cuGraphKernelNodeSetAttribute(
        node: CUgraphNode, id: CUkernelNodeAttrID, value: *const CUkernelNodeAttrValue,
    ) => {
        ensure(w.nodes.get(node.addr())?.job.type_() == Type::CU_GRAPH_NODE_TYPE_KERNEL)?;
        array(value, 1).and(launches::check_attribute(id))
    };
    // The attributes that are modelled make no difference, and read as if they were not set.
    cuGraphKernelNodeGetAttribute(
        node: CUgraphNode, _id: CUkernelNodeAttrID, value: *mut CUkernelNodeAttrValue,
    ) => {
        ensure(w.nodes.get(node.addr())?.job.type_() == Type::CU_GRAPH_NODE_TYPE_KERNEL)?;
        out(value)?.set(mem::zeroed())
    };
    cuGraphKernelNodeGetParams_v2(node: CUgraphNode, params: *mut CUDA_KERNEL_NODE_PARAMS)
        => out(params)?.set(kernel_params(w, node.addr())?);
    cuGraphMemcpyNodeGetParams(node: CUgraphNode, params: *mut CUDA_MEMCPY3D)
        => out(params)?.set(copy_params(w.nodes.get(node.addr())?)?);
    cuGraphMemsetNodeGetParams(node: CUgraphNode, params: *mut CUDA_MEMSET_NODE_PARAMS)
        => out(params)?.set(fill_params(w.nodes.get(node.addr())?)?);
    cuGraphHostNodeGetParams(node: CUgraphNode, params: *mut CUDA_HOST_NODE_PARAMS)
        => out(params)?.set(host_params(w.nodes.get(node.addr())?)?);
    cuGraphChildGraphNodeGetGraph(node: CUgraphNode, graph: *mut CUgraph) => {
        let job = &w.nodes.get(node.addr())?.job;
        let &Job::Child(child) = job else { return Err(INVALID_VALUE.into()) };
        out(graph)?.set_handle(child)
    };
}

/// What a node of `graph` with these parameters does. Its inner graphs are new.
///
/// # Safety
///
/// The parameters must be as `cuda.h` requires for their type.
pub(super) unsafe fn job(
    world: &mut World,
    graph: Handle,
    params: &CUgraphNodeParams,
) -> Status<Job<Handle>> {
    let p = &params.__bindgen_anon_1;
    // SAFETY: the type says which member is set, and the caller vouches for its pointers.
    let (what, action) = unsafe {
        match params.type_ {
            Type::CU_GRAPH_NODE_TYPE_KERNEL => {
                let k = &p.kernel;
                let shape =
                    [[k.gridDimX, k.gridDimY, k.gridDimZ], [k.blockDimX, k.blockDimY, k.blockDimZ]];
                launches::action(
                    world,
                    k.func.addr(),
                    shape,
                    k.sharedMemBytes,
                    [k.kernelParams, k.extra],
                )?
            }
            Type::CU_GRAPH_NODE_TYPE_MEMCPY => {
                let (to, from, len) = compound_copies::only_row(&p.memcpy.copyParams)?;
                copies::unstaged(world, to, from, len)?
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET if p.memset.height > 1 => {
                return Err(Failure::not_modelled("is given a fill of several rows, which is"));
            }
            Type::CU_GRAPH_NODE_TYPE_MEMSET => {
                let (fill, size) = (&p.memset, p.memset.elementSize as usize);
                ensure(matches!(size, 1 | 2 | 4) && fill.width > 0)?;
                copies::fill_action(world, fill.dst, &fill.value.to_le_bytes()[..size], fill.width)?
            }
            Type::CU_GRAPH_NODE_TYPE_HOST => {
                let (function, data) =
                    (p.host.fn_.ok_or(INVALID_VALUE)?, p.host.userData.expose_provenance());
                ("a host function".into(), Action::Host(HostFunction::Plain(function, data)))
            }
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                return event(world, p.eventRecord.event.addr()).map(Job::Record);
            }
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                return event(world, p.eventWait.event.addr()).map(Job::Wait);
            }
            Type::CU_GRAPH_NODE_TYPE_GRAPH => {
                let child = world.clone_graph(p.graph.graph.addr())?;
                world.graphs[child].parent = Some(graph);
                return Ok(Job::Child(child));
            }
            Type::CU_GRAPH_NODE_TYPE_CONDITIONAL => {
                return conditional(world, graph, &p.conditional);
            }
            Type::CU_GRAPH_NODE_TYPE_EMPTY => return Ok(Job::Empty),
            other => return Err(Failure::not_modelled(&format!("is given {other:?}, which is"))),
        }
    };
    Ok(world.job(what, action))
}

/// As [`job`], for a node that is there.
///
/// # Safety
///
/// As [`job`].
pub(super) unsafe fn replacement(
    world: &mut World,
    node: Handle,
    params: &CUgraphNodeParams,
) -> Status<Job<Handle>> {
    let node = world.nodes.get(node)?;
    let (graph, type_) = (node.graph, node.job.type_());
    ensure(params.type_ == type_ && type_ != Type::CU_GRAPH_NODE_TYPE_CONDITIONAL)?;
    // SAFETY: the caller vouches for them.
    unsafe { job(world, graph, params) }
}

fn event(world: &mut World, event: Handle) -> Status<Handle> {
    world.events.get(event).map(|_| event)
}

fn conditional(
    world: &mut World,
    graph: Handle,
    params: &CUDA_CONDITIONAL_NODE_PARAMS,
) -> Status<Job<Handle>> {
    let &CUDA_CONDITIONAL_NODE_PARAMS { handle, type_: kind, size, .. } = params;
    let most = match (kind, world.machine.driver_version >= 12_080) {
        (Branching::CU_GRAPH_COND_TYPE_WHILE, _) | (Branching::CU_GRAPH_COND_TYPE_IF, false) => 1,
        (Branching::CU_GRAPH_COND_TYPE_IF, true) => 2,
        (Branching::CU_GRAPH_COND_TYPE_SWITCH, true) => u32::MAX,
        _ => 0,
    };
    let handles = world.graphs[world.root_of(graph)].conditions.len() as u64;
    ensure((1..=most).contains(&size) && (1..=handles).contains(&handle))?;
    Ok(Job::Conditional {
        handle,
        kind,
        bodies: (0..size).map(|_| world.add_graph(Some(graph))).collect(),
    })
}

fn kernel_params(world: &mut World, node: Handle) -> Status<CUDA_KERNEL_NODE_PARAMS> {
    let Node { job: Job::Work { action: Action::Kernel(launch, life), .. }, lent, .. } =
        world.nodes.get(node)?
    else {
        return Err(INVALID_VALUE.into());
    };
    let mut modules = world.modules.iter().map(|(_, module)| module);
    let module =
        modules.find(|module| ptr::eq(&*module.life, life.as_ptr())).ok_or(INVALID_VALUE)?;
    let (parameters, first) =
        (&launch.program.kernels[launch.kernel].parameters, launch.parameters.as_ptr());
    *lent = parameters.iter().map(|range| first.expose_provenance() + range.start).collect();

    let mut params = CUDA_KERNEL_NODE_PARAMS::default();
    [params.gridDimX, params.gridDimY, params.gridDimZ] = launch.blocks;
    [params.blockDimX, params.blockDimY, params.blockDimZ] = launch.threads;
    params.func = ptr::without_provenance_mut(module.functions[launch.kernel]);
    (params.sharedMemBytes, params.kernelParams) =
        (launch.dynamic_shared_bytes as u32, lent.as_mut_ptr().cast());
    Ok(params)
}

fn copy_params(node: &Node) -> Status<CUDA_MEMCPY3D> {
    let Job::Work {
        action: Action::Copy { to, from: Source::Known(from) | Source::Pageable(from), len },
        ..
    } = &node.job
    else {
        return Err(INVALID_VALUE.into());
    };
    let (mut params, Target::Known(to) | Target::Pageable(to)) = (CUDA_MEMCPY3D::default(), to);
    (params.srcMemoryType, params.srcDevice) = (CUmemorytype::CU_MEMORYTYPE_UNIFIED, *from);
    (params.dstMemoryType, params.dstDevice) = (CUmemorytype::CU_MEMORYTYPE_UNIFIED, *to);
    (params.WidthInBytes, params.Height, params.Depth) = (*len, 1, 1);
    Ok(params)
}

fn host_params(node: &Node) -> Status<CUDA_HOST_NODE_PARAMS> {
    let Job::Work { action: Action::Host(HostFunction::Plain(function, data)), .. } = node.job
    else {
        return Err(INVALID_VALUE.into());
    };
    Ok(CUDA_HOST_NODE_PARAMS {
        fn_: Some(function),
        userData: ptr::with_exposed_provenance_mut(data),
    })
}

fn fill_params(node: &Node) -> Status<CUDA_MEMSET_NODE_PARAMS> {
    let Job::Work { action: Action::Fill { to, pattern, len }, .. } = &node.job else {
        return Err(INVALID_VALUE.into());
    };
    let value = pattern.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
    let (width, size) = (len / pattern.len(), pattern.len() as u32);
    Ok(CUDA_MEMSET_NODE_PARAMS { dst: *to, pitch: 0, value, elementSize: size, width, height: 1 })
}
