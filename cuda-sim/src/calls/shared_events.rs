//! Events that several processes have. Recordings are numbered, and host functions publish and
//! await those numbers.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{process, thread};

use cuda_sys::driver::{CUevent, CUipcEventHandle, CUresult};

use super::{events, out};
use crate::memory::{Purpose, SharedFile};
use crate::report::{Failure, INVALID_HANDLE, Status};
use crate::world::{Action, Event, Handle, HostFunction, Recording, World};

exports! { w;
    cuIpcGetEventHandle(handle: *mut CUipcEventHandle, event: CUevent) => {
        events::context_of(w, event.addr())?;
        let (shared, _) = w.events[event.addr()].shared.as_ref().ok_or(INVALID_HANDLE)?;
        let mut words = [0; 16];
        words[..2].copy_from_slice(&shared.name());
        out(handle.cast::<[u32; 16]>())?.set(words)
    };
    cuIpcOpenEventHandle(event: *mut CUevent, handle: CUipcEventHandle) => {
        let word = |bytes: [c_char; 4]| u32::from_ne_bytes(bytes.map(|byte| byte as u8));
        let (words, _) = handle.reserved.as_chunks();
        out(event)?.set_handle(open(w, [words[0], words[1]].map(word))?)
    };
}

fn open(world: &mut World, name: [u32; 2]) -> Status<Handle> {
    let context = world.current()?;
    if name[0] == process::id() {
        return Err(CUresult::CUDA_ERROR_INVALID_CONTEXT.into());
    }
    let shared = Some((SharedFile::open(Purpose::Event, name)?, 0));
    Ok(world.events.add(Event { context, has_timing: false, recording: Recording::Never, shared }))
}

/// One recording of a shared event.
pub(super) struct Ticket(Arc<SharedFile>, u64);

impl Ticket {
    /// The event's latest recording, if that was made through another handle.
    pub(super) fn foreign(event: &Event) -> Option<Self> {
        let (shared, own) = event.shared.as_ref()?;
        let latest = shared.header().recorded.load(SeqCst);
        (latest != *own).then(|| Self(shared.clone(), latest))
    }

    pub(super) fn is_reached(&self) -> bool {
        self.0.header().reached.load(SeqCst) >= self.1
    }

    /// Has `stream` wait for it.
    pub(super) fn queue_wait(self, world: &mut World, stream: Handle) -> Status {
        self.queue(world, stream, |ticket| {
            while !ticket.is_reached() {
                thread::sleep(Duration::from_millis(1));
            }
        })
    }

    fn queue(self, world: &mut World, stream: Handle, work: fn(&Self)) -> Status {
        unsafe extern "C" fn call(data: *mut c_void) {
            // SAFETY: it is the box from below, and a host function is called once.
            let (ticket, work) = *unsafe { Box::from_raw(data.cast::<(Ticket, fn(&Ticket))>()) };
            work(&ticket);
        }
        if world.captured(stream)?.is_some() {
            return Err(Failure::not_modelled("is captured with a shared event, which is"));
        }
        let data = Box::into_raw(Box::new((self, work))).expose_provenance();
        world.submit(stream, "a shared event", Action::Host(HostFunction::Plain(call, data)))
    }
}

/// If `event` is shared, lets other processes know when `stream` gets to this point.
pub(super) fn publish(world: &mut World, event: Handle, stream: Handle) -> Status {
    let Some((shared, own)) = &mut world.events[event].shared else { return Ok(()) };
    *own = shared.header().recorded.fetch_add(1, SeqCst) + 1;
    let ticket = Ticket(shared.clone(), *own);
    ticket.queue(world, stream, |ticket| _ = ticket.0.header().reached.fetch_max(ticket.1, SeqCst))
}
