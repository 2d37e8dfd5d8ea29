//! Exports a [`Tensor`] as a DLPack struct for another library.

use std::ffi::c_void;
use std::ptr;

use cuda_driver::ext::base::ensure;
use cuda_driver::ext::interop::Export;
use cuda_driver::{DeviceSlice, MemoryKind, Stream};
use cuda_sys::Result;
use dlpack_ffi::{self as ffi, DLDeviceType as DeviceType};

use super::managed::{Abi, Managed};
use super::tensor::Tensor;

/// The heap allocation behind an exported tensor. `H` is one of DLPack's two structs. The consumer
/// gets a pointer to `header`, which is also a pointer to the whole allocation.
#[repr(C)]
struct Exported<H> {
    header: H,
    contents: Contents,
}

/// Owns everything that the header points to.
struct Contents {
    shape: Vec<i64>,
    strides: Vec<i64>,
    memory: Export,
}

/// The `manager_ctx` of every tensor that this library exports. No other producer has this address.
fn our_marker() -> *mut c_void {
    static MARKER: u8 = 0;
    (&raw const MARKER).cast_mut().cast()
}

/// Returns the memory of `managed` if this library exported it.
///
/// The caller must have checked that the struct's major version is known.
pub(super) fn exported_memory(managed: &Managed) -> Option<&DeviceSlice<u8>> {
    let raw = managed.as_raw();
    // SAFETY: `raw` points to the struct that `abi` names. The contents are only read if that
    // struct has our marker, and then it is the header of an `Exported`.
    let contents = unsafe {
        match managed.abi() {
            Abi::Legacy => {
                let raw = raw.cast::<Exported<ffi::DLManagedTensor>>();
                ((*raw).header.manager_ctx == our_marker()).then(|| &(*raw).contents)
            }
            Abi::Versioned => {
                let raw = raw.cast::<Exported<ffi::DLManagedTensorVersioned>>();
                ((*raw).header.manager_ctx == our_marker()).then(|| &(*raw).contents)
            }
        }
    };
    contents.map(|contents| contents.memory.bytes())
}

impl Tensor {
    /// Wraps the tensor for another library, which will use it on the stream `consumer`. That
    /// stream waits for the conflicting work that is queued on the tensor so far. Does not block
    /// the host.
    ///
    /// The result keeps the memory and `consumer` alive until its deleter is called. The deleter
    /// makes no driver call and does not block, so any thread may call it, even in a host callback.
    /// Everything that is queued on `consumer` by then counts as a use of the memory, so later uses
    /// and the memory's next owner wait for it. To use the memory on another stream before the
    /// deleter is called, make that stream [`follow`](Stream::follow) `consumer`.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the consumer's device cannot
    ///   access the memory, or if the tensor is read-only and `abi` is [`Abi::Legacy`].
    /// - [`Capture`](crate::ErrorKind::Capture) if `consumer` is being captured.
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
            // The offset goes into the pointer, because some consumers ignore `byte_offset`, and
            // none needs `data` to be the start of an allocation.
            data: ptr::with_exposed_provenance_mut(address),
            byte_offset: 0,
            device: ffi::DLDevice { device_type: DeviceType(device_type), device_id },
            ndim: contents.shape.len() as i32,
            dtype: self.data_type().to_raw(),
            shape: contents.shape.as_mut_ptr(),
            strides: contents.strides.as_mut_ptr(),
        };
        let manager_ctx = our_marker();
        let raw = match abi {
            Abi::Legacy => {
                let header = ffi::DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) };
                Box::into_raw(Box::new(Exported { header, contents })).cast()
            }
            Abi::Versioned => {
                let flags =
                    if self.is_read_only() { ffi::DLPACK_FLAG_BITMASK_READ_ONLY } else { 0 };
                let header = ffi::DLManagedTensorVersioned {
                    version: ffi::DLPackVersion {
                        major: ffi::DLPACK_MAJOR_VERSION,
                        minor: ffi::DLPACK_MINOR_VERSION,
                    },
                    manager_ctx,
                    deleter: Some(delete),
                    flags: flags.into(),
                    dl_tensor,
                };
                Box::into_raw(Box::new(Exported { header, contents })).cast()
            }
        };
        // SAFETY: the allocation starts with the struct that `abi` names, and owns everything that
        // the struct points to.
        unsafe { Managed::from_raw(raw, abi) }
    }

    /// The tensor's `DLDeviceType` and device ordinal, as Python's `__dlpack_device__` returns
    /// them.
    pub fn dlpack_device(&self) -> (u32, i32) {
        let kind = match self.bytes().kind() {
            MemoryKind::Device => DeviceType::kDLCUDA,
            MemoryKind::Managed => DeviceType::kDLCUDAManaged,
            _ => DeviceType::kDLCUDAHost,
        };
        (kind.0, self.bytes().device().map_or(0, |device| device.ordinal() as i32))
    }
}

/// The deleter of exported tensors.
///
/// # Safety
///
/// `header` must be null, or point to a boxed `Exported<H>` that nobody else uses.
unsafe extern "C" fn delete<H>(header: *mut H) {
    if !header.is_null() {
        // SAFETY: `header` came from `Box::into_raw`, and the caller gives up the box.
        drop(unsafe { Box::from_raw(header.cast::<Exported<H>>()) });
    }
}
