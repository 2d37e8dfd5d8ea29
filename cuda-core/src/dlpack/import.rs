//! From another library's struct to a tensor.

use cuda_driver::ext::{ensure, invalid};
use dlpack_ffi::{self as ffi, DLDeviceType as DeviceType, DLTensor};

use super::export::own_memory;
use super::layout::{Layout, MOST_AXES};
use super::{Abi, DataType, Managed, Tensor};
use crate::{Error, ErrorKind, OwnedSlice, Result, Stream};

impl Tensor {
    /// Takes a tensor that its producer has made ready on `stream`. Every use of the result, on any
    /// stream, is ordered after what is queued there now. Does not block.
    ///
    /// The deleter is called as [`OwnedSlice::borrow_raw`] drops its owner: once, after our work on
    /// the tensor has finished, and with nobody waiting for that. The producer sees that work in
    /// the order of the stream that it was queued on. Two imports of the same memory know nothing
    /// of each other, but a tensor that we exported comes back as the memory that it was, with all
    /// its uses in order.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it is malformed, is on another device than `stream`, or
    /// reaches beyond the memory that the driver knows. [`ErrorKind::Unsupported`] for a major
    /// version other than 1, another kind of device, or elements that are no whole bytes.
    /// [`ErrorKind::Capture`] for another library's during the stream's capture. The deleter has
    /// then been called.
    #[doc(alias = "from_dlpack")]
    pub fn import(managed: Managed, stream: &Stream) -> Result<Self> {
        Self::unwrap(managed, stream).map_err(|error| error.context("importing a DLPack tensor"))
    }

    fn unwrap(managed: Managed, stream: &Stream) -> Result<Self> {
        let (raw, is_read_only) = header(&managed)?;
        check_device(raw.device, stream)?;
        let data_type = DataType::from_raw(raw.dtype)?;
        // SAFETY: `Managed::from_raw` was promised that of the shape and the strides.
        let layout = unsafe { layout(&raw, data_type) }?;

        let (data, offset, bytes) =
            (raw.data as u64, raw.byte_offset, layout.before + layout.after);
        ensure(data != 0 || bytes == 0, || "it has elements, and its data is null".into())?;
        let lowest = data.checked_add(offset).and_then(|at| at.checked_sub(layout.before as u64));
        let lowest = lowest.ok_or_else(|| {
            invalid(format!("its elements around {data:#x} + {offset} are beyond all addresses"))
        })?;
        // Here, since the deleter of borrowed memory would wait for the stream.
        layout.check_alignment(lowest, data_type)?;
        if let Some(own) = own_memory(&managed).filter(|_| bytes > 0) {
            ensure(own.is_reachable_from(stream.device()), || {
                format!("{own:?} is out of the reach of {stream:?}")
            })?;
            let start = lowest.wrapping_sub(own.address()) as usize;
            let part = own.slice(start..start.saturating_add(bytes))?;
            return Self::over(&part, layout, data_type, is_read_only);
        }
        // An empty tensor's pointer can be anything, and its memory has to suit every type.
        let lowest = if bytes == 0 { 0 } else { lowest };
        // SAFETY: the producer lends those bytes until the deleter is called, and the tensor
        // refuses writes if it is read-only.
        let memory = unsafe { OwnedSlice::<u8>::borrow_raw(stream, lowest, bytes, managed) }?;
        Self::over(&memory, layout, data_type, is_read_only)
    }
}

/// With whether it is read-only.
fn header(managed: &Managed) -> Result<(DLTensor, bool)> {
    let raw = managed.as_raw();
    // SAFETY: it points to that struct, of which only the version is read unless it is one we know.
    unsafe {
        if managed.abi() == Abi::Legacy {
            return Ok(((*raw.cast::<ffi::DLManagedTensor>()).dl_tensor, false));
        }
        let raw = raw.cast::<ffi::DLManagedTensorVersioned>();
        let ffi::DLPackVersion { major, minor } = (*raw).version;
        if major != ffi::DLPACK_MAJOR_VERSION {
            let message = format!("it is of version {major}.{minor}, and only 1.x is known");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (tensor, has) = ((*raw).dl_tensor, |flag: u32| (*raw).flags & u64::from(flag) != 0);
        if has(ffi::DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) && tensor.dtype.bits < 8 {
            return Err(Error::new(ErrorKind::Unsupported, "its values are padded to whole bytes"));
        }
        Ok((tensor, has(ffi::DLPACK_FLAG_BITMASK_READ_ONLY)))
    }
}

/// What the memory really is, the driver says.
fn check_device(device: ffi::DLDevice, stream: &Stream) -> Result<()> {
    let ffi::DLDevice { device_type, device_id } = device;
    match device_type {
        DeviceType::kDLCUDA => ensure(device_id == stream.device().ordinal() as i32, || {
            format!("it is on device {device_id}, and cannot come through {stream:?}")
        }),
        // PyTorch calls its pinned memory the CPU's.
        DeviceType::kDLCUDAHost | DeviceType::kDLCUDAManaged | DeviceType::kDLCPU => Ok(()),
        DeviceType(other) => {
            let message = format!("it is on a device of type {other}, which is not CUDA's");
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}

/// # Safety
///
/// The shape and the strides must be null, or have a value for each axis.
unsafe fn layout(raw: &DLTensor, data_type: DataType) -> Result<Layout> {
    let axes = usize::try_from(raw.ndim).ok().filter(|&axes| axes <= MOST_AXES);
    let axes = axes.ok_or_else(|| invalid(format!("it has {} axes", raw.ndim)))?;
    ensure(axes == 0 || !raw.shape.is_null(), || "it has axes, and its shape is null".into())?;
    // SAFETY: the caller vouches for the values.
    let read =
        |first: *mut i64| (0..axes).map(move |axis| unsafe { first.add(axis).read_unaligned() });
    let shape = Vec::from_iter(read(raw.shape));
    ensure(shape.iter().all(|&count| count >= 0), || format!("its shape is {shape:?}"))?;
    let shape = Vec::from_iter(shape.into_iter().map(|count| count as usize));
    // Before 1.2, null strides stood for row-major ones.
    let strides = (!raw.strides.is_null())
        .then(|| Vec::from_iter(read(raw.strides).map(|it| signed(it, data_type.size()))));
    Layout::new(&shape, strides.as_deref(), data_type.size())
}

/// CuPy 14 divides a negative stride's bytes by the element's `size` as if they had no sign. No
/// memory is large enough for the positive stride that results.
fn signed(stride: i64, size: usize) -> isize {
    let bytes = (stride as usize).checked_mul(size).map(usize::cast_signed);
    let exact = bytes.filter(|bytes| bytes % size as isize == 0);
    exact.map_or(stride as isize, |bytes| bytes / size as isize)
}
