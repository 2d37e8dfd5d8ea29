//! Converts between `__cuda_array_interface__` and DLPack's tensors.

use std::ptr;

use cuda_core::dlpack::{Abi, DataType, Managed, Tensor};
use cuda_core::{Device, PointerInfo, Stream};
use dlpack_ffi::{self as ffi, DLDataTypeCode as Code};
use pyo3::exceptions::{PyAttributeError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::protocols::{LEGACY_STREAM, to_python_error};

pub(crate) const ATTRIBUTE: &str = "__cuda_array_interface__";

const VERSION: u32 = 3;

/// NumPy's letter for each kind of element.
const KINDS: [(char, Code); 5] = [
    ('i', Code::kDLInt),
    ('u', Code::kDLUInt),
    ('f', Code::kDLFloat),
    ('c', Code::kDLComplex),
    ('b', Code::kDLBool),
];

/// An array that another library has described.
pub(crate) struct Array {
    owner: Py<PyAny>,
    address: u64,
    is_read_only: bool,
    data_type: DataType,
    shape: Vec<i64>,
    /// They are counted in elements. `None` means row-major order.
    strides: Option<Vec<i64>>,
    /// The stream whose work has to finish before the array is ready.
    stream: Option<usize>,
}

/// The heap allocation behind the DLPack struct of an [`Array`].
#[repr(C)]
struct Wrapped {
    header: ffi::DLManagedTensorVersioned,
    array: Array,
}

impl Array {
    /// Reads the interface of `object`.
    pub(crate) fn of(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let interface = object.getattr(ATTRIBUTE)?;
        let version: u32 = required(&interface, "version")?;
        if version > VERSION {
            return Err(invalid(&format!("has version {version}, which is later than {VERSION}")));
        }
        if optional::<Py<PyAny>>(&interface, "mask")?.is_some() {
            return Err(invalid("has a mask, which is not supported"));
        }
        let stream = optional(&interface, "stream")?;
        if stream == Some(0) {
            return Err(invalid("names stream 0, which the protocol forbids"));
        }
        let (address, is_read_only) = required(&interface, "data")?;
        let data_type = parse_type(&required::<String>(&interface, "typestr")?)?;
        let shape: Vec<i64> = required(&interface, "shape")?;
        let strides = optional(&interface, "strides")?
            .map(|strides| in_elements(strides, shape.len(), data_type))
            .transpose()?;
        let owner = object.clone().unbind();
        Ok(Self { owner, address, is_read_only, data_type, shape, strides, stream })
    }

    /// The device that holds the array. For an empty array, or host or managed memory, this is the
    /// current device.
    pub(crate) fn device(&self) -> PyResult<Device> {
        let current = Device::current().map_err(to_python_error)?;
        if self.shape.contains(&0) {
            return Ok(current);
        }
        let info = PointerInfo::of(self.address).map_err(to_python_error)?;
        let ordinal = info.and_then(|info| info.ordinal());
        ordinal.map_or(Ok(current), Device::open).map_err(to_python_error)
    }

    /// Makes `stream` wait for the array's own stream, and returns a tensor that keeps the array's
    /// object alive.
    pub(crate) fn import(mut self, stream: &Stream) -> PyResult<Tensor> {
        let device = stream.device();
        if let Some(handle) = self.stream.filter(|&handle| handle != stream.as_raw().addr()) {
            let raw = ptr::with_exposed_provenance_mut(handle);
            // SAFETY: the protocol keeps the stream valid for as long as the array's object lives,
            // and the borrow ends before this call does.
            let producer = unsafe { Stream::borrow_raw(device, raw, ()) };
            producer.and_then(|producer| stream.follow(&producer)).map_err(to_python_error)?;
        }
        let data_type = self.data_type;
        let dl_tensor = ffi::DLTensor {
            data: ptr::with_exposed_provenance_mut(self.address as usize),
            byte_offset: 0,
            device: ffi::DLDevice {
                device_type: ffi::DLDeviceType::kDLCUDA,
                device_id: device.ordinal() as i32,
            },
            ndim: i32::try_from(self.shape.len())?,
            dtype: ffi::DLDataType { code: data_type.code(), bits: data_type.bits(), lanes: 1 },
            shape: self.shape.as_mut_ptr(),
            strides: self.strides.as_mut().map_or(ptr::null_mut(), Vec::as_mut_ptr),
        };
        let flags = if self.is_read_only { ffi::DLPACK_FLAG_BITMASK_READ_ONLY } else { 0 };
        let header = ffi::DLManagedTensorVersioned {
            version: ffi::DLPackVersion { major: ffi::DLPACK_MAJOR_VERSION, minor: 0 },
            manager_ctx: ptr::null_mut(),
            deleter: Some(delete),
            flags: flags.into(),
            dl_tensor,
        };
        let raw = Box::into_raw(Box::new(Wrapped { header, array: self }));
        // SAFETY: the allocation starts with a versioned struct, and owns all that it points to.
        let managed = unsafe { Managed::from_raw(raw.cast(), Abi::Versioned) };
        managed.and_then(|managed| Tensor::import(managed, stream)).map_err(to_python_error)
    }
}

/// # Safety
///
/// `header` must point to a boxed [`Wrapped`] that nobody else uses.
unsafe extern "C" fn delete(header: *mut ffi::DLManagedTensorVersioned) {
    // SAFETY: the caller promises that this is such a box.
    let wrapped = unsafe { Box::from_raw(header.cast::<Wrapped>()) };
    // On a thread without the GIL, PyO3 puts off releasing the object until its next call.
    drop(wrapped.array.owner);
}

/// Returns the interface of a tensor that is ready for use on `stream`.
pub(crate) fn describe<'py>(
    py: Python<'py>,
    tensor: &Tensor,
    stream: &Stream,
) -> PyResult<Bound<'py, PyDict>> {
    let data_type = tensor.data_type();
    let kind = KINDS.iter().find(|(_, code)| code.0 == u32::from(data_type.code()));
    // With this class of error, a consumer goes on to try DLPack.
    let (letter, _) = kind.filter(|_| data_type.lanes() == 1).ok_or_else(|| {
        PyAttributeError::new_err(format!("{ATTRIBUTE} cannot describe elements of {data_type:?}"))
    })?;
    let size = data_type.size();
    let order = if size == 1 { '|' } else { '<' };
    let in_bytes = tensor.strides().iter().map(|stride| stride.wrapping_mul(size as isize));
    let strides = (!tensor.is_contiguous()).then(|| PyTuple::new(py, in_bytes)).transpose()?;
    let address = if tensor.is_empty() { 0 } else { tensor.address() };

    let interface = PyDict::new(py);
    interface.set_item("version", VERSION)?;
    interface.set_item("shape", PyTuple::new(py, tensor.shape())?)?;
    interface.set_item("strides", strides)?;
    interface.set_item("typestr", format!("{order}{letter}{size}"))?;
    interface.set_item("data", (address, tensor.is_read_only()))?;
    interface.set_item("stream", stream.as_raw().addr().max(LEGACY_STREAM as usize))?;
    Ok(interface)
}

