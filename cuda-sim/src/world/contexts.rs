//! Devices, contexts, and what the driver keeps for each thread.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cuda_sys::driver::{CUresult, CUstreamCaptureMode};

use super::{Handle, World};
use crate::ReportKind;
use crate::memory::{Budget, Home, Pool};
use crate::report::{Failure, Status};

pub(crate) struct Device {
    pub(crate) budget: Arc<Budget>,
    pub(crate) primary: Handle,
    pub(crate) pool: Handle,
}

pub(crate) struct Context {
    pub(crate) device: usize,
    pub(crate) is_primary: bool,
    /// A primary context with none keeps its handle, but cannot be used.
    pub(crate) retains: usize,
    /// What a kernel died of. Every later call returns it.
    pub(crate) fault: Option<CUresult>,
    /// The contexts whose plain allocations its kernels reach.
    pub(crate) peers: Vec<Handle>,
    /// Those that have been set. They are only noted.
    pub(crate) limits: HashMap<u32, usize>,
    /// The legacy stream under 0, and each thread's under its number, once they have been used.
    pub(super) default_streams: HashMap<u64, Handle>,
}

impl Context {
    pub(crate) fn new(device: usize, is_primary: bool) -> Self {
        let retains = usize::from(!is_primary);
        let (peers, limits, default_streams) = Default::default();
        Self { device, is_primary, retains, fault: None, peers, limits, default_streams }
    }
}

/// A green context.
#[derive(Clone)]
pub(crate) struct Partition {
    pub(crate) context: Handle,
    pub(crate) sms: Arc<[u32]>,
}

pub(crate) struct Thread {
    pub(crate) number: u64,
    pub(super) name: Option<Arc<str>>,
    pub(crate) contexts: Vec<Handle>,
    pub(crate) capture_mode: CUstreamCaptureMode,
    pub(crate) is_in_callback: bool,
}

impl World {
    pub(super) fn add_device(&mut self, ordinal: usize) {
        let budget = Budget::new(self.machine.memory);
        let pool = self.pools.add(Pool::new(Home::Device(ordinal), &budget, usize::MAX));
        let primary = self.contexts.add(Context::new(ordinal, true));
        self.devices.push(Device { budget, primary, pool });
    }

    /// The calling thread. It is kept here, since drivers are called from thread-local destructors.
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

    pub(crate) fn device(&self, ordinal: i32) -> Status<usize> {
        let known = usize::try_from(ordinal).ok().filter(|&ordinal| ordinal < self.devices.len());
        Ok(known.ok_or(CUresult::CUDA_ERROR_INVALID_DEVICE)?)
    }

    pub(crate) fn budget(&self, home: Home) -> Status<&Arc<Budget>> {
        match home {
            Home::Device(device) => Ok(&self.devices[self.device(device as i32)?].budget),
            Home::Host => Ok(&self.host_budget),
        }
    }

    /// The thread's current context, which must be usable.
    pub(crate) fn current(&mut self) -> Status<Handle> {
        let Some(&context) = self.thread().contexts.last() else {
            let code = CUresult::CUDA_ERROR_INVALID_CONTEXT;
            return Err(Failure::new(
                code,
                ReportKind::WrongContext,
                "is called with no current context",
            ));
        };
        self.usable(context)
    }

    pub(crate) fn usable(&self, handle: Handle) -> Status<Handle> {
        let Some(context) = self.contexts.find(handle).filter(|context| context.retains > 0) else {
            let message = format!("needs the context {handle:#x}, which was destroyed");
            let code = CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED;
            return Err(Failure::new(code, ReportKind::DeadHandle, message));
        };
        context.fault.map_or(Ok(handle), |fault| Err(fault.into()))
    }

    /// Destroys all that belongs to a context whose work has finished.
    pub(crate) fn empty_context(&mut self, context: Handle) -> Status {
        for stream in self.streams.handles(|stream| stream.context == context) {
            self.remove_stream(stream)?;
        }
        for event in self.events.handles(|event| event.context == context) {
            self.events.remove(event)?;
        }
        for module in self.modules.handles(|module| module.context == context) {
            self.remove_module(module)?;
        }
        let serial = self.next_serial();
        self.space.remove_all_of(context, serial);
        let context = self.contexts.get(context)?;
        (context.retains, context.fault) = (0, None);
        (context.peers, context.limits, context.default_streams) = Default::default();
        Ok(())
    }
}
