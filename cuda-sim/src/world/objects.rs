//! Events, physical memory and modules.

use std::sync::Arc;

use super::{Captured, Handle, Marker, World};
use crate::memory::{Backing, SharedFile};
use crate::ptx::Program;
use crate::report::Status;

pub(crate) struct Event {
    pub(crate) context: Handle,
    pub(crate) has_timing: bool,
    pub(crate) recording: Recording,
    /// If other processes can have it: with the number of this handle's latest recording.
    pub(crate) shared: Option<(Arc<SharedFile>, u64)>,
}

pub(crate) struct Physical {
    pub(crate) backing: Arc<Backing>,
    pub(crate) is_shareable: bool,
    pub(crate) allows_rdma: bool,
}

#[derive(Clone)]
pub(crate) enum Recording {
    Never,
    Queued(Marker),
    Captured(Captured),
}

pub(crate) struct Module {
    pub(crate) context: Handle,
    pub(crate) program: Arc<Program>,
    /// Of each of the program's variables, or 0 for a shared one.
    pub(crate) addresses: Arc<[u64]>,
    /// Of each of the program's kernels.
    pub(crate) functions: Vec<Handle>,
    /// Graphs hold weak references to it.
    pub(crate) life: Arc<()>,
}

pub(crate) struct Function {
    pub(crate) module: Handle,
    pub(crate) kernel: usize,
    pub(crate) most_dynamic_shared_bytes: usize,
    /// Hints, which are only noted.
    pub(crate) carveout: i32,
    pub(crate) policy: i32,
}

impl World {
    pub(crate) fn remove_module(&mut self, module: Handle) -> Status {
        let Module { addresses, functions, .. } = self.modules.remove(module)?;
        self.remove_globals(&addresses);
        functions.into_iter().try_for_each(|function| self.functions.remove(function).map(drop))
    }

    pub(crate) fn remove_globals(&mut self, addresses: &[u64]) {
        let serial = self.next_serial();
        addresses
            .iter()
            .for_each(|&address| _ = self.space.remove(address, "cuModuleUnload", serial));
    }
}
