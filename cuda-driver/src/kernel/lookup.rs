//! Looking a kernel up in its module, and checking its signature.

use std::marker::PhantomData;
use std::ptr;
use std::sync::Arc;

use cuda_sys::driver as sys;
use cuda_sys::ext::CppType;
use cuda_sys::{Error, ErrorKind, Result};

use super::args::Signature;
use super::function::{Bounds, Function};
use super::module::Module;
use super::parameter_counts;
use super::signature::Parameters;
use super::typed::Kernel;
use crate::base::{Handle, is_recognised};

impl Module {
    /// Looks up a kernel by the name that it was compiled under, or by its symbol. The driver may
    /// load its code only now, and then block as in [`load`](Self::load).
    ///
    /// `S` is a tuple of its parameters' types, such as `(f32, *const f32, *mut f32, u32)`. Their
    /// number and sizes are checked against the driver's layout. With
    /// [`Dynamic`](crate::Dynamic), the arguments of each launch are checked instead.
    ///
    /// If the kernel was named when it was compiled, they are checked against its C++ types too.
    /// Scalars must agree in kind, sign and size, also behind a pointer, and `*const` needs a
    /// pointer to `const`. Structs are checked by size.
    ///
    /// The number of parameters is read from PTX or a cubin. For a fatbin or a module from
    /// [`from_raw`](Self::from_raw), the driver is asked until it fails, and compute-sanitizer
    /// reports that call.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::NotFound`], listing the kernels that there are, and
    /// [`ErrorKind::TypeMismatch`], naming the parameter and both types.
    /// [`ErrorKind::InvalidArgument`] if `name` holds a NUL.
    #[doc(alias = "cuModuleGetFunction", alias = "cuFuncGetParamInfo")]
    pub fn kernel<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        self.find_kernel(name, self.types(name))
    }

    /// As [`kernel`](Self::kernel), but checks only the number and sizes of the parameters, for a
    /// caller who means to pass one type as another.
    ///
    /// # Errors
    ///
    /// As `kernel`.
    pub fn kernel_by_size<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        self.find_kernel(name, None)
    }

    fn find_kernel<S: Signature>(
        &self,
        name: &str,
        types: Option<&[CppType]>,
    ) -> Result<Kernel<S>> {
        let (symbol, mut raw) = (self.symbol(name)?, ptr::null_mut());
        // SAFETY: the module is live, the symbol is a C string, and the pointer is valid for a
        // write.
        let get = || unsafe { sys::cuModuleGetFunction(&mut raw, self.as_raw(), symbol.as_ptr()) };
        self.device().enter(get).map_err(|error| {
            let error = error.context(format!("looking up the kernel `{name}`"));
            match (error.kind(), self.kernel_names()) {
                (ErrorKind::NotFound, Ok(names)) => {
                    let message = format!("the module has no kernel `{name}`; it has {names:?}");
                    Error::new(ErrorKind::NotFound, message)
                }
                _ => error,
            }
        })?;
        if let Some(&count) = self.parameter_counts.get(&*symbol.to_string_lossy()) {
            parameter_counts::record(self.as_raw(), raw, count);
        }
        Kernel::new(self.clone(), Handle::new(raw), name, types)
    }
}

impl<S: Signature> Kernel<S> {
    fn new(
        module: Module,
        raw: Handle<sys::CUfunction>,
        name: &str,
        types: Option<&[CppType]>,
    ) -> Result<Self> {
        // SAFETY: the module is live.
        let sizes = module.device().enter(|| unsafe { parameter_sizes(raw.get()) })?;
        let parameters = Parameters { kernel: name.into(), sizes, types: types.map(Vec::from) };
        S::params().map_or(Ok(()), |given| parameters.check(&given))?;
        let mut function = Function { module, raw, parameters, bounds: Bounds::default() };
        function.bounds = function.read_bounds()?;
        Ok(Self { function: Arc::new(function), signature: PhantomData })
    }
}

/// The size of each of a kernel's parameters. Unless its image has said how many there are, this
/// asks the driver until a call fails.
///
/// # Errors
///
/// Only the [common ones](crate#errors).
///
/// # Safety
///
/// `function` must be live, and its context current.
pub unsafe fn parameter_sizes(function: sys::CUfunction) -> Result<Vec<usize>> {
    let size = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the caller vouches for the function, and the pointers are valid for writes.
        let answer = is_recognised(unsafe {
            sys::cuFuncGetParamInfo(function, index, &mut offset, &mut size)
        });
        answer.map(|is_known| is_known.then_some(size)).transpose()
    };
    (0..parameter_counts::get(function).unwrap_or(usize::MAX)).map_while(size).collect()
}
