//! Host code in stream order.

use std::ffi::c_void;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use cuda_sys::driver as sys;

use crate::capture::Uses;
use crate::memory::Role;
use crate::raw::RawStream;
use crate::sync::lock;
use crate::{Error, Rejected, Result, Stream, process, reclaim};

impl Stream {
    /// Runs `callback` on a thread of the driver once the work queued so far has finished. Later
    /// work waits for it to return. Does not block.
    ///
    /// CUDA forbids its own calls there, so ours return [`Forbidden`](crate::ErrorKind::Forbidden),
    /// and what is dropped there is freed soon after, on another thread. A panic goes no further
    /// than the callback. If a kernel faults first, it is dropped unrun.
    ///
    /// During a capture the graph keeps it, and each replay calls it. Otherwise it is called once.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`](crate::ErrorKind::Capture) in the body of a conditional.
    #[doc(alias = "cuStreamAddCallback", alias = "cuLaunchHostFunc")]
    pub fn host_callback(&self, callback: impl FnMut() + Send + 'static) -> Result<()> {
        if self.is_captured() {
            let (sys::CUDA_HOST_NODE_PARAMS_v2 { fn_, userData, .. }, uses) = host_node(callback);
            // SAFETY: the stream is live, and the graph keeps what the function is called with.
            let queue = || unsafe { sys::cuLaunchHostFunc(self.as_raw(), fn_, userData) };
            return self.submit(&Vec::from_iter(uses.iter()), || self.device().enter(queue));
        }
        process::check()?;
        let no_frees = reclaim::while_queueing_a_host_wait();
        let mut turn = self.eager_turn("a host callback")?;
        // The callback may wait for another stream, which must not find its fence behind it.
        turn.hand_off()?;
        let queued = queue(&self.timeline().stream, callback);
        drop((turn, no_frees));
        queued.map_err(Error::from)
    }
}

/// What has a host node call `callback`, and what keeps that alive.
pub fn host_node<F: FnMut() + Send + 'static>(
    callback: F,
) -> (sys::CUDA_HOST_NODE_PARAMS_v2, Uses) {
    unsafe extern "C" fn call_again<F: FnMut()>(data: *mut c_void) {
        // SAFETY: the graph's uses keep it until every replay has finished.
        let callback = unsafe { &*data.cast::<Mutex<F>>() };
        contain(|| lock(callback)());
    }
    // Clones of a graph can run together.
    let callback = Arc::new(Mutex::new(callback));
    let data = Arc::as_ptr(&callback).cast_mut().cast();
    // Later headers have more fields.
    let mut params = sys::CUDA_HOST_NODE_PARAMS_v2 { userData: data, ..Default::default() };
    params.fn_ = Some(call_again::<F>);
    (params, Uses::keeping(callback, Role::Other))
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
    contain(move || {
        if status == sys::CUresult::CUDA_SUCCESS {
            callback();
        }
    });
}

fn contain(callback: impl FnOnce()) {
    // The panic hook has reported a panic already, and dropping its payload could panic again.
    process::as_callback(|| mem::forget(catch_unwind(AssertUnwindSafe(callback))));
}
