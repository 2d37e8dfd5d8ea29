//! Working with other CUDA libraries. In these tests, raw driver calls play the part of the other
//! library, and "foreign" describes its calls and objects.

mod calls;
mod cudarc;
mod exports;
mod handles;
mod imports;
mod kept_streams;
mod raw_objects;
mod tensors;

use std::ptr;

use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, DeviceSlice, Stream};

use crate::fixture::*;

/// The number of elements in most buffers of these tests.
const LEN: usize = 64;

/// Returns a buffer of `LEN` copies of `value`.
fn filled(stream: &Stream, value: u32) -> Buffer<u32> {
    Buffer::from_slice(stream, &[value; LEN]).unwrap()
}

/// Asserts that `values` holds `LEN` copies of `value`.
#[track_caller]
fn assert_all(stream: &Stream, values: &DeviceSlice<u32>, value: u32) {
    assert_eq!(values.to_vec(stream).unwrap(), [value; LEN]);
}

/// Queues a slow copy of `LEN` elements with a raw driver call, which this library does not see.
///
/// # Safety
///
/// The stream's context must be current, and both ranges must stay valid until the copy has run.
unsafe fn raw_copy(stream: sys::CUstream, mut from: *const u32, mut to: *mut u32) {
    let mut len = LEN as u32;
    let mut microseconds = SLOW;
    let mut params = [
        (&raw mut from).cast(),
        (&raw mut to).cast(),
        (&raw mut len).cast(),
        (&raw mut microseconds).cast(),
    ];
    let kernel = KERNELS.slow_copy.as_raw();
    let params = params.as_mut_ptr();
    let no_extra = ptr::null_mut();
    // SAFETY: `params` matches the kernel's parameters, and the caller guarantees that the memory
    // is valid.
    unsafe { sys::cuLaunchKernel(kernel, 1, 1, 1, len, 1, 1, 0, stream, params, no_extra) }
        .unwrap();
}

/// Calls `work` while another library captures `stream`, and asserts that the capture survives.
/// Returns the number of nodes that were captured.
fn under_foreign_capture(stream: &Stream, work: impl FnOnce()) -> usize {
    let mut count = 0;
    let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    let mut graph = ptr::null_mut();
    device().make_current().unwrap();
    // SAFETY: the stream is live, the pointer is valid for a write, and this function owns the
    // graph.
    unsafe {
        sys::cuStreamBeginCapture_v2(stream.as_raw(), mode).unwrap();
        work();
        sys::cuStreamEndCapture(stream.as_raw(), &mut graph).unwrap();
        sys::cuGraphGetNodes(graph, ptr::null_mut(), &mut count).unwrap();
        sys::cuGraphDestroy(graph).unwrap();
    }
    count
}
