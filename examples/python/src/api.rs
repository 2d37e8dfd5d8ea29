//! The classes and functions for tensors and streams that Python sees. Their doc comments become
//! Python's docstrings.

use std::ptr;

use cuda_core::dlpack::{self, Abi};
use cuda_core::{Buffer, Device};
use pyo3::exceptions::{PyBufferError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::array_interface::{self, Array};
use crate::protocols::{
    self, LEGACY_STREAM, NO_STREAM, device_of, import, stream_of, to_python_error,
};
use crate::scale::{scale, scaled};

type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// A stream that Rust owns. PyTorch and CuPy can work on it too.
#[pyclass(frozen)]
pub(crate) struct Stream(cuda_core::Stream);

#[pymethods]
impl Stream {
    #[new]
    fn new() -> PyResult<Self> {
        let device = Device::current().map_err(to_python_error)?;
        device.new_stream().map(Self).map_err(to_python_error)
    }

    /// Returns the protocol's version and the stream's handle.
    fn __cuda_stream__(&self) -> (u32, usize) {
        (0, self.0.as_raw().addr())
    }

    /// Waits for the stream's work, and releases the tensors that were kept alive for that work.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.synchronize()).map_err(to_python_error)
    }
}

/// A tensor that Rust holds. Its memory may be Rust's own or another library's.
#[pyclass]
pub(crate) struct Tensor {
    tensor: dlpack::Tensor,
    device: Device,
    /// The stream that the tensor was made on, or `None` for the legacy default stream.
    stream: Option<Py<PyAny>>,
    /// Set once `__cuda_array_interface__` has been read. That protocol has no deleter, so this
    /// export lasts as long as the tensor, and the memory's next owner waits for `stream`.
    lent: Option<dlpack::Managed>,
}

impl Tensor {
    fn wrap(tensor: dlpack::Tensor, device: Device, stream: Option<Object>) -> Self {
        Self { tensor, device, stream: stream.map(|stream| stream.clone().unbind()), lent: None }
    }

    fn own_stream(&self, py: Python<'_>) -> PyResult<cuda_core::Stream> {
        stream_of(self.stream.as_ref().map(|stream| stream.bind(py)), &self.device)
    }
}

#[pymethods]
impl Tensor {
    /// Allocates a Rust buffer with these values.
    #[new]
    #[pyo3(signature = (values, *, stream = None))]
    fn new(py: Python<'_>, values: Vec<f32>, stream: Option<Object>) -> PyResult<Self> {
        let device = Device::current().map_err(to_python_error)?;
        let rust_stream = stream_of(stream, &device)?;
        let buffer = py.detach(|| Buffer::from_slice(&rust_stream, &values));
        let mut buffer = buffer.map_err(to_python_error)?;
        let tensor = dlpack::Tensor::new(&mut buffer, &[values.len()]).map_err(to_python_error)?;
        Ok(Self::wrap(tensor, device, stream))
    }

    /// The address of the first element.
    #[getter]
    fn address(&self) -> u64 {
        self.tensor.address()
    }

    /// Waits for the tensor's values, and returns them in row-major order.
    fn values(&self, py: Python<'_>) -> PyResult<Vec<f32>> {
        let stream = self.own_stream(py)?;
        // Scaling by 1 makes a contiguous copy.
        py.detach(|| scaled(&stream, &self.tensor, 1.0)?.elements()?.to_vec(&stream))
            .map_err(to_python_error)
    }

