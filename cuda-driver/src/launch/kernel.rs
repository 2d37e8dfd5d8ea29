//! Kernels, checked at lookup and launched with no allocation.

use std::any::type_name;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, ptr};

use cuda_sys::driver as sys;
use cuda_sys::ext::CppType;

use super::attributes::Bounds;
use super::signature::Parameters;
use super::{Args, Calls, Launch, Signature};
use crate::memory::Use;
use crate::ordering::Access;
use crate::raw::{Handle, known};
use crate::{Error, Module, Result, Stream, capture, process};

/// A kernel whose parameters are the [`Signature`] `S`. It keeps its module loaded, so dropping it
/// may block as dropping a [`Module`] does.
pub struct Kernel<S> {
    function: Arc<Function>,
    signature: PhantomData<fn(S)>,
}

pub(super) struct Function {
    pub(super) module: Module,
    pub(super) raw: Handle<sys::CUfunction>,
    pub(super) parameters: Parameters,
    pub(super) bounds: Bounds,
}

impl<S: Signature> Kernel<S> {
    pub(crate) fn new(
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

    /// Queues the kernel on `stream`, after any other stream's conflicting work on its arguments.
    ///
    /// Does not block unless the stream's queue is full. The arguments can be dropped at once:
    /// their memory lives until the kernel is done with it.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the grid or an option exceeds a
    /// limit, or the stream's device cannot reach the kernel or an argument.
    /// [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a guard on an argument, and
    /// [`TypeMismatch`](crate::ErrorKind::TypeMismatch) if an [`ArgList`](crate::ArgList) does not
    /// fit. [`Unsupported`](crate::ErrorKind::Unsupported) if the device has no clusters,
    /// cooperative launches or L2 windows, and the launch needs them. A fault in the kernel is
    /// reported by a later call.
    ///
    /// # Safety
    ///
    /// `S` must have the types of the kernel's parameters, as far as the [lookup](Module::kernel)
    /// has not checked that. With this grid and these arguments, the kernel must have no undefined
    /// behaviour, and
    ///
    /// - read only its arguments, its module's globals and what `launch` declares, within bounds;
    /// - write only `&mut` and [in-place](crate::InPlace) arguments, what `launch` declares as
    ///   written, and [bindings](crate::Binding) that allow it, within bounds;
    /// - if it is [`programmatic`](Launch::programmatic), keep to what that says.
    ///
    /// During a capture, that must hold for every replay, whatever the buffers hold by then.
    #[inline]
    #[doc(alias = "cuLaunchKernel", alias = "cuLaunchKernelEx")]
    pub unsafe fn launch<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<Launch<'a>>,
        mut args: impl Args<S>,
    ) -> Result<()> {
        let (function, launch) = (&*self.function, launch.into());
        args.check(&function.parameters)?;
        args.marshal(function.module_use(), |params, uses| {
            // SAFETY: the arguments' sizes have been checked. The caller vouches for the rest.
            unsafe {
                if function.launch_warm(stream, &launch, params, uses) {
                    return Ok(());
                }
                function.launch(stream, &launch, params, uses)
            }
        })
    }

    /// The name that it was looked up by.
    pub fn name(&self) -> &str {
        &self.function.parameters.kernel
    }

    /// The size of each of its parameters, as the driver has them.
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.function.parameters.sizes
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> sys::CUfunction {
        self.function.raw.get()
    }
}

impl<S> Kernel<S> {
    pub(super) fn function(&self) -> &Function {
        &self.function
    }
}

