//! Host code in stream order.

use std::ffi::c_void;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cuda_sys::Result;
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};

use crate::base::process;
use crate::memory::{ExternalEffect, OwnedUse, keep_for_node};
use crate::reclaim;
use crate::stream::{MayWait, Op, Stream};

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
            let (sys::CUDA_HOST_NODE_PARAMS_v2 { fn_, userData, .. }, kept) = host_node(callback);
            // SAFETY: the stream is live, and the graph keeps what the function is called with.
            let queue = || unsafe { sys::cuLaunchHostFunc(self.as_raw(), fn_, userData) };
            return self.enqueue(Op::capturable(&[kept.borrow()]), || self.device().enter(queue));
        }
        // If the callback is not queued, it is dropped here and not under the stream's lock.
        let mut callback = Some(Box::new(callback));
        let op = Op::new("a host callback", &[]).may_wait(MayWait::ForHost);
        self.enqueue(op, || queue_once(self, &mut callback))
    }
}

/// What has a host node call `callback`, and what keeps that alive.
pub fn host_node<F: FnMut() + Send + 'static>(
    callback: F,
) -> (sys::CUDA_HOST_NODE_PARAMS_v2, OwnedUse) {
    unsafe extern "C" fn call_again<F: FnMut()>(data: *mut c_void) {
        // SAFETY: the graph's uses keep it until every replay has finished.
        let callback = unsafe { &*data.cast::<Mutex<F, { rank::HOST_CALLBACK }>>() };
        contain(|| callback.lock()());
    }
    // Clones of a graph can run together.
    let callback = Arc::new(Mutex::<F, { rank::HOST_CALLBACK }>::new(callback));
    let data = Arc::as_ptr(&callback).cast_mut().cast();
    // Later headers have more fields.
    let mut params = sys::CUDA_HOST_NODE_PARAMS_v2 { userData: data, ..Default::default() };
    params.fn_ = Some(call_again::<F>);
    (params, keep_for_node(callback, ExternalEffect::Other))
}

/// Hands the closure in `callback` to the driver, which calls it once. After an error, the closure is
/// still there.
fn queue_once<F: FnOnce() + Send + 'static>(
    stream: &Stream,
    callback: &mut Option<Box<F>>,
) -> Result<()> {
    let data = Box::into_raw(callback.take().expect("the caller passes a closure"));
    // Unlike `cuLaunchHostFunc`, this function calls back after a fault, so the closure is dropped.
    // SAFETY: the stream is live, and `call::<F>` takes over `data`.
    let queue =
        || unsafe { sys::cuStreamAddCallback(stream.as_raw(), Some(call::<F>), data.cast(), 0) };
    stream.device().enter(queue).inspect_err(|_| {
        // SAFETY: the driver has not queued the callback, so `data` is still ours.
        *callback = Some(unsafe { Box::from_raw(data) });
    })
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
    let run = || mem::forget(catch_unwind(AssertUnwindSafe(callback)));
    process::run_as_callback(run, reclaim::defer);
}
