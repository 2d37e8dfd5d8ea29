//! Executable graphs.

use std::ptr;
use std::sync::Arc;

use cuda_sys::driver::{
    CUgraph, CUgraphExec, CUgraphExecUpdateResult as Reason, CUgraphExecUpdateResultInfo,
    CUgraphNode, CUgraphNodeParams, CUgraphNodeType as Type, CUresult, CUstream,
};

use super::{array, check_flags, nodes, out};
use crate::report::{Failure, INVALID_VALUE, Status, ensure};
use crate::world::{Executable, Handle, Job, Step, World};
use crate::{Report, ReportKind};

exports! { w;
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64) => {
        // Priorities make no difference here.
        check_flags(flags, 0b1111, 0b1000)?;
        out(executable)?.set_handle(instantiate(w, graph.addr())?)
    };
    cuGraphExecDestroy(executable: CUgraphExec)
        => w.executables.remove(executable.addr()).map(drop);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream)
        => launch(w, executable.addr(), stream.addr());
    cuGraphUpload(executable: CUgraphExec, stream: CUstream)
        => follow_latest(w, executable.addr(), stream.addr()).map(drop);
    cuGraphExecUpdate_v2(
        executable: CUgraphExec, graph: CUgraph, info: *mut CUgraphExecUpdateResultInfo,
    ) => {
        let (info, outcome) = (out(info)?, change(w, executable.addr(), |w| {
            update(w, executable.addr(), graph.addr())
        })?);
        let (result, node) = outcome.err().unwrap_or((Reason::CU_GRAPH_EXEC_UPDATE_SUCCESS, 0));
        let (node, none) = (ptr::without_provenance_mut(node), ptr::null_mut());
        info.set(CUgraphExecUpdateResultInfo { result, errorNode: node, errorFromNode: none })?;
        Ok(outcome.map_err(|_| CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)?)
    };
    cuGraphExecNodeSetParams(
        executable: CUgraphExec, node: CUgraphNode, params: *mut CUgraphNodeParams,
    ) => {
        let job = nodes::replacement(w, node.addr(), &array(params, 1)?[0])?;
        change(w, executable.addr(), |w| set(w, executable.addr(), node.addr(), &job))
    };
    cuGraphNodeSetEnabled(executable: CUgraphExec, node: CUgraphNode, is_enabled: u32) => {
        let step = step(w, executable.addr(), node.addr())?;
        // Kernels, copies and fills are the first three.
        ensure(step.job.type_().0 <= Type::CU_GRAPH_NODE_TYPE_MEMSET.0)?;
        step.is_enabled = is_enabled != 0;
        if !step.is_enabled && step.job.type_() == Type::CU_GRAPH_NODE_TYPE_MEMSET {
            report_defect(w, "a fill is disabled, so later nodes no longer wait for earlier work");
        }
        Ok(())
    };
}

fn instantiate(world: &mut World, graph: Handle) -> Status<Handle> {
    let (context, plan) = (world.current()?, world.plan(graph)?.into());
    let conditions = world.graphs[graph].conditions.clone();
    if !conditions.is_empty() && world.executables.iter().any(|(_, e)| e.graph == Some(graph)) {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED.into());
    }
    Ok(world.executables.add(Executable {
        context,
        graph: Some(graph),
        plan,
        conditions,
        latest: None,
    }))
}

/// The queue of `stream`, made to wait for the executable's latest launch.
fn follow_latest(world: &mut World, executable: Handle, stream: Handle) -> Status<u64> {
    let stream = world.stream(stream)?;
    let found = world.executables.get(executable)?;
    let (context, plan, latest) = (found.context, found.plan.clone(), found.latest.clone());
    world.refuse_captured(stream)?;
    if context != world.streams[stream].context {
        let message = "is given a graph and a stream of different contexts";
        return Err(Failure::new(INVALID_VALUE, ReportKind::WrongContext, message));
    }
    world.check_plan(&plan)?;
    let queue = world.ordered_queue(stream)?;
    latest.into_iter().for_each(|latest| world.await_marker(queue, latest));
    Ok(queue)
}

fn launch(world: &mut World, executable: Handle, stream: Handle) -> Status {
    let queue = follow_latest(world, executable, stream)?;
    let found = &world.executables[executable];
    let (plan, conditions) = (found.plan.clone(), Arc::new(found.conditions.clone().into()));
    world.queue_plan(&plan, &conditions, queue);
    world.executables[executable].latest = Some(world.mark(queue));
    Ok(())
}

fn report_defect(world: &mut World, message: &str) {
    world.report(Report::new(ReportKind::DriverDefect, message.into()));
}

/// Calls `change`, and reports if that gives the executable a new fill of 2-byte elements.
fn change<R>(
    world: &mut World,
    executable: Handle,
    change: impl FnOnce(&mut World) -> Status<R>,
) -> Status<R> {
    let old = world.executables.get(executable)?.plan.clone();
    let outcome = change(world)?;
    if world.executables[executable].plan.has_other_two_byte_fill(&old) {
        report_defect(
            world,
            "a node is changed to a 2-byte fill, whose bytes later launches mix up",
        );
    }
    Ok(outcome)
}

fn update(
    world: &mut World,
    executable: Handle,
    graph: Handle,
) -> Status<Result<(), (Reason, Handle)>> {
    let new = world.plan(graph)?;
    let (conditions, executable) =
        (world.graphs[graph].conditions.clone(), world.executables.get(executable)?);
    let updated = executable.plan.updated(&new);
    Ok(updated.map(|plan| (executable.plan, executable.conditions) = (plan.into(), conditions)))
}

/// Queued launches keep the plan that they had.
fn step(world: &mut World, executable: Handle, node: Handle) -> Status<&mut Step> {
    world.nodes.get(node)?;
    Ok(Arc::make_mut(&mut world.executables.get(executable)?.plan)
        .find(node)
        .ok_or(INVALID_VALUE)?)
}

fn set(world: &mut World, executable: Handle, node: Handle, job: &Job<Handle>) -> Status {
    let job = job.map(|&child| {
        let plan = world.plan(child);
        world.remove_graph(child).and(plan.map(Arc::new))
    })?;
    let step = step(world, executable, node)?;
    step.job = step.job_after(&job, node).map_err(|_| INVALID_VALUE)?;
    Ok(())
}
