//! Owning one of DLPack's C structs.

use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use cuda_driver::ext::invalid;
use dlpack_ffi::{DLManagedTensor, DLManagedTensorVersioned};

use crate::Result;

/// Which of DLPack's two structs a tensor travels in.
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

    /// What a consumer renames that capsule to when it takes the tensor.
    pub fn used_capsule_name(self) -> &'static CStr {
        match self {
            Self::Versioned => c"used_dltensor_versioned",
            Self::Legacy => c"used_dltensor",
        }
    }
}

/// A tensor on its way between two libraries. Dropping it calls the deleter, and blocks if that
/// does.
#[derive(Debug)]
#[doc(alias = "DLManagedTensor", alias = "DLManagedTensorVersioned")]
pub struct Managed {
    raw: NonNull<c_void>,
    abi: Abi,
}

// SAFETY: the struct is only read, and any thread may call its deleter.
unsafe impl Send for Managed {}
// SAFETY: as above.
unsafe impl Sync for Managed {}

impl Managed {
    /// Takes over the duty to call the deleter of `raw`, if it has one.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null or misaligned.
    ///
    /// # Safety
    ///
    /// `raw` must point to the struct that `abi` names. Nobody else may call its deleter, and any
    /// thread must be able to. Until then it must not change, its shape and strides must be null or
    /// have a value for each axis, and those of its elements that lie in memory that the driver
    /// knows must be the producer's to lend. If it is [imported](super::Tensor::import), they must
    /// be ready on that stream, and within the reach of its device.
    pub unsafe fn from_raw(raw: *mut c_void, abi: Abi) -> Result<Self> {
        let valid = NonNull::new(raw).filter(|raw| raw.cast::<DLManagedTensor>().is_aligned());
        let raw = valid.ok_or_else(|| invalid(format!("{raw:?} points to no DLPack tensor")))?;
        Ok(Self { raw, abi })
    }

    /// Gives up the struct, whose deleter the caller must see called once.
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).as_raw()
    }

    /// The struct, which stays this one's.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw.as_ptr()
    }

    /// Which struct it is.
    pub fn abi(&self) -> Abi {
        self.abi
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        let raw = self.as_raw();
        // SAFETY: the struct is of that kind and ours to delete. Every major version has its
        // deleter in the same place.
        unsafe {
            match self.abi {
                Abi::Versioned => {
                    let raw = raw.cast::<DLManagedTensorVersioned>();
                    (*raw).deleter.into_iter().for_each(|delete| delete(raw));
                }
                Abi::Legacy => {
                    let raw = raw.cast::<DLManagedTensor>();
                    (*raw).deleter.into_iter().for_each(|delete| delete(raw));
                }
            }
        }
    }
}