    #[getter(__cuda_array_interface__)]
    fn cuda_array_interface<'py>(&mut self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stream = self.own_stream(py)?;
        let interface = array_interface::describe(py, &self.tensor, &stream)?;
        self.lent = Some(self.tensor.export(&stream, Abi::Versioned).map_err(to_python_error)?);
        Ok(interface)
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
        let is_other_device = dl_device.is_some_and(|device| device != self.tensor.dlpack_device());
        if copy == Some(true) || is_other_device {
            return Err(PyBufferError::new_err("this tensor is only shared, and never copied"));
        }
        let abi = if matches!(max_version, Some((1.., _))) { Abi::Versioned } else { Abi::Legacy };
        let stream = stream.unwrap_or(LEGACY_STREAM);
        if stream != NO_STREAM && stream < LEGACY_STREAM {
            return Err(PyValueError::new_err("a stream is -1, 1, 2 or a handle"));
        }
        // An export needs a stream that lives until the deleter runs. The consumer passes only a
        // number, which keeps nothing alive, and only the legacy stream lives forever. So for any
        // other stream, export on the tensor's own one and make the consumer's stream wait for it.
        // The memory is then freed in the order of the tensor's own stream, as in PyTorch and CuPy.
        let export_stream = match stream {
            LEGACY_STREAM => stream_of(None, &self.device)?,
            _ => self.own_stream(py)?,
        };
        let managed = self.tensor.export(&export_stream, abi);
        let managed = managed.map_err(|error| PyBufferError::new_err(error.to_string()))?;
        if stream > LEGACY_STREAM {
            let raw = ptr::with_exposed_provenance_mut(stream as usize);
            // SAFETY: the protocol requires the consumer's stream to be valid during this call, and
            // the borrow ends before the call does.
            let consumer = unsafe { cuda_core::Stream::borrow_raw(&self.device, raw, ()) };
            consumer
                .and_then(|consumer| consumer.follow(&export_stream))
                .map_err(to_python_error)?;
        }
        protocols::into_capsule(py, managed)
    }
}

/// A tensor argument, by the protocol through which it is taken.
enum Argument<'a, 'py> {
    Dlpack(Object<'a, 'py>),
    Array(Array),
}

impl<'a, 'py> Argument<'a, 'py> {
    /// Prefers DLPack, in which the producer itself orders its streams.
    fn of(x: Object<'a, 'py>) -> PyResult<Self> {
        if !x.hasattr("__dlpack__")? && x.hasattr(array_interface::ATTRIBUTE)? {
            return Array::of(x).map(Self::Array);
        }
        Ok(Self::Dlpack(x))
    }

    fn device(&self) -> PyResult<Device> {
        match self {
            Self::Dlpack(x) => device_of(x),
            Self::Array(array) => array.device(),
        }
    }

    fn import(self, stream: &cuda_core::Stream) -> PyResult<dlpack::Tensor> {
        match self {
            Self::Dlpack(x) => import(x, stream),
            Self::Array(array) => array.import(stream),
        }
    }

    fn into_tensor(self, stream: Option<Object>) -> PyResult<Tensor> {
        let device = self.device()?;
        let tensor = self.import(&stream_of(stream, &device)?)?;
        Ok(Tensor::wrap(tensor, device, stream))
    }
}

/// Returns a tensor that shares the memory of `x` and keeps it alive.
#[pyfunction]
#[pyo3(signature = (x, *, stream = None))]
pub(crate) fn from_dlpack(x: Object, stream: Option<Object>) -> PyResult<Tensor> {
    Argument::Dlpack(x).into_tensor(stream)
}

/// As `from_dlpack`, for an object with `__cuda_array_interface__`.
#[pyfunction]
#[pyo3(signature = (x, *, stream = None))]
pub(crate) fn from_cuda_array_interface(x: Object, stream: Option<Object>) -> PyResult<Tensor> {
    Argument::Array(Array::of(x)?).into_tensor(stream)
}

/// Queues `factor * x` on `stream`. Returns `out` with the result, or a new tensor if there is no
/// `out`.
#[pyfunction(name = "scale")]
#[pyo3(signature = (x, factor, *, out = None, stream = None))]
pub(crate) fn scale_tensor(
    x: Object,
    factor: f32,
    out: Option<Object>,
    stream: Option<Object>,
) -> PyResult<Py<PyAny>> {
    let input = Argument::of(x)?;
    let device = input.device()?;
    let rust_stream = stream_of(stream, &device)?;
    let input = input.import(&rust_stream)?;
    // Allocating, loading the kernel and launching it can each wait for the device, whose work may
    // include a callback that needs the GIL.
    let py = x.py();
    let Some(out) = out else {
        let tensor = py.detach(|| scaled(&rust_stream, &input, factor)).map_err(to_python_error)?;
        return Ok(Py::new(py, Tensor::wrap(tensor, device, stream))?.into_any());
    };
    let mut output = Argument::of(out)?.import(&rust_stream)?;
    py.detach(|| scale(&rust_stream, &input, factor, &mut output)).map_err(to_python_error)?;
    Ok(out.clone().unbind())
}
