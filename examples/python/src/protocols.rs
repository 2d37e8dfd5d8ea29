//! Converts between Python's `__cuda_stream__` and `__dlpack__` protocols and `cuda_core`'s types.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use cuda_core::dlpack::{Abi, Managed, Tensor};
use cuda_core::sys::driver::CU_STREAM_PER_THREAD;
use cuda_core::{Device, ErrorKind, Stream};
use pyo3::exceptions::{
    PyBufferError, PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

const ABIS: [Abi; 2] = [Abi::Versioned, Abi::Legacy];

// Values of DLPack's `DLDeviceType`.
const DL_CPU: u32 = 1;
const DL_CUDA: u32 = 2;
const DL_CUDA_HOST: u32 = 3;

/// As the `stream` of `__dlpack__`, this asks the producer not to synchronize at all.
pub(crate) const NO_STREAM: isize = -1;
/// As the `stream` of `__dlpack__`, this means the legacy default stream. The protocol forbids 0.
pub(crate) const LEGACY_STREAM: isize = 1;

pub(crate) fn to_python_error(error: cuda_core::Error) -> PyErr {
    match error.kind() {
        ErrorKind::InvalidArgument => PyValueError::new_err(error.to_string()),
        ErrorKind::TypeMismatch => PyTypeError::new_err(error.to_string()),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        ErrorKind::Io => PyOSError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The handle of the stream of an object with `__cuda_stream__`.
pub(crate) fn handle_of(object: &Bound<'_, PyAny>) -> PyResult<usize> {
    let method = intern!(object.py(), "__cuda_stream__");
    let (version, handle): (u32, usize) = object.call_method0(method)?.extract()?;
    if version != 0 {
        return Err(PyValueError::new_err(format!("__cuda_stream__ has version {version}, not 0")));
    }
    Ok(handle)
}

/// Borrows the stream of an object with `__cuda_stream__`, and keeps that object alive. With no
/// object, returns the legacy default stream.
pub(crate) fn stream_of(object: Option<&Bound<'_, PyAny>>, device: &Device) -> PyResult<Stream> {
    let Some(object) = object else { return device.legacy_stream().map_err(to_python_error) };
    let raw = ptr::with_exposed_provenance_mut(handle_of(object)?);
    // Python's objects move between threads, so a per-thread stream cannot be kept. Use the legacy
    // stream instead, which synchronizes with the default stream of every thread.
    if raw == CU_STREAM_PER_THREAD {
        return stream_of(None, device);
    }
    // SAFETY: the protocol keeps the stream valid for as long as the object lives. Every call into
    // this extension borrows the stream again, and so finds out if it is being captured.
    unsafe { Stream::borrow_raw(device, raw, object.clone().unbind()) }.map_err(to_python_error)
}

/// The device that holds an object with `__dlpack_device__`. For host or managed memory, this is
/// the current device.
pub(crate) fn device_of(object: &Bound<'_, PyAny>) -> PyResult<Device> {
    let (kind, ordinal) = dlpack_device(object)?;
    let device = if kind == DL_CUDA { Device::open(ordinal) } else { Device::current() };
    device.map_err(to_python_error)
}

fn dlpack_device(object: &Bound<'_, PyAny>) -> PyResult<(u32, usize)> {
    object.call_method0("__dlpack_device__")?.extract()
}

/// Takes the tensor of an object with `__dlpack__`, which its producer makes ready on `stream`.
pub(crate) fn import(object: &Bound<'_, PyAny>, stream: &Stream) -> PyResult<Tensor> {
    let py = object.py();
    let (kind, _) = dlpack_device(object)?;
    let stream_number = match stream.as_raw().addr() {
        // A tensor in host memory takes no stream.
        _ if kind == DL_CPU || kind == DL_CUDA_HOST => None,
        0 => Some(LEGACY_STREAM as usize),
        handle => Some(handle),
    };
    let options = PyDict::new(py);
    options.set_item("stream", stream_number)?;
    options.set_item("max_version", (1, 0))?;
    let capsule = object.call_method("__dlpack__", (), Some(&options)).or_else(|error| {
        if !error.is_instance_of::<PyTypeError>(py) {
            return Err(error);
        }
        // A producer from before DLPack 1.0 does not know `max_version`.
        options.del_item("max_version")?;
        object.call_method("__dlpack__", (), Some(&options))
    })?;
    // SAFETY: `capsule` is a `Bound`, so it is live and this thread is attached to Python.
    let managed = unsafe { take(capsule.as_ptr()) };
    let managed = managed.ok_or_else(|| {
        PyBufferError::new_err("__dlpack__ did not return an unused DLPack capsule")
    })?;
    Tensor::import(managed, stream).map_err(to_python_error)
}

/// Wraps a tensor in a capsule, which deletes the tensor unless a consumer takes it out.
pub(crate) fn into_capsule(py: Python<'_>, managed: Managed) -> PyResult<Bound<'_, PyCapsule>> {
    unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
        // SAFETY: Python passes a live capsule, from an attached thread.
        drop(unsafe { take(capsule) });
    }
    let raw = NonNull::<c_void>::new(managed.as_raw()).expect("a `Managed` is never null");
    let name = managed.abi().capsule_name();
    // SAFETY: the struct lives until the capsule's destructor or its consumer deletes it.
    let capsule =
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, raw, name, Some(destroy)) }?;
    // The capsule owns the tensor from here on.
    managed.into_raw();
    Ok(capsule)
}

/// Marks a capsule as used, and returns its tensor. Returns `None` if `object` is not an unused
/// DLPack capsule.
///
/// # Safety
///
/// `object` must be live, and this thread attached to Python.
unsafe fn take(object: *mut ffi::PyObject) -> Option<Managed> {
    // SAFETY: the caller guarantees a live object and an attached thread. By the protocol, a
    // capsule's name says which struct it holds, and whoever renames the capsule owns that struct.
    unsafe {
        let holds = |abi: &Abi| ffi::PyCapsule_IsValid(object, abi.capsule_name().as_ptr()) == 1;
        let abi = ABIS.into_iter().find(holds)?;
        let raw = ffi::PyCapsule_GetPointer(object, abi.capsule_name().as_ptr());
        ffi::PyCapsule_SetName(object, abi.used_capsule_name().as_ptr());
        Managed::from_raw(raw, abi).ok()
    }
}
