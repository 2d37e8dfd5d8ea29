//! A Python extension that shares tensors and streams with PyTorch, CuPy and similar libraries.
//!
//! Every `stream` argument is an object with `__cuda_stream__`, or `None` for the legacy default
//! stream. Every tensor argument is an object with `__dlpack__`.

// The kernel, in plain Rust and CUDA C++.
mod scale;

// Conversions between Python's protocols and the types of `cuda_core`.
mod protocols;

// The classes and functions that Python sees.
mod api;

/// Runs a Rust kernel on other libraries' tensors and streams.
#[pyo3::pymodule]
mod rust_kernels {
    #[pymodule_export]
    use crate::api::{Stream, Tensor, from_dlpack, scale_tensor};
}
