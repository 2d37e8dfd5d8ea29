//! Finds and validates the thread, the device and the context that a call refers to.

use std::cell::Cell;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_sys::driver::{CUresult, CUstreamCaptureMode};

use super::objects::Thread;
use super::state::World;
use crate::memory::{Budget, Charge, Location};
use crate::report::{Failure, ReportKind, Status};
use crate::sync::lock;
use crate::table::Handle;

thread_local! {
    /// The handle that a null stream stands for in this thread's current call.
    pub(crate) static NULL_STREAM: Cell<Handle> = const { Cell::new(0) };
}

impl World {
    /// Returns the state of the calling thread. It is stored in the world and not in a
    /// thread-local, because programs call the driver from the destructors of thread-locals.
    pub(crate) fn thread(&mut self) -> &mut Thread {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        thread_local!(static NUMBER: Cell<u64> = const { Cell::new(0) });
        if NUMBER.get() == 0 {
            NUMBER.set(NEXT.fetch_add(1, Ordering::Relaxed));
        }
        self.threads.entry(NUMBER.get()).or_insert_with(|| Thread {
            number: NUMBER.get(),
            name: std::thread::current().name().map(Arc::from),
            contexts: Vec::new(),
            capture_mode: CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            is_in_callback: false,
        })
    }

    /// Validates a device ordinal from the program.
    pub(crate) fn device(&self, ordinal: i32) -> Status<usize> {
        let known = usize::try_from(ordinal).ok().filter(|&ordinal| ordinal < self.devices.len());
        Ok(known.ok_or(CUresult::CUDA_ERROR_INVALID_DEVICE)?)
    }

    pub(crate) fn budget(&self, location: Location) -> Status<&Arc<Budget>> {
        match location {
            Location::Device(device) => Ok(&self.devices[self.device(device as i32)?].budget),
            Location::Host => Ok(&self.host_budget),
        }
    }

    /// Takes `bytes` of the memory at `location`. If too little is free, the driver first takes
    /// back what its pools there hold idle.
    pub(crate) fn charge(&self, location: Location, bytes: usize) -> Status<Charge> {
        let budget = self.budget(location)?;
        if budget.free() < bytes {
            for mut pool in self.pools.iter().map(|(_, pool)| lock(pool)) {
                if pool.location == location {
                    pool.trim_to(0);
                }
            }
        }
        budget.charge(bytes)
    }

    /// Returns the calling thread's current context. Fails if there is none, or if it is not
    /// usable.
    pub(crate) fn current_context(&mut self) -> Status<Handle> {
        let Some(&context) = self.thread().contexts.last() else {
            let code = CUresult::CUDA_ERROR_INVALID_CONTEXT;
            return Err(Failure::new(
                code,
                ReportKind::WrongContext,
                "is called with no current context",
            ));
        };
        self.usable_context(context)
    }

    /// Returns `handle` if that context is alive and has not faulted.
    pub(crate) fn usable_context(&self, handle: Handle) -> Status<Handle> {
        let Some(context) = self.contexts.find(handle).filter(|context| context.retains > 0) else {
            let message = format!("needs the context {handle:#x}, which was destroyed");
            let code = CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED;
            return Err(Failure::new(code, ReportKind::DeadHandle, message));
        };
        match context.fault {
            Some(fault) => Err(fault.into()),
            None => Ok(handle),
        }
    }

    /// Returns the context of `event`. Fails if the event is invalid, or its context is not usable.
    pub(crate) fn event_context(&mut self, event: Handle) -> Status<Handle> {
        let context = self.events.get(event)?.context;
        self.usable_context(context)
    }

    /// Returns the error with which `context` has faulted, if it exists and has.
    pub(super) fn fault_of(&self, context: Handle) -> Option<CUresult> {
        self.contexts.find(context)?.fault
    }
}
