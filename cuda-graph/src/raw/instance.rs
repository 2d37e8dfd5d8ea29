//! The driver's executable graph, with no knowledge of what it uses.

use cuda_driver::ext::base::{Handle, invalid};
use cuda_driver::{Device, Stream, ext};
use cuda_sys::driver::{self as sys, CUgraphExecUpdateResult as Reason};
use cuda_sys::{Error, ErrorKind, Result};

use super::calls::answer;

/// The driver lets one thread at a time use it.
pub(crate) struct Instance {
    device: Device,
    raw: Handle<sys::CUgraphExec>,
    /// Whether its kernels have priorities of their own, in place of that of the launch's stream.
    has_priorities: bool,
}

/// Why an update failed, and the new graph's node that it failed at, which may be null.
pub(crate) struct Refusal(pub(crate) Error, pub(crate) sys::CUgraphNode);

impl Instance {
    /// # Safety
    ///
    /// `graph` and all that it uses must be live, and no other thread be using it.
    pub(crate) unsafe fn new(
        device: &Device,
        graph: sys::CUgraph,
        has_priorities: bool,
    ) -> Result<Self> {
        let flag = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        let flags = if has_priorities { flag.0.into() } else { 0 };
        // SAFETY: the caller vouches for the graph, and the pointer is valid for a write.
        let create = |raw: &mut _| unsafe { sys::cuGraphInstantiateWithFlags(raw, graph, flags) };
        let raw = ext::device::enter(device, || answer(create))?;
        Ok(Self { device: device.clone(), raw: Handle::new(raw), has_priorities })
    }

    pub(crate) fn get(&self) -> sys::CUgraphExec {
        self.raw.get()
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn check_stream(&self, stream: &Stream) -> Result<()> {
        if *stream.device() == self.device {
            return Ok(());
        }
        Err(invalid(format!("a graph of {:?} cannot be replayed on {stream:?}", self.device)))
    }

    /// Gives it the parameters of `graph`, or else changes nothing.
    ///
    /// # Safety
    ///
    /// As [`new`](Self::new).
    pub(crate) unsafe fn update(
        &mut self,
        graph: sys::CUgraph,
        has_priorities: bool,
    ) -> Result<(), Refusal> {
        let mut info = sys::CUgraphExecUpdateResultInfo::default();
        if has_priorities != self.has_priorities {
            let error = Error::new(
                ErrorKind::GraphMismatch,
                "only one of the graphs has kernels with priorities",
            );
            return Err(Refusal(error, info.errorNode));
        }
        // SAFETY: the caller vouches for the graph, and the pointer is valid for a write.
        let updated = ext::device::enter(&self.device, || unsafe {
            sys::cuGraphExecUpdate_v2(self.get(), graph, &mut info)
        });
        let why = match info.result {
            Reason::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED => {
                "the number of nodes or the edges differ"
            }
            Reason::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED => "a node is of another kind",
            Reason::CU_GRAPH_EXEC_UPDATE_ERROR_FUNCTION_CHANGED
            | Reason::CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE => {
                "a node has a kernel that cannot take the place of its last"
            }
            Reason::CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED => {
                "a node's parameters differ too much, as with another kind of memory"
            }
            Reason::CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED => {
                "a node has other launch options"
            }
            Reason::CU_GRAPH_EXEC_UPDATE_ERROR_NOT_SUPPORTED => {
                "a node is of a kind that cannot be updated"
            }
            _ => "the update failed",
        };
        updated.map_err(|error| Refusal(error.context(why), info.errorNode))
    }

    /// # Safety
    ///
    /// All that it uses must be live and `stream` be ordered for that, with its context current.
    /// No other thread may be using it.
    pub(crate) unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: each of its kernels was vouched for when it was added, and the rest is the
        // caller's promise.
        unsafe { sys::cuGraphLaunch(self.get(), stream.as_raw()) }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let (device, raw) = (self.device.clone(), self.raw);
        // SAFETY: it is ours, and the driver keeps it for replays that are still queued.
        ext::base::clean_up(move || {
            ext::device::free(&device, || unsafe { sys::cuGraphExecDestroy(raw.get()) })
        });
    }
}