/// Reads a type in NumPy's notation, such as `<f4`.
fn parse_type(text: &str) -> PyResult<DataType> {
    let parse = || {
        let mut rest = text.strip_prefix(['<', '|', '='])?.chars();
        let letter = rest.next()?;
        let (_, code) = KINDS.iter().find(|(known, _)| *known == letter)?;
        let bytes: u8 = rest.as_str().parse().ok()?;
        DataType::new(code.0 as u8, bytes.checked_mul(8)?, 1)
    };
    parse().ok_or_else(|| {
        PyTypeError::new_err(format!("`{text}` is not a type of little-endian numbers"))
    })
}

/// Converts strides from bytes to elements.
fn in_elements(strides: Vec<i64>, axes: usize, data_type: DataType) -> PyResult<Vec<i64>> {
    let size = data_type.size() as i64;
    if strides.len() != axes || strides.iter().any(|stride| stride % size != 0) {
        let problem = format!("has strides {strides:?}, but needs {axes} multiples of {size}");
        return Err(invalid(&problem));
    }
    Ok(strides.into_iter().map(|stride| stride / size).collect())
}

/// Returns the entry `key` of `interface`, unless it is missing or `None`.
fn optional<'py, T: FromPyObjectOwned<'py>>(
    interface: &Bound<'py, PyAny>,
    key: &str,
) -> PyResult<Option<T>> {
    let value = interface.call_method1("get", (key,))?;
    value.extract().map_err(|_| invalid(&format!("has an invalid `{key}`: {value:?}")))
}

fn required<'py, T: FromPyObjectOwned<'py>>(
    interface: &Bound<'py, PyAny>,
    key: &str,
) -> PyResult<T> {
    optional(interface, key)?.ok_or_else(|| invalid(&format!("has no `{key}`")))
}

fn invalid(problem: &str) -> PyErr {
    PyValueError::new_err(format!("{ATTRIBUTE} {problem}"))
}
