//! Kernels, checked at lookup and launched with no allocation.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::args::{Args, Signature};
use super::config::Launch;
use super::function::Function;
use crate::base::KernelCall;
use crate::memory::Use;
use crate::stream::Stream;

/// A kernel whose parameters are the [`Signature`] `S`. It keeps its module loaded, so dropping it
/// may block as dropping a [`Module`] does.
pub struct Kernel<S> {
    pub(super) function: Arc<Function>,
    pub(super) signature: PhantomData<fn(S)>,
}

impl<S: Signature> Kernel<S> {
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

/// Checks a launch against the limits, and calls `visit` with its description and all that it uses.
/// Returns `None` if the grid is empty.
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
    Ok(Some(args.marshal(function.module_use(), |params, uses| {
        visit(&function.describe(launch, params), &[uses, &launch.uses].concat())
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