impl Function {
    #[inline(always)]
    pub(super) fn module_use(&self) -> Use<'_> {
        Use { memory: self.module.allocation().borrow(), access: Access::Read }
    }

    /// Launches if there is nothing to do but that, as when the stream used the same memory last.
    /// On false, nothing has happened.
    ///
    /// The driver's own code pushes ours out of the CPU's caches, so every instruction here counts.
    /// It does not even look at the current context: the driver takes the stream's, and any
    /// refusal is tried again by `launch`.
    ///
    /// # Safety
    ///
    /// As `launch`.
    #[inline(always)]
    unsafe fn launch_warm(
        &self,
        stream: &Stream,
        launch: &Launch,
        params: &mut [*const c_void],
        uses: &[Use],
    ) -> bool {
        let raw = &stream.timeline().stream;
        if launch.grid.is_empty()
            || !launch.uses.is_empty()
            || launch.options.is_some()
            || raw.is_foreign
            || !process::is_ordinary()
        {
            return false;
        }
        let turn = stream.timeline().turn();
        let is_covered = |used: &Use| {
            used.is_on(&raw.device) && turn.covers(used.memory.own_tracker(), used.access)
        };
        !turn.is_fence_due()
            && uses.iter().all(is_covered)
            // SAFETY: the turn covers all that it uses, and the caller vouches for the rest.
            && unsafe { self.queue(raw.handle.get(), launch, params) }.is_ok()
    }

    /// # Safety
    ///
    /// As [`Kernel::launch`]. `params` must point to a value for each parameter, and `uses` must
    /// have the module and the arguments.
    #[inline(never)]
    unsafe fn launch(
        &self,
        stream: &Stream,
        launch: &Launch,
        params: &mut [*const c_void],
        uses: &[Use],
    ) -> Result<()> {
        if launch.grid.is_empty() {
            return Ok(());
        }
        let all = (!launch.uses.is_empty()).then(|| [uses, &launch.uses].concat());
        let uses = all.as_deref().unwrap_or(uses);
        let mut add = |withheld: Option<&mut Calls>| {
            // SAFETY: `submit` or the capture orders the stream for all that it uses, and the
            // caller vouches for the rest.
            unsafe {
                if let Some(calls) = withheld {
                    calls.push(self, launch, params);
                    return Ok(());
                }
                stream.timeline().stream.enter(|stream| match &launch.options {
                    None => self.queue(stream, launch, params),
                    Some(_) => self.queue_with_options(stream, launch, params),
                })
            }
        };
        let launched = (|| {
            uses.iter().try_for_each(|used| used.check_reach(stream.device()))?;
            self.check_limits(launch, Some(stream))?;
            let shape = self.raw.get().addr();
            match launch.options {
                _ if !stream.is_captured() => stream.submit(uses, || add(None)),
                None => capture::launch(stream, uses, shape, add),
                Some(options) => {
                    capture::submit(stream, uses, !shape, Some(Box::new(options)), || add(None))
                }
            }
        })();
        launched.map_err(|error| self.explain(error, launch))
    }

    /// # Safety
    ///
    /// As `launch`, and `stream` must be live and ordered for the launch.
    #[inline(always)]
    unsafe fn queue(
        &self,
        stream: sys::CUstream,
        launch: &Launch,
        params: &mut [*const c_void],
    ) -> Result<()> {
        let ([gx, gy, gz], [bx, by, bz]) = (launch.grid.blocks(), launch.grid.threads());
        let (function, shared) = (self.raw.get(), launch.shared_bytes);
        let (params, extra) = (params.as_mut_ptr().cast(), ptr::null_mut());
        // SAFETY: the function is live, and the caller vouches for the rest.
        unsafe {
            sys::cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra)
        }
    }

    /// # Safety
    ///
    /// As `queue`.
    unsafe fn queue_with_options(
        &self,
        stream: sys::CUstream,
        launch: &Launch,
        params: &mut [*const c_void],
    ) -> Result<()> {
        let (function, params) = (self.raw.get(), params.as_mut_ptr().cast());
        // SAFETY: the function is live, and the caller vouches for the rest.
        launch.with_config(stream, |config| unsafe {
            sys::cuLaunchKernelEx(config, function, params, ptr::null_mut())
        })
    }

    #[cold]
    pub(super) fn explain(&self, error: Error, launch: &Launch) -> Error {
        error.context(format!("launching `{}` as {launch:?}", self.parameters.kernel))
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
        let answer =
            known(unsafe { sys::cuFuncGetParamInfo(function, index, &mut offset, &mut size) });
        answer.map(|is_known| is_known.then_some(size)).transpose()
    };
    (0..crate::parameter_counts::get(function).unwrap_or(usize::MAX)).map_while(size).collect()
}

impl<S> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), signature: PhantomData }
    }
}

impl<S> fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}{}", self.function.parameters.kernel, type_name::<S>())
    }
}
