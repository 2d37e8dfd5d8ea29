//! Loaded device code, and what can be looked up in it.

use std::any::type_name;
use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;
use cuda_sys::driver as sys;
use cuda_sys::ext::{self, CppType, Name, Passing};
use cuda_sys::{Error, ErrorKind, Format, Image, Result};

use super::parameter_counts;
use super::rust_type::RustType;
use crate::base::{Handle, invalid};
use crate::device::{Device, driver_version};
use crate::memory::{Allocation, OwnedSlice, Owner};
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// Device code, loaded on one device.
///
/// Its kernels, its globals and graphs that use them keep it loaded. Dropping the last of them
/// blocks until the device is done with it.
#[derive(Clone)]
#[doc(alias = "cuModuleUnload")]
pub struct Module {
    device: Device,
    raw: Handle<sys::CUmodule>,
    /// Tracks the code and all globals as one. Every launch reads it.
    allocation: Allocation,
    names: Arc<[Name]>,
    /// How many parameters each kernel has, by its symbol, as far as the image says.
    pub(super) parameter_counts: Arc<HashMap<String, usize>>,
}

struct Loaded(Device, Handle<sys::CUmodule>);

impl Owner for Loaded {
    fn release(&mut self, pending: Pending) {
        let module = self.1;
        parameter_counts::forget(module.get());
        // SAFETY: the module is ours, and its last use has finished by then.
        let unload = move || unsafe { sys::cuModuleUnload(module.get()) };
        reclaim::free_after(&self.0, pending, FreedBytes::default(), unload);
    }

    fn is_module(&self) -> bool {
        true
    }
}

/// What a global can be looked up as: one `T` of exactly its size, or `[T]` of any length.
pub trait GlobalType: sealed::Sealed {
    /// The elements of the resulting slice.
    type Element: Pod;
}

mod sealed {
    pub trait Sealed {
        const IS_ARRAY: bool;
    }
}

impl<T: Pod> GlobalType for T {
    type Element = T;
}

impl<T: Pod> sealed::Sealed for T {
    const IS_ARRAY: bool = false;
}

impl<T: Pod> GlobalType for [T] {
    type Element = T;
}

impl<T: Pod> sealed::Sealed for [T] {
    const IS_ARRAY: bool = true;
}

