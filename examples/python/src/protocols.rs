//! Python's `__cuda_stream__` and `__dlpack__`, in terms of `cuda_core`.

use std::ffi::c_void;
use std::ptr::{self, NonNull};

use cuda_core::dlpack::{Abi, Managed, Tensor};
use cuda_core::sys::driver::CU_STREAM_PER_THREAD;
use cuda_core::{Device, ErrorKind, Stream};
use pyo3::exceptions::{PyBufferError, PyMemoryError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

const ABIS: [Abi; 2] = [Abi::Versioned, Abi::Legacy];

/// DLPack's numbers for device memory, and for ordinary and pinned memory.
const ON_A_DEVICE: u32 = 2;
const ON_THE_HOST: [u32; 2] = [1, 3];

pub(crate) fn raise(error: cuda_core::Error) -> PyErr {
    match error.kind() {
        ErrorKind::InvalidArgument => PyValueError::new_err(error.to_string()),
        ErrorKind::TypeMismatch => PyTypeError::new_err(error.to_string()),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

/// The stream behind an object with `__cuda_stream__`, which is kept alive. With none, the legacy
/// default stream.
pub(crate) fn stream_of(object: Option<&Bound<'_, PyAny>>, device: &Device) -> PyResult<Stream> {
    let Some(object) = object else { return device.legacy_stream().map_err(raise) };
    let (version, handle): (u32, usize) = object.call_method0("__cuda_stream__")?.extract()?;
    if version != 0 {
        return Err(PyValueError::new_err(format!("__cuda_stream__ has version {version}, not 0")));
    }
    let (raw, owner) = (ptr::with_exposed_provenance_mut(handle), object.clone().unbind());
    // Python's objects go from thread to thread. The legacy stream is in order with all of theirs.
    if raw == CU_STREAM_PER_THREAD {
        return stream_of(None, device);
    }
    // SAFETY: the protocol promises a stream for as long as the object lives. Each call of ours
    // borrows it anew, and so finds out if it is being captured.
    unsafe { Stream::borrow_raw(device, raw, owner) }.map_err(raise)
}

/// The device that can use an object with `__dlpack_device__`.
pub(crate) fn device_of(object: &Bound<'_, PyAny>) -> PyResult<Device> {
    let (kind, ordinal) = dlpack_device(object)?;
    if kind == ON_A_DEVICE { Device::open(ordinal) } else { Device::current() }.map_err(raise)
}

fn dlpack_device(object: &Bound<'_, PyAny>) -> PyResult<(u32, usize)> {
    object.call_method0("__dlpack_device__")?.extract()
}

/// Takes the tensor of an object with `__dlpack__`, which its producer makes ready on `stream`.
pub(crate) fn import(object: &Bound<'_, PyAny>, stream: &Stream) -> PyResult<Tensor> {
    let (py, options) = (object.py(), PyDict::new(object.py()));
    // The protocol has no stream 0, and calls the legacy default stream 1. The host's memory has
    // no stream at all.
    let is_on_host = ON_THE_HOST.contains(&dlpack_device(object)?.0);
    options.set_item("stream", (!is_on_host).then(|| stream.as_raw().addr().max(1)))?;
    options.set_item("max_version", (1, 0))?;
    let capsule = object.call_method("__dlpack__", (), Some(&options)).or_else(|error| {
        if !error.is_instance_of::<PyTypeError>(py) {
            return Err(error);
        }
        // A producer from before DLPack 1.0.
        options.del_item("max_version")?;
        object.call_method("__dlpack__", (), Some(&options))
    })?;
    // SAFETY: the object is live, and this thread is attached to Python.
    let managed = unsafe { take(capsule.as_ptr()) };
    let managed =
        managed.ok_or_else(|| PyBufferError::new_err("that is no unused DLPack capsule"))?;
    Tensor::import(managed, stream).map_err(raise)
}

/// A capsule that deletes the tensor unless a consumer takes it.
pub(crate) fn capsule(py: Python<'_>, managed: Managed) -> PyResult<Bound<'_, PyCapsule>> {
    unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
        // SAFETY: Python passes a live capsule, from an attached thread.
        drop(unsafe { take(capsule) });
    }
    let (raw, name) = (NonNull::<c_void>::new(managed.as_raw()), managed.abi().capsule_name());
    let raw = raw.expect("it is never null");
    // SAFETY: the struct lives until the capsule's destructor or its consumer deletes it.
    let capsule =
        unsafe { PyCapsule::new_with_pointer_and_destructor(py, raw, name, Some(destroy)) }?;
    managed.into_raw();
    Ok(capsule)
}

/// Marks a capsule as used, and returns its tensor. None if it has none.
///
/// # Safety
///
/// `object` must be live, and this thread attached to Python.
unsafe fn take(object: *mut ffi::PyObject) -> Option<Managed> {
    // SAFETY: as the caller promises. By the protocol, a capsule of that name holds that struct for
    // whoever renames it.
    unsafe {
        let holds = |abi: &Abi| ffi::PyCapsule_IsValid(object, abi.capsule_name().as_ptr()) == 1;
        let abi = ABIS.into_iter().find(holds)?;
        let raw = ffi::PyCapsule_GetPointer(object, abi.capsule_name().as_ptr());
        ffi::PyCapsule_SetName(object, abi.used_capsule_name().as_ptr());
        Managed::from_raw(raw, abi).ok()
    }
}
