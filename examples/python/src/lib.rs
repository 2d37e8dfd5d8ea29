//! A Python extension that shares tensors and streams with PyTorch, CuPy and similar libraries.
//!
//! A `stream` argument is an object with `__cuda_stream__`, or `None` for the legacy default
//! stream. Only `Tensor.__dlpack__` takes a number, as DLPack requires. A tensor argument is an
//! object with `__dlpack__` and `__dlpack_device__`.

// The CUDA C++ kernel, and the Rust code that launches it. Nothing here depends on Python.
mod scale;

// Conversions between Python's protocols and the types of `cuda_core`.
mod protocols;

// The classes and functions that Python sees.
mod api;

/// Launches a CUDA kernel from Rust on other libraries' tensors and streams.
#[pyo3::pymodule]
mod rust_kernels {
    // Python sees `scale_tensor` as `scale`.
    #[pymodule_export]
    use crate::api::{Stream, Tensor, from_dlpack, scale_tensor};
}
