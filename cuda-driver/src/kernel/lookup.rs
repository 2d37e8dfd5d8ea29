//! Looking a kernel up in its module, and checking its signature.

use std::marker::PhantomData;
use std::ops::Range;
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
use crate::reclaim::with_room;

impl Module {
    /// Looks up a kernel by the name that it was compiled under, or by its symbol. The driver may
    /// load the kernel's code only at this point, and then blocks as it does in
    /// [`load`](Self::load).
    ///
    /// `S` is a tuple of the parameters' types, such as `(f32, *const f32, *mut f32, u32)`. Their
    /// number and sizes are checked against the layout that the driver reports. If `S` is
    /// [`Dynamic`](crate::Dynamic), the arguments of each launch are checked instead.
    ///
    /// If the kernel was named with `Program::kernel` when it was compiled, the types are also
    /// checked against its C++ types. Scalars must agree in kind, sign and size, even behind a
    /// pointer, and `*const` needs a pointer to `const`. A struct is checked by size, and also
    /// field by field if it is passed by value and uses [`impl_value!`](crate::impl_value).
    ///
    /// The number of parameters is read from PTX or a cubin. For a fatbin or a module from
    /// [`from_raw`](Self::from_raw), the library asks the driver about one parameter after another
    /// until a call fails, and compute-sanitizer reports that call.
    ///
    /// # Errors
    ///
    /// - [`ErrorKind::NotFound`] if the module has no such kernel. The message lists its kernels.
    /// - [`ErrorKind::TypeMismatch`] if `S` does not match. The message names the parameter and
    ///   both types.
    /// - [`ErrorKind::InvalidArgument`] if `name` contains a NUL.
    #[doc(alias = "cuModuleGetFunction", alias = "cuFuncGetParamInfo")]
    #[doc(alias = "cudaFuncGetParamInfo")]
    pub fn kernel<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        self.find_kernel(name, self.cpp_types(name))
    }

    /// Like [`kernel`](Self::kernel), but checks only the number and sizes of the parameters. Use
    /// it to pass one type as another on purpose.
    ///
    /// # Errors
    ///
    /// The same as for `kernel`.
    pub fn kernel_by_size<S: Signature>(&self, name: &str) -> Result<Kernel<S>> {
        self.find_kernel(name, None)
    }

    /// Looks up a kernel, and checks `S` against its sizes and against `types` if they are given.
    fn find_kernel<S: Signature>(
        &self,
        name: &str,
        types: Option<&[CppType]>,
    ) -> Result<Kernel<S>> {
        let symbol = self.symbol(name)?;
        let mut raw = ptr::null_mut();
        // SAFETY: the module is live, the symbol is a C string, and the pointer is valid for a
        // write.
        let mut get =
            || unsafe { sys::cuModuleGetFunction(&mut raw, self.as_raw(), symbol.as_ptr()) };
        // The driver may put off loading a kernel until it is first needed.
        with_room(self.device(), || self.device().enter(&mut get)).map_err(|error| {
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
    /// Wraps `raw`, which is a kernel of `module`, after checking `S` against its parameters.
    pub(super) fn new(
        module: Module,
        raw: Handle<sys::CUfunction>,
        name: &str,
        types: Option<&[CppType]>,
    ) -> Result<Self> {
        // SAFETY: `module` keeps the function loaded, and `enter` makes its context current.
        let ranges = module.device().enter(|| unsafe { parameter_ranges(raw.get()) })?;
        let parameters = Parameters {
            kernel: name.into(),
            sizes: ranges.iter().map(Range::len).collect(),
            offsets: ranges.iter().map(|range| range.start).collect(),
            types: types.map(Vec::from),
            layouts: module.layouts.clone(),
        };
        if let Some(given) = S::params() {
            parameters.check(&given)?;
        }
        let mut function = Function { module, raw, parameters, bounds: Bounds::default() };
        function.bounds = function.read_bounds()?;
        Ok(Self { function: Arc::new(function), signature: PhantomData })
    }
}

/// Returns the bytes that each of a kernel's parameters occupies. If their number is not known from
/// the kernel's image, this asks the driver about one parameter after another until a call fails.
///
/// # Errors
///
/// Only the [common errors](crate#errors).
///
/// # Safety
///
/// `function` must be live, and its context must be current.
pub unsafe fn parameter_ranges(function: sys::CUfunction) -> Result<Vec<Range<usize>>> {
    let count = parameter_counts::get(function).unwrap_or(usize::MAX);
    let mut ranges = Vec::new();
    for index in 0..count {
        let mut offset = 0;
        let mut size = 0;
        // SAFETY: the caller guarantees that the function is live, and the pointers are valid for
        // writes.
        let result = unsafe { sys::cuFuncGetParamInfo(function, index, &mut offset, &mut size) };
        if !is_recognised(result)? {
            break;
        }
        ranges.push(offset..offset + size);
    }
    Ok(ranges)
}
