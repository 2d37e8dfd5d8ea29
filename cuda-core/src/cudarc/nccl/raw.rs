//! Owning and ending NCCL's communicator, and its failures as our errors.

use std::mem::ManuallyDrop;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cuda_driver::ext::base::Handle;
use cuda_driver::{Device, Error, ErrorKind, Result, ext};
use cudarc::nccl::result::{self, NcclError, NcclStatus};
use cudarc::nccl::sys::{ncclComm_t, ncclResult_t as Status};

/// How long dropping a communicator waits for NCCL, which goes on in the background afterwards.
const WAIT_IN_DROP: Duration = Duration::from_secs(2);

/// `comm_destroy` or `comm_abort`.
pub(super) type End = unsafe fn(ncclComm_t) -> Result<NcclStatus, NcclError>;

/// Owns a communicator. It must be dropped only once its work has finished.
pub(super) struct RawComm {
    pub(super) device: Device,
    pub(super) handle: Handle<ncclComm_t>,
}

impl RawComm {
    /// Ends the communicator, and blocks until NCCL has done so.
    ///
    /// # Safety
    ///
    /// No graph may use the communicator later. Unless `end` aborts it, its work must have
    /// finished.
    pub(super) unsafe fn end(self, end: End) -> Result<()> {
        let this = ManuallyDrop::new(self);
        // SAFETY: the communicator is ours, and it is not dropped after this.
        let end = || unsafe { end(this.handle.get()) }.map(drop).map_err(nccl_error);
        ext::device::enter(&this.device, end)
    }
}

impl Drop for RawComm {
    /// NCCL may wait for the other ranks, which may be dead. It also waits until the driver has
    /// destroyed every graph that has captured the communicator, which this very thread may be
    /// about to do. So another thread makes the call.
    fn drop(&mut self) {
        // If the thread cannot be started, the communicator leaks.
        let comm = ManuallyDrop::new(Self { device: self.device.clone(), handle: self.handle });
        let (sender, receiver) = mpsc::channel();
        let destroy = move || {
            // SAFETY: a communicator is dropped only after its last use.
            let _ =
                sender.send(unsafe { ManuallyDrop::into_inner(comm).end(result::comm_destroy) });
        };
        if thread::Builder::new().name("nccl-destroy".into()).spawn(destroy).is_ok() {
            let _ = receiver.recv_timeout(WAIT_IN_DROP);
        }
    }
}

pub(super) fn nccl_error(NcclError(status): NcclError) -> Error {
    let kind = match status {
        Status::ncclInvalidArgument | Status::ncclInvalidUsage => ErrorKind::InvalidArgument,
        _ => ErrorKind::Other,
    };
    Error::new(kind, format!("NCCL failed with {status:?}; set NCCL_DEBUG=WARN to see why"))
}
