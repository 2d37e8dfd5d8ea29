//! Contexts, and each thread's stack of them.

use std::ops::RangeInclusive;
use std::ptr;

use cuda_sys::driver::{CUcontext, CUctxCreateParams, CUexecAffinityParam, CUlimit, CUresult};

use super::{check_flags, offer, out, pools};
use crate::process::Locked;
use crate::report::{Failure, Status, ensure};
use crate::world::{Context, Handle, World};

pub(super) const PRIORITIES: RangeInclusive<i32> = -5..=0;
const INVALID_CONTEXT: CUresult = CUresult::CUDA_ERROR_INVALID_CONTEXT;

// The flags of a context say how the host waits and what is dumped, which no program can observe.
exports! { w;
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: i32)
        => out(context)?.set_handle(retain(w, device)?);
    cuDevicePrimaryCtxRelease_v2(device: i32) => release(w, device);
    cuDevicePrimaryCtxGetState(device: i32, flags: *mut u32, is_active: *mut i32) => {
        let primary = w.devices[w.device(device)?].primary;
        out(flags)?.set(0).and(out(is_active)?.set((w.contexts[primary].retains > 0).into()))
    };
    cuCtxCreate_v3(
        context: *mut CUcontext, _list: *mut CUexecAffinityParam, count: i32, _flags: u32,
        device: i32,
    )
        => out(context)?.set_handle(create(w, device, count != 0)?);
    cuCtxCreate_v4(
        context: *mut CUcontext, more: *mut CUctxCreateParams, _flags: u32, device: i32,
    ) => {
        let more = more.as_ref().copied().unwrap_or_default();
        let is_special = more.numExecAffinityParams != 0 || !more.cigParams.is_null();
        out(context)?.set_handle(create(w, device, is_special)?)
    };
    cuCtxDestroy_v2(context: CUcontext) => destroy(w, context.addr());
    cuCtxPushCurrent_v2(context: CUcontext) => push(w, context.addr());
    cuCtxPopCurrent_v2(context: *mut CUcontext) => {
        let popped = w.thread().contexts.pop().ok_or(INVALID_CONTEXT)?;
        offer(context, ptr::without_provenance_mut(popped))
    };
    cuCtxSetCurrent(context: CUcontext) => set_current(w, context.addr());
    cuCtxGetCurrent(context: *mut CUcontext)
        => out(context)?.set_handle(w.thread().contexts.last().copied().unwrap_or(0));
    cuCtxGetDevice(device: *mut i32) => out(device)?.set(current_device(w)?);
    cuCtxSynchronize() => synchronize(w);
    cuCtxGetStreamPriorityRange(least: *mut i32, greatest: *mut i32) => {
        w.current()?;
        offer(least, *PRIORITIES.end()).and(offer(greatest, *PRIORITIES.start()))
    };
    cuCtxGetLimit(value: *mut usize, which: CUlimit) => out(value)?.set(*limit(w, which)?.0);
    cuCtxSetLimit(which: CUlimit, value: usize) => {
        let (limit, most) = limit(w, which)?;
        ensure(value <= most).map(|()| *limit = value)
    };
    cuCtxEnablePeerAccess(peer: CUcontext, flags: u32)
        => check_flags(flags, 0, 0).and_then(|()| enable_peer_access(w, peer.addr()));
}

/// A limit of the current context, and the most that it can be. Both start as on an H100.
fn limit(world: &mut World, which: CUlimit) -> Status<(&mut usize, usize)> {
    let context = world.current()?;
    let (first, most) = match which {
        CUlimit::CU_LIMIT_STACK_SIZE => (1024, 511 << 10),
        CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE => (8_650_752, usize::MAX),
        CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE => (8 << 20, usize::MAX),
        CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT => (2048, usize::MAX),
        CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY => (64, 128),
        CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE => (9_830_400, 32_768_000),
        _ => return Err(CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT.into()),
    };
    Ok((world.contexts[context].limits.entry(which.0).or_insert(first), most))
}

fn enable_peer_access(world: &mut World, peer: Handle) -> Status {
    let (own, peer) = (world.current()?, world.usable(peer)?);
    if world.contexts[own].device == world.contexts[peer].device || !world.machine.has_peers {
        return Err(CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED.into());
    }
    if world.contexts[own].peers.contains(&peer) {
        return Err(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED.into());
    }
    world.contexts[own].peers.push(peer);
    Ok(())
}

fn retain(world: &mut World, device: i32) -> Status<Handle> {
    let primary = world.devices[world.device(device)?].primary;
    world.contexts[primary].retains += 1;
    Ok(primary)
}

fn release(world: &mut Locked, device: i32) -> Status {
    let primary = world.devices[world.device(device)?].primary;
    if world.contexts[primary].retains == 1 {
        drain(world, primary);
    }
    match world.contexts[primary].retains {
        0 => return Err(INVALID_CONTEXT.into()),
        1 => world.empty_context(primary)?,
        _ => world.contexts[primary].retains -= 1,
    }
    Ok(())
}

fn create(world: &mut World, device: i32, is_special: bool) -> Status<Handle> {
    if is_special {
        return Err(Failure::not_modelled("is given parameters, which are"));
    }
    let context = world.contexts.add(Context::new(world.device(device)?, false));
    world.thread().contexts.push(context);
    Ok(context)
}

fn destroy(world: &mut Locked, context: Handle) -> Status {
    ensure(context != 0)?;
    if world.contexts.get(context)?.is_primary {
        return Err(INVALID_CONTEXT.into());
    }
    drain(world, context);
    world.empty_context(context)?;
    world.thread().contexts.pop_if(|top| *top == context);
    world.contexts.remove(context).map(drop)
}

fn push(world: &mut World, context: Handle) -> Status {
    ensure(context != 0)?;
    world.contexts.get(context)?;
    world.thread().contexts.push(context);
    Ok(())
}

fn set_current(world: &mut World, context: Handle) -> Status {
    if context != 0 {
        world.contexts.get(context)?;
    }
    let stack = &mut world.thread().contexts;
    stack.pop();
    stack.extend((context != 0).then_some(context));
    Ok(())
}

/// Libraries ask this to learn whether there is a context, so having none is no report.
fn current_device(world: &mut World) -> Status<i32> {
    let context = *world.thread().contexts.last().ok_or(INVALID_CONTEXT)?;
    Ok(world.contexts.get(context)?.device as i32)
}

fn synchronize(world: &mut Locked) -> Status {
    let context = world.current()?;
    world.refuse_any_capture(context)?;
    for marker in world.mark_context(context) {
        world.wait_for(&marker);
        world.is_seen_reached(&marker);
    }
    pools::release_beyond_thresholds(world);
    world.usable(context).map(drop)
}

/// Waits for the context's work, as the driver does before it frees something. Since `cuda.h` does
/// not promise that, it orders nothing.
pub(super) fn drain(world: &mut Locked, context: Handle) {
    world.mark_context(context).iter().for_each(|marker| world.wait_for(marker));
}
