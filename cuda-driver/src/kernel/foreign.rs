//! Launching a kernel that another library has loaded.

use std::any::Any;
use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::args::Signature;
use super::module::Module;
use super::typed::Kernel;
use crate::base::{Handle, ensure};
use crate::device::Device;
use crate::memory::keep_owner;

impl<S: Signature> Kernel<S> {
    /// Wraps a kernel that another library has loaded. The number and sizes of its parameters are
    /// checked against `S`, as [`Module::kernel_by_size`] does, and its name is its symbol.
    ///
    /// `owner` is dropped, on any thread, once the result, its clones and the graphs and steps that
    /// use it are gone, and its launches have finished. Dropping the result does not block.
    ///
    /// The other library sees any change to the kernel's attributes. That includes the limit on
    /// dynamic shared memory, which a launch raises if it needs more.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `raw` is null, and
    /// [`TypeMismatch`](crate::ErrorKind::TypeMismatch) if `S` does not match. After any error,
    /// `owner` is dropped.
    ///
    /// # Safety
    ///
    /// `raw` must be a function in the device's context for as long as `owner` lives. It must not
    /// be a `CUkernel`, whose function you get from `cuKernelGetFunction`. The caller must order
    /// the launches with all other uses of the globals of the kernel's module.
    #[doc(alias = "borrow_raw", alias = "CUfunction")]
    pub unsafe fn from_raw(
        device: &Device,
        raw: sys::CUfunction,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        ensure(!raw.is_null(), || "expected a kernel, found a null pointer".into())?;
        let name = device.enter(|| {
            let mut symbol = ptr::null();
            // SAFETY: the caller promises a live function. On success `symbol` is a C string that
            // lives as long as that function.
            unsafe {
                sys::cuFuncGetName(&mut symbol, raw)?;
                Ok(CStr::from_ptr(symbol).to_string_lossy().into_owned())
            }
        })?;
        // A kernel needs only the device and the allocation of its module, and never gives the
        // module out. So the driver's handle is not looked up.
        let module = Module {
            device: device.clone(),
            raw: Handle::new(ptr::null_mut()),
            allocation: keep_owner(device, owner),
            names: Arc::new([]),
            layouts: Arc::new([]),
            parameter_counts: Arc::default(),
        };
        Self::new(module, Handle::new(raw), &name, None)
    }
}
