//! Host code in stream order.

use std::ffi::c_void;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cuda_sys::driver as sys;

use crate::raw::RawStream;
use crate::{Error, Rejected, Result, Stream, process};

impl Stream {
    /// Runs `callback` on a thread of the driver once the work queued so far has finished. Later
    /// work waits for it to return. Does not block.
    ///
    /// CUDA forbids its own calls there, so ours return [`Forbidden`](crate::ErrorKind::Forbidden),
    /// and what is dropped there is freed at the next `synchronize` or when a pool runs short. A
    /// panic goes no further than the callback. If a kernel faults first, it is dropped unrun.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`](crate::ErrorKind::Capture) during the stream's capture.
    #[doc(alias = "cuStreamAddCallback", alias = "cuLaunchHostFunc")]
    pub fn host_callback<F: FnOnce() + Send + 'static>(&self, callback: F) -> Result<()> {
        let mut turn = self.eager_turn("a host callback")?;
        // The callback may wait for another stream, which must not find its fence behind it.
        turn.hand_off()?;
        let queued = queue(&self.timeline().stream, callback);
        drop(turn);
        queued.map_err(Error::from)
    }
}

/// Queues `callback`, with no ordering of ours. The caller has the stream's turn, under which a
/// callback that is rejected must not be dropped.
pub(crate) fn queue<F: FnOnce() + Send + 'static>(
    stream: &RawStream,
    callback: F,
) -> Result<(), Rejected<Box<F>>> {
    let data = Box::into_raw(Box::new(callback));
    // Unlike `cuLaunchHostFunc`, this one calls back after a fault, so the closure is dropped.
    // SAFETY: the stream is live, and `call::<F>` takes over `data`.
    let queue = || unsafe {
        sys::cuStreamAddCallback(stream.handle.get(), Some(call::<F>), data.cast(), 0)
    };
    // SAFETY: the driver refused, so `data` is still ours.
    stream.device.enter(queue).map_err(|error| Rejected::new(error, unsafe { Box::from_raw(data) }))
}

/// # Safety
///
/// `data` must be a `Box<F>` that nobody else uses.
unsafe extern "C" fn call<F: FnOnce()>(_: sys::CUstream, status: sys::CUresult, data: *mut c_void) {
    // SAFETY: the caller gives up the box.
    let callback = unsafe { Box::from_raw(data.cast::<F>()) };
    let run = AssertUnwindSafe(move || {
        if status == sys::CUresult::CUDA_SUCCESS {
            callback();
        }
    });
    // The panic hook has reported a panic already, and dropping its payload could panic again.
    process::as_callback(|| mem::forget(catch_unwind(run)));
}
