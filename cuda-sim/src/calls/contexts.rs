//! The calls for contexts, and for each thread's stack of contexts.

use std::ptr;

use cuda_sys::driver::{CUcontext, CUctxCreateParams, CUexecAffinityParam, CUresult};

use super::arguments::{check_flags, output, write_optional};
use super::entry::exports;
use super::settings::check_context_flags;
use super::streams::PRIORITIES;
use super::waits::{drain_context, wait_for_markers};
use crate::process::Locked;
use crate::report::{Failure, Status, ensure};
use crate::table::Handle;
use crate::world::{Context, World};

const INVALID_CONTEXT: CUresult = CUresult::CUDA_ERROR_INVALID_CONTEXT;

exports!(
    fn cuDevicePrimaryCtxRetain(world: _, context: *mut CUcontext, device: i32) {
        let context = output(context)?;
        let primary = world.devices[world.device(device)?].primary;
        world.contexts[primary].retains += 1;
        context.set_handle(primary)
    }

    fn cuDevicePrimaryCtxRelease_v2(world: _, device: i32) {
        let primary = world.devices[world.device(device)?].primary;
        if world.contexts[primary].retains == 1 {
            drain_context(world, primary);
        }
        // Other threads may have changed the count during the wait.
        match world.contexts[primary].retains {
            0 => return Err(INVALID_CONTEXT.into()),
            1 => world.reset_context(primary)?,
            _ => world.contexts[primary].retains -= 1,
        }
        Ok(())
    }

    fn cuDevicePrimaryCtxGetState(world: _, device: i32, flags: *mut u32, is_active: *mut i32) {
        let primary = world.devices[world.device(device)?].primary;
        output(flags)?.set(world.contexts[primary].flags)?;
        output(is_active)?.set((world.contexts[primary].retains > 0).into())
    }

    /// Destroys everything in the context, but keeps its reference count.
    fn cuDevicePrimaryCtxReset_v2(world: _, device: i32) {
        let primary = world.devices[world.device(device)?].primary;
        drain_context(world, primary);
        let retains = world.contexts[primary].retains;
        world.reset_context(primary)?;
        world.contexts[primary].retains = retains;
        Ok(())
    }

    fn cuCtxCreate_v2(world: _, context: *mut CUcontext, flags: u32, device: i32) {
        output(context)?.set_handle(create(world, device, flags, false)?)
    }

    fn cuCtxCreate_v3(
        world: _,
        context: *mut CUcontext,
        _affinities: *mut CUexecAffinityParam,
        affinity_count: i32,
        flags: u32,
        device: i32,
    ) {
        output(context)?.set_handle(create(world, device, flags, affinity_count != 0)?)
    }

    fn cuCtxCreate_v4(
        world: _,
        context: *mut CUcontext,
        params: *mut CUctxCreateParams,
        flags: u32,
        device: i32,
    ) {
        let params = params.as_ref().copied().unwrap_or_default();
        let has_params = params.numExecAffinityParams != 0 || !params.cigParams.is_null();
        output(context)?.set_handle(create(world, device, flags, has_params)?)
    }

    fn cuCtxDestroy_v2(world: _, context: CUcontext) {
        let context = context.addr();
        ensure(context != 0)?;
        if world.contexts.get(context)?.is_primary {
            return Err(INVALID_CONTEXT.into());
        }
        drain_context(world, context);
        world.reset_context(context)?;
        world.thread().contexts.pop_if(|current| *current == context);
        world.contexts.remove(context).map(drop)
    }

    fn cuCtxPushCurrent_v2(world: _, context: CUcontext) {
        ensure(!context.is_null())?;
        world.contexts.get(context.addr())?;
        world.thread().contexts.push(context.addr());
        Ok(())
    }

    fn cuCtxPopCurrent_v2(world: _, context: *mut CUcontext) {
        let popped = world.thread().contexts.pop().ok_or(INVALID_CONTEXT)?;
        write_optional(context, ptr::without_provenance_mut(popped));
        Ok(())
    }

    /// Replaces the top of the stack. A null context only pops it.
    fn cuCtxSetCurrent(world: _, context: CUcontext) {
        if !context.is_null() {
            world.contexts.get(context.addr())?;
        }
        let stack = &mut world.thread().contexts;
        stack.pop();
        if !context.is_null() {
            stack.push(context.addr());
        }
        Ok(())
    }

    fn cuCtxGetCurrent(world: _, context: *mut CUcontext) {
        output(context)?.set_handle(world.thread().contexts.last().copied().unwrap_or(0))
    }

    /// Libraries call this to learn whether a context is current, so having none is not reported.
    fn cuCtxGetDevice(world: _, device: *mut i32) {
        let device = output(device)?;
        let context = *world.thread().contexts.last().ok_or(INVALID_CONTEXT)?;
        device.set(world.contexts.get(context)?.device as i32)
    }

    fn cuCtxGetDevice_v2(world: _, device: *mut i32, context: CUcontext) {
        let context = given_or_current(world, context)?;
        output(device)?.set(world.contexts[context].device as i32)
    }

    fn cuCtxSynchronize(world: _) {
        synchronize(world, ptr::null_mut())
    }

    fn cuCtxSynchronize_v2(world: _, context: CUcontext) {
        synchronize(world, context)
    }

    fn cuCtxGetStreamPriorityRange(world: _, least: *mut i32, greatest: *mut i32) {
        world.current_context()?;
        write_optional(least, *PRIORITIES.end());
        write_optional(greatest, *PRIORITIES.start());
        Ok(())
    }

    fn cuCtxEnablePeerAccess(world: _, peer: CUcontext, flags: u32) {
        check_flags(flags, 0, 0)?;
        let context = world.current_context()?;
        let peer = world.usable_context(peer.addr())?;
        let is_same_device = world.contexts[context].device == world.contexts[peer].device;
        if is_same_device || !world.config.has_peer_access {
            return Err(CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED.into());
        }
        if world.contexts[context].peers.contains(&peer) {
            return Err(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED.into());
        }
        world.contexts[context].peers.push(peer);
        Ok(())
    }
);

/// Creates a context, and makes it current.
fn create(world: &mut World, device: i32, flags: u32, has_params: bool) -> Status<Handle> {
    if has_params {
        return Err(Failure::not_modelled("execution affinity and CIG parameters"));
    }
    check_context_flags(flags)?;
    let context = world.contexts.add(Context::new(world.device(device)?, false));
    world.contexts[context].flags = flags;
    world.thread().contexts.push(context);
    Ok(context)
}

/// Returns `context`, or the current context if that is null.
fn given_or_current(world: &mut World, context: CUcontext) -> Status<Handle> {
    if context.is_null() { world.current_context() } else { world.usable_context(context.addr()) }
}

fn synchronize(world: &mut Locked, context: CUcontext) -> Status {
    let context = given_or_current(world, context)?;
    world.check_context_not_captured(context)?;
    world.observe_removed_queues(context);
    let markers = world.enqueue_context_markers(context);
    wait_for_markers(world, &markers, context)
}
