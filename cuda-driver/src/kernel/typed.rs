//! [`Kernel`], the public handle to a kernel, whose type parameter is the kernel's signature.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::args::{Args, Signature};
use super::bounds::describe_bounds;
use super::config::Launch;
use super::function::Function;
use crate::base::{KernelCall, process};
use crate::memory::Use;
use crate::stream::Stream;

/// A kernel whose parameters have the [`Signature`] `S`.
///
/// It keeps its module loaded, so dropping it may block in the same way as dropping a
/// [`Module`](crate::Module).
pub struct Kernel<S> {
    pub(super) function: Arc<Function>,
    pub(super) signature: PhantomData<fn(S)>,
}

impl<S: Signature> Kernel<S> {
    /// Queues the kernel on `stream`. It runs after any conflicting work that other streams have
    /// queued on its arguments.
    ///
    /// This does not block unless the stream's queue is full. You can drop the arguments right
    /// away: their memory lives until the kernel has finished with it.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the grid or an option exceeds a
    ///   limit, or if the stream's device cannot reach the kernel or an argument.
    /// - [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a
    ///   [guard](crate::DeviceSlice::read) on an argument.
    /// - [`TypeMismatch`](crate::ErrorKind::TypeMismatch) if an [`ArgList`](crate::ArgList) does
    ///   not match the parameters.
    /// - [`Unsupported`](crate::ErrorKind::Unsupported) if the launch needs clusters, a cooperative
    ///   launch or an L2 window, and the device does not support that.
    ///
    /// A fault in the kernel is reported by a later call. With `CUDA_LAUNCH_BLOCKING=1` in the
    /// environment, this call waits for the kernel, and its error names the kernel and the caller's
    /// line.
    ///
    /// # Safety
    ///
    /// `S` must have the types of the kernel's parameters, as far as the
    /// [lookup](crate::Module::kernel) has not checked them. With this grid and these arguments,
    /// the kernel must have no undefined behaviour, and it must:
    ///
    /// - read only its arguments, its module's globals and what `launch` declares, within bounds;
    /// - write only the arguments for `*mut T`, [in-place](crate::InPlace) arguments, what `launch`
    ///   declares as written, and [bindings](crate::Binding) that allow writes, within bounds;
    /// - follow the rules of [`Launch::programmatic`], if that option is set.
    ///
    /// During a capture, these conditions must hold for every replay, whatever the buffers contain
    /// by then.
    #[inline]
    #[track_caller]
    #[doc(alias = "cuLaunchKernel", alias = "cuLaunchKernelEx")]
    #[doc(alias = "cudaLaunchKernel", alias = "cudaLaunchKernelEx")]
    #[doc(alias = "cudaLaunchKernelExC")]
    pub unsafe fn launch<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<Launch<'a>>,
        mut args: impl Args<S>,
    ) -> Result<()> {
        let function = &*self.function;
        let launch = launch.into();
        let caller = Location::caller();
        args.check(&function.parameters)?;
        if process::wants_bounds() {
            describe_bounds(function, &launch, &mut args, stream.is_captured());
        }
        args.marshal(function.module_use(), |params, uses| {
            // SAFETY: the lookup or `check` has matched the arguments to the parameters' sizes, and
            // `marshal` lists the uses of the module and the arguments. The caller guarantees the
            // rest.
            unsafe {
                if function.try_launch_fast(stream, &launch, params, uses) {
                    return Ok(());
                }
                function.launch(stream, &launch, params, uses, caller)
            }
        })
    }

    /// Returns the name that the kernel was looked up by.
    pub fn name(&self) -> &str {
        &self.function.parameters.kernel
    }

    /// Returns the size of each parameter in bytes, as the driver reports it.
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.function.parameters.sizes
    }

    /// Returns the driver's handle.
    pub fn as_raw(&self) -> sys::CUfunction {
        self.function.raw.get()
    }
}

impl<S> Kernel<S> {
    pub(super) fn function(&self) -> &Function {
        &self.function
    }
}

/// Checks a launch without queueing it, and calls `visit` with its description and everything that
/// it uses. Returns `None` if the grid is empty.
///
/// # Errors
///
/// The errors of [`Kernel::launch`] for arguments that do not match, and for a grid or options that
/// the device does not support.
pub fn describe_launch<S, R>(
    kernel: &Kernel<S>,
    launch: &Launch,
    mut args: impl Args<S>,
    visit: impl FnOnce(&KernelCall, &[Use]) -> R,
) -> Result<Option<R>> {
    let function = kernel.function();
    args.check(&function.parameters)?;
    if launch.grid.is_empty() {
        return Ok(None);
    }
    function.check_limits(launch, None).map_err(|error| function.explain(error, launch))?;
    if process::wants_bounds() {
        describe_bounds(function, launch, &mut args, true);
    }
    Ok(Some(args.marshal(function.module_use(), |params, uses| {
        visit(&function.describe(launch, params), &launch.all_uses(uses))
    })))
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
