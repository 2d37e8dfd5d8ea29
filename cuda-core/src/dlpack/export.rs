//! From a tensor to a struct for another library.

use std::ptr;

use cuda_driver::ext::{Export, ensure};
use dlpack_ffi::{self as ffi, DLDeviceType as DeviceType};

use super::{Abi, Managed, Tensor};
use crate::{DeviceSlice, MemoryKind, Result, Stream};

/// The consumer is given a pointer to its first field.
#[repr(C)]
struct Parcel<H> {
    header: H,
    contents: Contents,
}

/// What the header points to.
struct Contents {
    shape: Vec<i64>,
    strides: Vec<i64>,
    memory: Export,
}

/// Its address is the `manager_ctx` of our parcels, and of nobody else's.
static OURS: u8 = 0;

/// The memory of a tensor that we exported, and None for any other. Its version must be known.
pub(super) fn own_memory(managed: &Managed) -> Option<&DeviceSlice<u8>> {
    let (raw, ours) = (managed.as_raw(), (&raw const OURS).cast_mut().cast());
    // SAFETY: it points to that struct, which with our mark is the start of a parcel.
    let contents = unsafe {
        match managed.abi() {
            Abi::Legacy => {
                let raw = raw.cast::<Parcel<ffi::DLManagedTensor>>();
                ((*raw).header.manager_ctx == ours).then(|| &(*raw).contents)
            }
            Abi::Versioned => {
                let raw = raw.cast::<Parcel<ffi::DLManagedTensorVersioned>>();
                ((*raw).header.manager_ctx == ours).then(|| &(*raw).contents)
            }
        }
    };
    contents.map(|contents| contents.memory.bytes())
}

impl Tensor {
    /// Wraps it for a library that works on the stream `consumer`, and makes that wait for our
    /// conflicting work so far. Does not block.
    ///
    /// The result keeps the memory and `consumer` alive until its deleter is called. Any thread may
    /// call that, also in a host callback: it makes no driver call and does not block. All that is
    /// queued on `consumer` by then counts as a use of the memory, so later uses and the next owner
    /// wait for it. To use the memory ourselves before, [`follow`](Stream::follow) `consumer`.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the consumer's device cannot reach
    /// the memory, or if it is read-only and `abi` is [`Abi::Legacy`].
    /// [`Capture`](crate::ErrorKind::Capture) during the consumer's capture.
    #[doc(alias = "to_dlpack", alias = "__dlpack__")]
    pub fn export(&mut self, consumer: &Stream, abi: Abi) -> Result<Managed> {
        ensure(abi != Abi::Legacy || !self.is_read_only(), || {
            format!("{self:?} needs DLPack's versioned struct, since the legacy one has no flags")
        })?;
        let mut contents = Contents {
            shape: self.shape().iter().map(|&count| count as i64).collect(),
            strides: self.strides().iter().map(|&stride| stride as i64).collect(),
            memory: Export::new(self.bytes(), !self.is_read_only(), consumer)?,
        };
        let (device_type, device_id) = self.dlpack_device();
        let address = if self.is_empty() { 0 } else { self.address() as usize };
        let dl_tensor = ffi::DLTensor {
            // Some consumers ignore an offset, and none needs an aligned pointer.
            data: ptr::with_exposed_provenance_mut(address),
            byte_offset: 0,
            device: ffi::DLDevice { device_type: DeviceType(device_type), device_id },
            ndim: contents.shape.len() as i32,
            dtype: self.data_type().to_raw(),
            shape: contents.shape.as_mut_ptr(),
            strides: contents.strides.as_mut_ptr(),
        };
        let manager_ctx = (&raw const OURS).cast_mut().cast();
        let raw = match abi {
            Abi::Legacy => {
                let header = ffi::DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) };
                Box::into_raw(Box::new(Parcel { header, contents })).cast()
            }
            Abi::Versioned => {
                let (major, minor) = (ffi::DLPACK_MAJOR_VERSION, ffi::DLPACK_MINOR_VERSION);
                let flags =
                    if self.is_read_only() { ffi::DLPACK_FLAG_BITMASK_READ_ONLY } else { 0 };
                let header = ffi::DLManagedTensorVersioned {
                    version: ffi::DLPackVersion { major, minor },
                    manager_ctx,
                    deleter: Some(delete),
                    flags: flags.into(),
                    dl_tensor,
                };
                Box::into_raw(Box::new(Parcel { header, contents })).cast()
            }
        };
        // SAFETY: the parcel starts with that struct, and keeps all that it points to.
        unsafe { Managed::from_raw(raw, abi) }
    }

    /// DLPack's numbers for its kind of memory and its device, as `__dlpack_device__` gives them.
    pub fn dlpack_device(&self) -> (u32, i32) {
        let kind = match self.bytes().kind() {
            MemoryKind::Device => DeviceType::kDLCUDA,
            MemoryKind::Managed => DeviceType::kDLCUDAManaged,
            _ => DeviceType::kDLCUDAHost,
        };
        (kind.0, self.bytes().device().map_or(0, |device| device.ordinal() as i32))
    }
}

/// # Safety
///
/// `header` must be null, or the start of a boxed parcel that nobody else uses.
unsafe extern "C" fn delete<H>(header: *mut H) {
    if !header.is_null() {
        // SAFETY: the caller gives up the box.
        drop(unsafe { Box::from_raw(header.cast::<Parcel<H>>()) });
    }
}
