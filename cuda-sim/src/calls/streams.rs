//! Streams and host functions.

use std::ffi::c_void;
use std::ptr;

use cuda_sys::driver::{CUcontext, CUgreenCtx, CUhostFn, CUresult, CUstream, CUstreamCallback};

use super::contexts::PRIORITIES;
use super::{check_flags, offer, out, pools};
use crate::process::Locked;
use crate::report::{INVALID_HANDLE, INVALID_VALUE, Status};
use crate::world::{Action, Handle, HostFunction, Marker, Role, Stream, World};

exports! { w;
    cuStreamCreate(stream: *mut CUstream, flags: u32)
        => out(stream)?.set_handle(create(w, flags, 0)?);
    cuStreamCreateWithPriority(stream: *mut CUstream, flags: u32, priority: i32)
        => out(stream)?.set_handle(create(w, flags, priority)?);
    cuStreamDestroy_v2(stream: CUstream) => destroy(w, stream.addr());
    cuStreamGetPriority(stream: CUstream, priority: *mut i32)
        => out(priority)?.set(get(w, stream)?.priority);
    cuStreamGetFlags(stream: CUstream, flags: *mut u32)
        => out(flags)?.set((!get(w, stream)?.is_blocking).into());
    cuStreamGetId(stream: CUstream, id: *mut u64) => out(id)?.set(get(w, stream)?.queue);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext)
        => out(context)?.set_handle(get(w, stream)?.context);
    cuStreamGetCtx_v2(stream: CUstream, context: *mut CUcontext, green: *mut CUgreenCtx)
        => out(context)?.set_handle(get(w, stream)?.context).and(offer(green, ptr::null_mut()));
    cuStreamQuery(stream: CUstream) => query(w, stream.addr());
    cuStreamSynchronize(stream: CUstream) => synchronize(w, stream.addr());
    cuLaunchHostFunc(stream: CUstream, function: CUhostFn, data: *mut c_void) => {
        let (function, data) = (function.ok_or(INVALID_VALUE)?, data.expose_provenance());
        let stream = w.stream(stream.addr())?;
        w.submit(stream, "a host function", Action::Host(HostFunction::Plain(function, data)))
    };
    cuStreamAddCallback(
        stream: CUstream, function: CUstreamCallback, data: *mut c_void, flags: u32,
    ) => {
        check_flags(flags, 0, 0)?;
        let (function, data) = (function.ok_or(INVALID_VALUE)?, data.expose_provenance());
        let function = HostFunction::Callback(function, stream.addr(), data);
        let stream = w.stream(stream.addr())?;
        w.refuse_captured(stream)?;
        w.submit(stream, "a callback", Action::Host(function))
    };
}

fn get(world: &mut World, stream: CUstream) -> Status<&Stream> {
    let stream = world.stream(stream.addr())?;
    Ok(&world.streams[stream])
}

fn create(world: &mut World, flags: u32, priority: i32) -> Status<Handle> {
    let context = world.current()?;
    create_in(world, context, flags, priority)
}

pub(super) fn create_in(
    world: &mut World,
    context: Handle,
    flags: u32,
    priority: i32,
) -> Status<Handle> {
    check_flags(flags, 1, 1)?;
    let priority = priority.clamp(*PRIORITIES.start(), *PRIORITIES.end());
    Ok(world.add_stream(context, Role::Created, flags == 0, priority))
}

fn destroy(world: &mut World, handle: Handle) -> Status {
    match world.stream(handle)? == handle {
        true => world.remove_stream(handle),
        false => Err(INVALID_HANDLE.into()),
    }
}

/// The stream that `handle` means, for the host to ask about or to wait for.
fn watched(world: &mut World, handle: Handle) -> Status<Handle> {
    let stream = world.stream(handle)?;
    world.refuse_captured(stream)?;
    world.refuse_unsafe().map(|()| stream)
}

fn query(world: &mut World, handle: Handle) -> Status {
    world.pass_query();
    let stream = watched(world, handle)?;
    match world.is_seen_idle(world.streams[stream].queue) {
        true => Ok(()),
        false => Err(CUresult::CUDA_ERROR_NOT_READY.into()),
    }
}

fn synchronize(world: &mut Locked, handle: Handle) -> Status {
    let stream = watched(world, handle)?;
    finish(world, stream)
}

/// Waits for all the work of a stream that is not captured.
pub(super) fn finish(world: &mut Locked, stream: Handle) -> Status {
    let (context, queue) = (world.streams[stream].context, world.ordered_queue(stream)?);
    let marker = world.mark(queue);
    await_marker(world, &marker, context)
}

pub(super) fn await_marker(world: &mut Locked, marker: &Marker, context: Handle) -> Status {
    world.wait_for(marker);
    world.is_seen_reached(marker);
    pools::release_beyond_thresholds(world);
    world.usable(context).map(drop)
}