impl Module {
    /// Loads `image`. The driver may block until running kernels have finished.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::IncompatibleImage`] if it is for another architecture or a newer driver, and
    /// [`ErrorKind::InvalidImage`] if it is malformed, each with the driver's log. Also that if
    /// its [`Format`] has to be linked first.
    #[doc(alias = "cuModuleLoadData", alias = "cuModuleLoadDataEx")]
    pub fn load(device: &Device, image: &Image) -> Result<Self> {
        use sys::CUjit_option as Option;
        let format = image.format();
        if !matches!(format, Format::Ptx | Format::Cubin | Format::Fatbin) {
            let message = format!("this image ({format}) cannot be loaded until it is linked");
            return Err(Error::new(ErrorKind::InvalidImage, message));
        }
        let mut log = vec![0u8; 16 << 10];
        let mut options =
            [Option::CU_JIT_ERROR_LOG_BUFFER, Option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] =
            [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len() - 1)];
        let (mut raw, code) = (ptr::null_mut(), image.as_bytes().as_ptr().cast());
        // SAFETY: an `Image` is whole and ends in a NUL, and the log is as large as it is said to
        // be.
        let loaded = device.enter(|| unsafe {
            sys::cuModuleLoadDataEx(&mut raw, code, 2, options.as_mut_ptr(), values.as_mut_ptr())
        });
        if let Err(error) = loaded {
            let what = image.ptx_version().map_or(format!("a {format}"), |v| format!("PTX {v}"));
            let ((major, minor), arch) = (driver_version()?, device.arch());
            let doing =
                format!("loading {what} for {arch} with the driver of CUDA {major}.{minor}");
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
            return Err(error.context_with_log(doing, &log.to_string_lossy()));
        }
        // SAFETY: the module is new.
        let mut module = unsafe { Self::from_raw(device, raw) };
        module.names = ext::names(image).into();
        module.parameter_counts = ext::parameter_counts(image).into();
        Ok(module)
    }

    /// Takes over a module, and unloads it when it is no longer used.
    ///
    /// # Safety
    ///
    /// `raw` must be a module of the device's context that nobody else uses or unloads.
    pub unsafe fn from_raw(device: &Device, raw: sys::CUmodule) -> Self {
        let (device, raw) = (device.clone(), Handle::new(raw));
        let owner = Loaded(device.clone(), raw);
        let allocation = Allocation::new(Some(device.clone()), Pending::default(), owner);
        Self { device, raw, allocation, names: Arc::new([]), parameter_counts: Arc::default() }
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> sys::CUmodule {
        self.raw.get()
    }

    /// The device that it is loaded on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The names of its kernels, sorted: C++ names where they were given, otherwise symbols.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuModuleEnumerateFunctions", alias = "cuModuleGetFunctionCount")]
    #[doc(alias = "cuFuncGetName")]
    pub fn kernel_names(&self) -> Result<Vec<String>> {
        self.device.enter(|| {
            let mut count = 0;
            // SAFETY: the module is live, and the pointer is valid for a write.
            unsafe { sys::cuModuleGetFunctionCount(&mut count, self.as_raw()) }?;
            let mut functions = vec![ptr::null_mut(); count as usize];
            if count > 0 {
                // SAFETY: there is room for `count` handles.
                unsafe {
                    sys::cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.as_raw())
                }?;
            }
            let mut names = Vec::new();
            for function in functions {
                let mut symbol = ptr::null();
                // SAFETY: on success `symbol` is a C string that lives as long as the module.
                let symbol = unsafe {
                    sys::cuFuncGetName(&mut symbol, function)?;
                    CStr::from_ptr(symbol).to_string_lossy()
                };
                let known = self.names.iter().find(|known| known.symbol == symbol);
                names.push(known.map_or(symbol.into(), |known| known.name.clone()));
            }
            names.sort();
            Ok(names)
        })
    }

    /// Looks up a `__constant__` or `__device__` variable, as `global::<u32>("counter")` or
    /// `global::<[f32]>("table")`.
    ///
    /// The result keeps the module loaded, and frees nothing. Every launch of the module counts as
    /// reading it, so writes to it and launches are ordered, on any streams. Declare a kernel that
    /// writes it with [`Launch::writes`](crate::Launch::writes).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`], and [`ErrorKind::TypeMismatch`] if its size or alignment is not
    /// that of `G`. If it was named when it was compiled, its C++ type is checked as a kernel's
    /// are. [`ErrorKind::InvalidArgument`] if `name` holds a NUL.
    #[doc(alias = "cuModuleGetGlobal")]
    pub fn global<G: GlobalType + ?Sized>(&self, name: &str) -> Result<OwnedSlice<G::Element>> {
        self.find_global::<G>(name, self.types(name).and_then(<[_]>::first))
    }

    /// As [`global`](Self::global), but checks only the size and the alignment.
    ///
    /// # Errors
    ///
    /// As `global`.
    pub fn global_by_size<G: GlobalType + ?Sized>(
        &self,
        name: &str,
    ) -> Result<OwnedSlice<G::Element>> {
        self.find_global::<G>(name, None)
    }

    fn find_global<G: GlobalType + ?Sized>(
        &self,
        name: &str,
        cpp: Option<&CppType>,
    ) -> Result<OwnedSlice<G::Element>> {
        let (symbol, mut address, mut bytes) = (self.symbol(name)?, 0, 0);
        // SAFETY: the module is live, the symbol is a C string, and the pointers are valid for
        // writes.
        let get = || unsafe {
            sys::cuModuleGetGlobal_v2(&mut address, &mut bytes, self.as_raw(), symbol.as_ptr())
        };
        self.device.enter(get).map_err(|e| e.context(format!("looking up the global `{name}`")))?;

        let element = RustType::new::<G::Element, G::Element>(Passing::Value);
        if let Some((cpp, why)) = cpp.and_then(|cpp| Some((cpp, element.misfit_as_global(cpp)?))) {
            let (cpp, rust) = (&cpp.name, type_name::<G>());
            let message = format!("the global `{name}` is `{cpp}`, not `{rust}`: {why}");
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        let (size, align) = (size_of::<G::Element>(), align_of::<G::Element>());
        let fits = bytes.checked_rem(size) == Some(0) && (G::IS_ARRAY || bytes == size);
        if !fits || !address.is_multiple_of(align as u64) {
            let message = format!(
                "the global `{name}` has {bytes} bytes at {address:#x}, which is no `{}`: `{}` has \
                 {size} bytes and an alignment of {align}",
                type_name::<G>(),
                type_name::<G::Element>(),
            );
            return Err(Error::new(ErrorKind::TypeMismatch, message));
        }
        // SAFETY: the global lives as long as the module, and has these elements.
        Ok(unsafe { OwnedSlice::new(self.allocation.clone(), address, bytes / size) })
    }

    #[inline]
    pub(crate) fn allocation(&self) -> &Allocation {
        &self.allocation
    }

    pub(super) fn types(&self, name: &str) -> Option<&[CppType]> {
        Name::find(&self.names, name)?.types.as_deref()
    }

    pub(super) fn symbol(&self, name: &str) -> Result<CString> {
        let known = Name::find(&self.names, name);
        CString::new(known.map_or(name, |known| &known.symbol))
            .map_err(|_| invalid(format!("the name {name:?} holds a NUL")))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "module on {:?}", self.device)
    }
}
