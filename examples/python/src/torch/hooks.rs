//! The hooks of `torch.cuda.memory.CUDAPluggableAllocator`.
//!
//! PyTorch calls them on any thread, with or without the GIL, so they do not use Python. Those that
//! can fail throw a C++ exception. The others run in destructors, and leak what they cannot free.

use std::ffi::c_void;
use std::panic::{UnwindSafe, catch_unwind};

use cuda_core::{Device, Error, ErrorKind, MemoryBudget, Result};

use super::library::Torch;
use crate::allocator::{self, Handle, PoolId, Promise};

/// Runs `hook`, and throws if it fails. C++ must not catch a panic, so that is thrown as an error.
fn or_throw<T>(hook: impl FnOnce() -> Result<T> + UnwindSafe) -> T {
    let panicked = |_| Err(Error::new(ErrorKind::Other, "the allocator has panicked"));
    catch_unwind(hook).unwrap_or_else(panicked).unwrap_or_else(|error| Torch::get().throw(error))
}

/// # Safety
///
/// `stream` must be live.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rust_kernels_allocate(size: usize, device: i32, stream: Handle) -> u64 {
    or_throw(|| {
        let is_own = Torch::get().owns(device, stream);
        let promise = if is_own { Promise::Kept } else { Promise::Nothing };
        // SAFETY: the stream is live. PyTorch never destroys its own streams, and calls
        // `rust_kernels_begin_capture` before each capture.
        unsafe { allocator::allocate(device as usize, stream, promise, size) }
    })
}

/// # Safety
///
/// That of [`allocator::free`].
#[unsafe(no_mangle)]
unsafe extern "C" fn rust_kernels_free(address: u64, _size: usize, _device: i32, _stream: Handle) {
    // SAFETY: the caller's promise is the same.
    unsafe { allocator::free(address) }
}

/// # Safety
///
/// That of [`allocator::record_stream`].
#[unsafe(no_mangle)]
unsafe extern "C" fn rust_kernels_record_stream(address: u64, stream: Handle) {
    // SAFETY: the caller's promise is the same.
    unsafe { allocator::record_stream(address, stream) }
}

/// `_filter` is a `std::function` that says which streams belong to the capture. C++ passes it by
/// address and destroys it afterwards. We ask the driver instead, because the function refers to a
/// graph that may be gone if the capture fails.
///
/// # Safety
///
/// PyTorch must be about to capture its current stream, which must outlive the capture.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rust_kernels_begin_capture(
    device: i32,
    pool: PoolId,
    _filter: *const c_void,
) {
    or_throw(|| {
        let origin = Torch::get().current_handle(device);
        // SAFETY: the caller promises that the stream lives long enough.
        unsafe { allocator::begin_capture(device as usize, pool, origin) }
    });
}

#[unsafe(no_mangle)]
extern "C" fn rust_kernels_end_capture(device: i32, pool: PoolId) {
    allocator::end_capture(device as usize, pool);
}

#[unsafe(no_mangle)]
extern "C" fn rust_kernels_release_pool(device: i32, pool: PoolId) {
    allocator::release_pool(device as usize, pool);
}

#[unsafe(no_mangle)]
extern "C" fn rust_kernels_empty_cache() {
    // This fails only in a forked child or at exit, where there is nothing to give back.
    let _ = allocator::trim(None);
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rust_kernels_set_memory_fraction(fraction: f64, device: i32) {
    or_throw(|| {
        let device = Device::open(device as usize)?;
        let bytes = fraction * device.properties().total_memory as f64;
        MemoryBudget::of(&device).set_limit((fraction < 1.0).then_some(bytes as usize));
        Ok(())
    });
}
