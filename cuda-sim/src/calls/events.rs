//! Events.

use cuda_sys::driver::{CUevent, CUevent_flags, CUresult, CUstream};

use super::shared_events::{self, Ticket};
use super::{check_flags, out, streams};
use crate::ReportKind;
use crate::memory::{Home, Purpose, SharedFile};
use crate::process::Locked;
use crate::report::{Failure, INVALID_HANDLE, INVALID_VALUE, Status, ensure};
use crate::world::{Event, Handle, Job, Marker, Recording, World};

const NOT_READY: CUresult = CUresult::CUDA_ERROR_NOT_READY;

exports! { w;
    cuEventCreate(event: *mut CUevent, flags: u32) => out(event)?.set_handle(create(w, flags)?);
    cuEventDestroy_v2(event: CUevent)
        => context_of(w, event.addr()).and_then(|_| w.events.remove(event.addr()).map(drop));
    cuEventRecord(event: CUevent, stream: CUstream) => record(w, event.addr(), stream.addr());
    cuEventRecordWithFlags(event: CUevent, stream: CUstream, flags: u32)
        => match check_flags(flags, 1, 1).map(|()| flags)? {
            0 => record(w, event.addr(), stream.addr()),
            _ => add_node(w, stream.addr(), event.addr(), Job::Record),
        };
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32)
        => match check_flags(flags, 1, 1).map(|()| flags)? {
            0 => wait(w, stream.addr(), event.addr()),
            _ => add_node(w, stream.addr(), event.addr(), Job::Wait),
        };
    cuEventQuery(event: CUevent) => query(w, event.addr());
    cuEventSynchronize(event: CUevent) => synchronize(w, event.addr());
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent)
        => out(milliseconds)?.set(elapsed(w, [start.addr(), end.addr()])?);
    cuEventElapsedTime_v2(milliseconds: *mut f32, start: CUevent, end: CUevent)
        => out(milliseconds)?.set(elapsed(w, [start.addr(), end.addr()])?);
}

pub(super) fn context_of(world: &mut World, event: Handle) -> Status<Handle> {
    let context = world.events.get(event)?.context;
    world.usable(context)
}

fn create(world: &mut World, flags: u32) -> Status<Handle> {
    let context = world.current()?;
    check_flags(flags, 0b111, 0b111)?;
    let has_timing = flags & CUevent_flags::CU_EVENT_DISABLE_TIMING.0 == 0;
    let is_shared = flags & CUevent_flags::CU_EVENT_INTERPROCESS.0 != 0;
    ensure(!(is_shared && has_timing))?;
    let file = is_shared.then(|| SharedFile::create(Purpose::Event, Home::Host)).transpose()?;
    let shared = file.map(|file| (file, 0));
    Ok(world.events.add(Event { context, has_timing, recording: Recording::Never, shared }))
}

/// For an event that is external to a capture.
fn add_node(
    world: &mut World,
    stream: Handle,
    event: Handle,
    job: fn(Handle) -> Job<Handle>,
) -> Status {
    let (_, stream) = (context_of(world, event)?, world.stream(stream)?);
    world.captured(stream)?.ok_or(CUresult::CUDA_ERROR_ILLEGAL_STATE)?;
    world.capture(stream, job(event), false)
}

fn record(world: &mut World, event: Handle, stream: Handle) -> Status {
    let (context, stream) = (context_of(world, event)?, world.stream(stream)?);
    if context != world.streams[stream].context {
        let message = "is given an event and a stream of different contexts";
        return Err(Failure::new(INVALID_HANDLE, ReportKind::WrongContext, message));
    }
    shared_events::publish(world, event, stream)?;
    world.events[event].recording = match world.captured(stream)? {
        Some(captured) => Recording::Captured(captured),
        None => Recording::Queued(world.ordered_queue(stream).map(|queue| world.mark(queue))?),
    };
    Ok(())
}

fn wait(world: &mut World, stream: Handle, event: Handle) -> Status {
    let (_, stream) = (context_of(world, event)?, world.stream(stream)?);
    if let Some(ticket) = Ticket::foreign(&world.events[event]) {
        return ticket.queue_wait(world, stream);
    }
    match (world.events[event].recording.clone(), world.captured(stream)?) {
        (Recording::Captured(captured), _) => return world.join_capture(stream, captured),
        (Recording::Queued(marker), None) => {
            let queue = world.ordered_queue(stream)?;
            world.await_marker(queue, marker);
        }
        (Recording::Queued(_), Some(captured)) => {
            let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
            return Err(world.spoil(
                captured.capture,
                code,
                "makes a capture wait for work outside it",
            ));
        }
        (Recording::Never, _) => {}
    }
    Ok(())
}

/// The event's latest recording, for the host to ask about or to wait for.
fn watched(world: &mut World, event: Handle) -> Status<Option<Marker>> {
    context_of(world, event)?;
    match world.events[event].recording.clone() {
        Recording::Never => Ok(None),
        Recording::Queued(marker) => world.refuse_unsafe().map(|()| Some(marker)),
        Recording::Captured(captured) => {
            let is_open = world.captures.contains_key(&captured.capture);
            let code = if is_open { CUresult::CUDA_ERROR_CAPTURED_EVENT } else { INVALID_VALUE };
            Err(world.spoil(
                captured.capture,
                code,
                "is given an event that was recorded in a capture",
            ))
        }
    }
}

fn query(world: &mut World, event: Handle) -> Status {
    world.pass_query();
    let marker = watched(world, event)?;
    let is_reached = match Ticket::foreign(&world.events[event]) {
        Some(ticket) => ticket.is_reached(),
        None => marker.is_none_or(|marker| world.is_seen_reached(&marker)),
    };
    if is_reached { Ok(()) } else { Err(NOT_READY.into()) }
}

fn synchronize(world: &mut Locked, event: Handle) -> Status {
    let context = context_of(world, event)?;
    if let Some(ticket) = Ticket::foreign(&world.events[event]) {
        world.poll(|| ticket.is_reached());
        return Ok(());
    }
    watched(world, event)?.map_or(Ok(()), |marker| streams::await_marker(world, &marker, context))
}

fn elapsed(world: &mut World, events: [Handle; 2]) -> Status<f32> {
    world.pass_query();
    let [start, end] = events.map(|event| {
        let marker = watched(world, event)?.filter(|_| world.events[event].has_timing);
        Status::Ok(marker.ok_or(INVALID_HANDLE)?)
    });
    let [start, end] = [start?, end?].map(|marker| marker.get().map(|reached| reached.time as f64));
    Ok(((end.ok_or(NOT_READY)? - start.ok_or(NOT_READY)?) / 1e6) as f32)
}
