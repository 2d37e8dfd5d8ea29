//! Validates another library's DLPack struct, and imports it as a [`Tensor`].

use cuda_driver::ext::base::{ensure, invalid};
use cuda_driver::ext::interop::note_foreign_write;
use cuda_driver::{OwnedSlice, Stream};
use cuda_sys::{Error, ErrorKind, Result};
use dlpack_ffi::{self as ffi, DLDeviceType as DeviceType, DLTensor};

use super::data_type::DataType;
use super::export::exported_memory;
use super::layout::{Layout, MAX_AXES};
use super::managed::{Abi, Managed};
use super::tensor::Tensor;

impl Tensor {
    /// Takes over a tensor that its producer has made ready on `stream`. Every use of the result,
    /// on any stream, is ordered after the work that is now queued on `stream`. Does not block the
    /// host.
    ///
    /// The deleter is called once, after the result has been dropped and the work on it has
    /// finished. Nothing waits for that; [`OwnedSlice::borrow_raw`] drops its owner in the same
    /// way. The producer's later work is not ordered with work on the result, unless both are
    /// queued on the same stream.
    ///
    /// Two imports of another library's memory are not ordered with each other. But a tensor that
    /// this library exported, unless it is empty, comes back as its original memory, so all its
    /// uses stay in order. Its deleter is called at once.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::InvalidArgument`] if the tensor is malformed, is on another device than
    ///   `stream`, or extends beyond the memory that the driver knows.
    /// - [`ErrorKind::Unsupported`] for a major version other than 1, for a device that is not
    ///   CUDA's, or for elements that are not whole bytes.
    /// - [`ErrorKind::Capture`] while `stream` is being captured. If this library is capturing it,
    ///   a tensor that this library exported for `stream` can still be imported.
    ///
    /// After any error, the deleter has been called.
    #[doc(alias = "from_dlpack")]
    pub fn import(managed: Managed, stream: &Stream) -> Result<Self> {
        import(managed, stream).map_err(|error| error.context("importing a DLPack tensor"))
    }
}

fn import(managed: Managed, stream: &Stream) -> Result<Tensor> {
    let (raw, is_read_only) = read_header(&managed)?;
    check_device(raw.device, stream)?;
    let data_type = DataType::from_raw(raw.dtype)?;
    // SAFETY: `Managed::from_raw` requires that the shape and the strides are null or complete.
    let layout = unsafe { read_layout(&raw, data_type) }?;

    let data = raw.data as u64;
    let offset = raw.byte_offset;
    let bytes = layout.bytes_before + layout.bytes_after;
    ensure(data != 0 || bytes == 0, || "it has elements, but its data is null".into())?;
    let origin = data.checked_add(offset);
    let Some(lowest) = origin.and_then(|origin| origin.checked_sub(layout.bytes_before as u64))
    else {
        let message = format!("its elements around {data:#x} + {offset} are beyond all addresses");
        return Err(invalid(message));
    };
    // `from_layout` checks this too. But once the memory is borrowed, the deleter would be deferred
    // until the stream's work is done, and an error promises that it has been called.
    layout.check_alignment(lowest, data_type)?;

    if bytes > 0
        && let Some(original) = exported_memory(&managed)
    {
        ensure(original.is_reachable_from(stream.device()), || {
            format!("{original:?} is not accessible from {stream:?}")
        })?;
        let start = lowest.wrapping_sub(original.address()) as usize;
        let part = original.slice(start..start.saturating_add(bytes))?;
        note_foreign_write(&part, stream)?;
        return Tensor::from_layout(&part, layout, data_type, is_read_only);
    }
    // An empty tensor's pointer can be anything. Address 0 is aligned for every element type.
    let lowest = if bytes == 0 { 0 } else { lowest };
    // SAFETY: the producer lends those bytes until the deleter is called, which happens when the
    // slice drops `managed`. If they are read-only, the tensor gives no mutable access to them.
    let memory = unsafe { OwnedSlice::<u8>::borrow_raw(stream, lowest, bytes, managed) }?;
    Tensor::from_layout(&memory, layout, data_type, is_read_only)
}

