//! A Python extension that shares tensors and streams with PyTorch, CuPy and their kin.
//!
//! Every `stream` is an object with `__cuda_stream__`, or `None` for the legacy default stream.
//! Every tensor that comes in is an object with `__dlpack__`.

mod protocols;
mod scale;

use std::ptr;

use cuda_core::dlpack::{self, Abi};
use cuda_core::{Buffer, Device, Result};
use protocols::{device_of, import, raise, stream_of};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// A stream of Rust's, which PyTorch and CuPy can work on too.
#[pyclass(frozen)]
struct Stream(cuda_core::Stream);

#[pymethods]
impl Stream {
    #[new]
    fn new() -> PyResult<Self> {
        Device::current().and_then(|device| device.new_stream()).map(Self).map_err(raise)
    }

    fn __cuda_stream__(&self) -> (u32, usize) {
        (0, self.0.as_raw().addr())
    }

    /// Waits for its work, and lets go of the tensors that were kept for that.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize()).map_err(raise)
    }
}

/// Memory that Rust holds, whether its own or another library's.
#[pyclass]
struct Tensor {
    tensor: dlpack::Tensor,
    device: Device,
    /// The stream that it was made on.
    home: Option<Py<PyAny>>,
}

impl Tensor {
    fn on(tensor: dlpack::Tensor, device: Device, home: Option<Object>) -> Self {
        Self { tensor, device, home: home.map(|home| home.clone().unbind()) }
    }

    fn home(&self, py: Python<'_>) -> PyResult<cuda_core::Stream> {
        stream_of(self.home.as_ref().map(|home| home.bind(py)), &self.device)
    }
}

#[pymethods]
impl Tensor {
    /// A new Rust buffer with these values.
    #[new]
    #[pyo3(signature = (values, *, stream = None))]
    fn new(values: Vec<f32>, stream: Option<Object>) -> PyResult<Self> {
        let device = Device::current().map_err(raise)?;
        let mut buffer =
            Buffer::from_slice(&stream_of(stream, &device)?, &values).map_err(raise)?;
        let tensor = dlpack::Tensor::new(&mut buffer, &[values.len()]).map_err(raise)?;
        Ok(Self::on(tensor, device, stream))
    }

    /// The address of its first element.
    #[getter]
    fn address(&self) -> u64 {
        self.tensor.address()
    }

    /// Its values in row-major order.
    fn values(&self, py: Python<'_>) -> PyResult<Vec<f32>> {
        let home = self.home(py)?;
        py.detach(|| scaled(&home, &self.tensor, 1.0)?.elements()?.to_vec(&home)).map_err(raise)
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        self.tensor.dlpack_device()
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &mut self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        if copy == Some(true) || dl_device.is_some_and(|it| it != self.tensor.dlpack_device()) {
            return Err(PyBufferError::new_err("this tensor is only shared, and never copied"));
        }
        let abi = if matches!(max_version, Some((1.., _))) { Abi::Versioned } else { Abi::Legacy };
        let stream = stream.unwrap_or(1);
        if stream == 0 || stream < -1 {
            return Err(PyValueError::new_err("a stream is -1, 1, 2 or a handle"));
        }
        // A number keeps no stream alive until the deleter runs, and only the legacy one needs
        // nothing to. For any other, the memory is freed in the order of the tensor's own stream,
        // as PyTorch's and CuPy's is.
        let kept = if stream == 1 { stream_of(None, &self.device) } else { self.home(py) }?;
        let managed = self.tensor.export(&kept, abi);
        let managed = managed.map_err(|error| PyBufferError::new_err(error.to_string()))?;
        if stream > 1 {
            let raw = ptr::with_exposed_provenance_mut(stream as usize);
            // SAFETY: the consumer vouches for the stream during this call.
            let theirs = unsafe { cuda_core::Stream::borrow_raw(&self.device, raw, ()) };
            theirs.and_then(|theirs| theirs.follow(&kept)).map_err(raise)?;
        }
        protocols::capsule(py, managed)
    }
}

fn scaled(stream: &cuda_core::Stream, x: &dlpack::Tensor, factor: f32) -> Result<dlpack::Tensor> {
    let mut y = dlpack::Tensor::new(&mut Buffer::<f32>::uninit(stream, x.len())?, x.shape())?;
    scale::scale(stream, x, factor, &mut y).map(|()| y)
}

/// Holds on to the memory of `x`, with no copy.
#[pyfunction]
#[pyo3(signature = (x, *, stream = None))]
fn from_dlpack(x: Object, stream: Option<Object>) -> PyResult<Tensor> {
    let device = device_of(x)?;
    Ok(Tensor::on(import(x, &stream_of(stream, &device)?)?, device, stream))
}

/// Queues `factor * x` on `stream`, into `out` or else into a new tensor, and returns that.
#[pyfunction(name = "scale")]
#[pyo3(signature = (x, factor, *, out = None, stream = None))]
fn scale_tensor(
    x: Object,
    factor: f32,
    out: Option<Object>,
    stream: Option<Object>,
) -> PyResult<Py<PyAny>> {
    let (py, device) = (x.py(), device_of(x)?);
    let ours = stream_of(stream, &device)?;
    let x = import(x, &ours)?;
    let Some(out) = out else {
        let tensor = scaled(&ours, &x, factor).map_err(raise)?;
        return Ok(Py::new(py, Tensor::on(tensor, device, stream))?.into_any());
    };
    scale::scale(&ours, &x, factor, &mut import(out, &ours)?).map_err(raise)?;
    Ok(out.clone().unbind())
}

/// Runs a Rust kernel on other libraries' tensors and streams.
#[pymodule]
mod rust_kernels {
    #[pymodule_export]
    use super::{Stream, Tensor, from_dlpack, scale_tensor};
}
