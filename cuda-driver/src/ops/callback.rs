//! Host callbacks: closures that the driver calls in stream order.
//!
//! The driver takes a C function and a pointer. Outside a capture, the pointer is a box that the
//! function takes over, because it is called exactly once. A graph calls its function in every
//! replay, so there the graph owns the closure and the function only borrows it. Either way the
//! closure runs inside [`run_callback`], which stops panics and forbids driver calls.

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
    /// Runs `callback` on one of the driver's threads once the work queued so far has finished.
    /// Later work on the stream waits for it to return. Does not block.
    ///
    /// Outside a capture, the callback is called once. During a capture, the graph keeps it and
    /// each replay calls it.
    ///
    /// CUDA forbids its own calls inside a callback, so this library's calls return
    /// [`Forbidden`](crate::ErrorKind::Forbidden) there. Whatever is dropped there is freed soon
    /// after, on another thread. A panic does not spread beyond the callback. If a kernel faults
    /// before the callback is due, the callback is dropped without being called.
    ///
    /// # Errors
    ///
    /// [`Capture`](crate::ErrorKind::Capture) in the body of a conditional.
    #[doc(alias = "cuStreamAddCallback", alias = "cuLaunchHostFunc")]
    #[doc(alias = "cudaStreamAddCallback", alias = "cudaLaunchHostFunc")]
    pub fn host_callback(&self, callback: impl FnMut() + Send + 'static) -> Result<()> {
        if self.is_captured() {
            let (params, kept) = host_node(callback);
            // SAFETY: the stream is live, and `kept` has the graph keep the function's data alive.
            let queue =
                || unsafe { sys::cuLaunchHostFunc(self.as_raw(), params.fn_, params.userData) };
            return self.enqueue(Op::capturable(&[kept.borrow()]), || self.device().enter(queue));
        }
        // If the callback is not queued, it is dropped here and not under the stream's lock.
        let mut callback = Some(Box::new(callback));
        let op = Op::new("a host callback", &[]).may_wait(MayWait::ForHost);
        self.enqueue(op, || queue_once(self, &mut callback))
    }
}

/// Returns the parameters of a host node that calls `callback`, and the use with which a graph
/// keeps the callback alive.
pub fn host_node<F: FnMut() + Send + 'static>(
    callback: F,
) -> (sys::CUDA_HOST_NODE_PARAMS_v2, OwnedUse) {
    unsafe extern "C" fn call_from_graph<F: FnMut()>(data: *mut c_void) {
        // SAFETY: `data` points to the mutex below, which the graph's use keeps alive until every
        // replay has finished.
        let callback = unsafe { &*data.cast::<Mutex<F, { rank::HOST_CALLBACK }>>() };
        run_callback(|| callback.lock()());
    }
    // The mutex is needed because clones of a graph can run at the same time.
    let callback = Arc::new(Mutex::<F, { rank::HOST_CALLBACK }>::new(callback));
    let data = Arc::as_ptr(&callback).cast_mut().cast();
    // `Default` covers the fields that newer headers add.
    let mut params = sys::CUDA_HOST_NODE_PARAMS_v2 { userData: data, ..Default::default() };
    params.fn_ = Some(call_from_graph::<F>);
    (params, keep_for_node(callback, ExternalEffect::Other))
}

/// Hands the closure in `callback` to the driver, which calls it once. After an error, the closure
/// is still there.
fn queue_once<F: FnOnce() + Send + 'static>(
    stream: &Stream,
    callback: &mut Option<Box<F>>,
) -> Result<()> {
    let data = Box::into_raw(callback.take().expect("the caller passes a closure"));
    // Unlike `cuLaunchHostFunc`, this function calls back even after a fault, which lets us drop
    // the closure then.
    // SAFETY: the stream is live, and `call_once::<F>` takes over `data`.
    let queue = || unsafe {
        sys::cuStreamAddCallback(stream.as_raw(), Some(call_once::<F>), data.cast(), 0)
    };
    stream.device().enter(queue).inspect_err(|_| {
        // SAFETY: the driver has not queued the callback, so `data` is still ours.
        *callback = Some(unsafe { Box::from_raw(data) });
    })
}

/// Calls the boxed closure in `data` unless the stream has failed, and drops it either way.
///
/// # Safety
///
/// `data` must be a `Box<F>` that nobody else uses.
unsafe extern "C" fn call_once<F: FnOnce()>(
    _: sys::CUstream,
    status: sys::CUresult,
    data: *mut c_void,
) {
    // SAFETY: the caller gives up the box.
    let callback = unsafe { Box::from_raw(data.cast::<F>()) };
    run_callback(move || {
        if status == sys::CUresult::CUDA_SUCCESS {
            callback();
        }
    });
}

/// Runs `callback` with driver calls forbidden, and keeps a panic from unwinding into the driver.
fn run_callback(callback: impl FnOnce()) {
    // The panic hook has reported a panic already, and dropping its payload could panic again.
    let run = || mem::forget(catch_unwind(AssertUnwindSafe(callback)));
    process::run_as_callback(run, reclaim::defer);
}