/// Returns the tensor's description, and whether the tensor is read-only.
fn read_header(managed: &Managed) -> Result<(DLTensor, bool)> {
    let raw = managed.as_raw();
    if managed.abi() == Abi::Legacy {
        // SAFETY: `raw` points to the struct that `abi` names.
        return Ok((unsafe { (*raw.cast::<ffi::DLManagedTensor>()).dl_tensor }, false));
    }
    let raw = raw.cast::<ffi::DLManagedTensorVersioned>();
    // SAFETY: `raw` points to a versioned struct, and every version of that starts with this field.
    let ffi::DLPackVersion { major, minor } = unsafe { (*raw).version };
    if major != ffi::DLPACK_MAJOR_VERSION {
        let message = format!("its version is {major}.{minor}, but only 1.x is supported");
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    // SAFETY: the major version matches, so the whole struct has the layout that we know.
    let header = unsafe { &*raw };
    let dl_tensor = header.dl_tensor;
    let has_flag = |flag: u32| header.flags & u64::from(flag) != 0;
    if has_flag(ffi::DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) && dl_tensor.dtype.bits < 8 {
        let message = "sub-byte values that are padded to whole bytes are not supported";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    Ok((dl_tensor, has_flag(ffi::DLPACK_FLAG_BITMASK_READ_ONLY)))
}

/// Checks the device that the producer claims. The driver is asked later what the memory really is.
fn check_device(device: ffi::DLDevice, stream: &Stream) -> Result<()> {
    let ffi::DLDevice { device_type, device_id } = device;
    match device_type {
        DeviceType::kDLCUDA => ensure(device_id == stream.device().ordinal() as i32, || {
            format!("it is on device {device_id}, so it cannot be imported on {stream:?}")
        }),
        // PyTorch reports pinned memory as `kDLCPU`.
        DeviceType::kDLCUDAHost | DeviceType::kDLCUDAManaged | DeviceType::kDLCPU => Ok(()),
        DeviceType(other) => {
            let message = format!("it is on a device of type {other}, which is not CUDA's");
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}

/// # Safety
///
/// The shape and the strides of `raw` must each be null, or have a value for each axis.
unsafe fn read_layout(raw: &DLTensor, data_type: DataType) -> Result<Layout> {
    let axes = usize::try_from(raw.ndim).ok().filter(|&axes| axes <= MAX_AXES);
    let axes = axes.ok_or_else(|| invalid(format!("it has {} axes", raw.ndim)))?;
    ensure(axes == 0 || !raw.shape.is_null(), || "it has axes, but its shape is null".into())?;
    // SAFETY: the caller guarantees a value for each axis, and a null array is never read.
    let read =
        |array: *mut i64| (0..axes).map(move |axis| unsafe { array.add(axis).read_unaligned() });

    let shape = Vec::from_iter(read(raw.shape));
    ensure(shape.iter().all(|&count| count >= 0), || {
        format!("its shape {shape:?} has a negative length")
    })?;
    let shape = Vec::from_iter(shape.into_iter().map(|count| count as usize));
    let element_size = data_type.size();
    // Before DLPack 1.2, null strides meant row-major order.
    if raw.strides.is_null() {
        return Layout::new(&shape, None, element_size);
    }
    let strides =
        Vec::from_iter(read(raw.strides).map(|stride| repair_stride(stride, element_size)));
    Layout::new(&shape, Some(&strides), element_size)
}

/// Works around a bug in CuPy 14, and leaves any valid stride as it is.
///
/// CuPy converts a stride from bytes to elements with an unsigned division, so a negative stride
/// becomes a huge positive one. No memory is large enough for such a stride to be genuine, so this
/// multiplies it back to bytes and repeats the division with a sign.
fn repair_stride(stride: i64, element_size: usize) -> isize {
    let size = element_size as isize;
    match (stride as usize).checked_mul(element_size).map(usize::cast_signed) {
        Some(bytes) if bytes % size == 0 => bytes / size,
        _ => stride as isize,
    }
}
