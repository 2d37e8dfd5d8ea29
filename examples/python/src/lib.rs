//! A Python extension that shares tensors, streams and its pool of memory with PyTorch, CuPy and
//! similar libraries. `docs/python.md` describes what users see.
//!
//! A `stream` argument is an object with `__cuda_stream__`, or `None` for the legacy default
//! stream. Only `Tensor.__dlpack__` takes a number, as DLPack requires. A tensor argument is an
//! object with `__dlpack__` and `__dlpack_device__`, or else with `__cuda_array_interface__`.

// The CUDA C++ kernel, and the Rust code that launches it. Nothing here depends on Python.
mod scale;

// Serving other libraries' allocations from our pool. Nothing here depends on Python.
mod allocator;

// The C functions that PyTorch calls as its allocator.
mod torch;

// Conversions between Python's protocols for streams and DLPack, and the types of `cuda_core`.
mod protocols;

// The same for `__cuda_array_interface__`.
mod array_interface;

// The classes and functions for tensors and streams that Python sees.
mod api;

// Those for the pool.
mod memory_api;

/// Launches a CUDA kernel from Rust on other libraries' tensors and streams.
#[pyo3::pymodule]
mod rust_kernels {
    // Python sees `scale_tensor` as `scale`.
    #[pymodule_export]
    use crate::api::{Stream, Tensor, from_cuda_array_interface, from_dlpack, scale_tensor};
    #[pymodule_export]
    use crate::memory_api::{
        Allocation, GraphMemory, Usage, load_torch, log_to, reset_peak, set_limit, trim, usage,
    };
}
