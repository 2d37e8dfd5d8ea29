//! An owning pointer to one of DLPack's two C structs.

use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use cuda_driver::ext::base::invalid;
use cuda_sys::Result;
use dlpack_ffi::{DLManagedTensor, DLManagedTensorVersioned};

/// Which of DLPack's two C structs holds a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Abi {
    /// `DLManagedTensorVersioned`, from DLPack 1.0 on.
    Versioned,
    /// `DLManagedTensor`, which cannot say that a tensor is read-only.
    Legacy,
}

impl Abi {
    /// The name of a Python capsule that holds such a tensor.
    pub fn capsule_name(self) -> &'static CStr {
        match self {
            Self::Versioned => c"dltensor_versioned",
            Self::Legacy => c"dltensor",
        }
    }

    /// The name that a consumer gives such a capsule when it takes the tensor out.
    pub fn used_capsule_name(self) -> &'static CStr {
        match self {
            Self::Versioned => c"used_dltensor_versioned",
            Self::Legacy => c"used_dltensor",
        }
    }
}

/// Owns the C struct in which a tensor passes from one library to another.
///
/// Dropping it calls the struct's deleter, and so blocks the host if the deleter does.
#[derive(Debug)]
#[doc(alias = "DLManagedTensor", alias = "DLManagedTensorVersioned")]
pub struct Managed {
    raw: NonNull<c_void>,
    abi: Abi,
}

// SAFETY: `from_raw` requires that any thread may call the deleter.
unsafe impl Send for Managed {}
// SAFETY: the struct is only read, and `from_raw` requires that it does not change.
unsafe impl Sync for Managed {}

impl Managed {
    /// Takes ownership of the struct at `raw`. Dropping the result calls its deleter, if it has
    /// one.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null or misaligned.
    ///
    /// # Safety
    ///
    /// - `raw` must point to the struct that `abi` names, which must not change until its deleter
    ///   is called.
    /// - Nobody else may call the deleter, and it must be safe to call from any thread.
    /// - The shape and the strides must each be null or have a value for each axis.
    /// - Where the elements lie in memory that the driver knows, the producer must have the right
    ///   to lend that memory until the deleter is called.
    /// - If the tensor is [imported](super::Tensor::import), its elements must be ready on the
    ///   importing stream, and that stream's device must be able to access them.
    pub unsafe fn from_raw(raw: *mut c_void, abi: Abi) -> Result<Self> {
        let valid = NonNull::new(raw).filter(|raw| raw.cast::<DLManagedTensor>().is_aligned());
        let raw = valid.ok_or_else(|| invalid(format!("{raw:?} points to no DLPack tensor")))?;
        Ok(Self { raw, abi })
    }

    /// Gives up ownership of the struct. The caller must make sure that its deleter is called once.
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).as_raw()
    }

    /// A pointer to the struct, which `self` still owns.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.as_ptr()
    }

    /// Which of the two structs this owns.
    pub fn abi(&self) -> Abi {
        self.abi
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        let raw = self.as_raw();
        // SAFETY: `raw` points to the struct that `abi` names, and `self` owns it. Every major
        // version of DLPack has the deleter at the same offset.
        unsafe {
            match self.abi {
                Abi::Versioned => {
                    let raw = raw.cast::<DLManagedTensorVersioned>();
                    if let Some(delete) = (*raw).deleter {
                        delete(raw);
                    }
                }
                Abi::Legacy => {
                    let raw = raw.cast::<DLManagedTensor>();
                    if let Some(delete) = (*raw).deleter {
                        delete(raw);
                    }
                }
            }
        }
    }
}
