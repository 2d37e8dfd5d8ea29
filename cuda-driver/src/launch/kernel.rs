//! Kernels, checked at lookup and launched with no allocation.

use std::any::type_name;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fmt, ptr};

use cuda_sys::driver::{self as sys, CUfunction_attribute as Attribute};
use cuda_sys::ext::CppType;

use super::{Args, Launch, Signature, signature};
use crate::memory::Use;
use crate::ordering::Access;
use crate::raw::{Handle, known};
use crate::{Error, ErrorKind, Module, Result, Stream, process};

/// A kernel whose parameters are the tuple `S`. It keeps its module loaded.
pub struct Kernel<S> {
    function: Arc<Function>,
    signature: PhantomData<fn(S)>,
}

struct Function {
    module: Module,
    raw: Handle<sys::CUfunction>,
    name: String,
    /// How much dynamic shared memory the driver is known to allow it.
    allowed_shared_bytes: AtomicU32,
}

impl<S: Signature> Kernel<S> {
    pub(crate) fn new(
        module: Module,
        raw: Handle<sys::CUfunction>,
        name: &str,
        types: Option<&[CppType]>,
    ) -> Result<Self> {
        let function = Function { module, raw, name: name.into(), allowed_shared_bytes: 0.into() };
        let sizes = (0..).map_while(|index| function.param(index).transpose());
        signature::check(name, &S::params(), &sizes.collect::<Result<Vec<_>>>()?, types)?;
        Ok(Self { function: Arc::new(function), signature: PhantomData })
    }

    /// Queues the kernel on `stream`, after any other stream's conflicting work on its arguments.
    ///
    /// Does not block unless the stream's queue is full. The arguments can be dropped at once:
    /// their memory lives until the kernel is done with it.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the grid or the shared memory exceeds a limit, or the
    /// stream's device cannot reach the kernel or an argument. [`ErrorKind::HeldByHost`] if the
    /// host holds a guard on an argument. A fault in the kernel is reported by a later call.
    ///
    /// # Safety
    ///
    /// `S` must have the types of the kernel's parameters, as far as the [lookup](Module::kernel)
    /// has not checked that. With this grid and these arguments, the kernel must have no undefined
    /// behaviour, and
    ///
    /// - read only its arguments, its module's globals and what `launch` declares, within bounds;
    /// - write only `&mut` arguments and what `launch` declares as written, within bounds.
    ///
    /// During a capture, that must hold for every replay, whatever the buffers hold by then.
    #[inline]
    #[doc(alias = "cuLaunchKernel")]
    pub unsafe fn launch<'a>(
        &self,
        stream: &Stream,
        launch: impl Into<Launch<'a>>,
        args: impl Args<S>,
    ) -> Result<()> {
        let (function, launch) = (&*self.function, launch.into());
        let module = Use { memory: function.module.allocation().borrow(), access: Access::Read };
        args.marshal(module, |params, uses| {
            // SAFETY: the lookup checked `S`, which `params` follows. The caller vouches for the
            // rest.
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
        &self.function.name
    }

    /// The driver's handle.
    pub fn as_raw(&self) -> sys::CUfunction {
        self.function.raw.get()
    }
}

impl Function {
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
            || raw.is_foreign
            || !process::is_allowed()
        {
            return false;
        }
        let turn = stream.timeline().turn();
        let is_covered =
            |used: &Use| used.is_on(&raw.device) && turn.covers(used.memory.tracker(), used.access);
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
        // SAFETY: `submit` orders the stream for all that it uses, and the caller vouches for the
        // rest.
        let queue = |stream| unsafe { self.queue(stream, launch, params) };
        let launched = (|| {
            uses.iter().try_for_each(|used| used.check_reach(stream))?;
            if launch.shared_bytes > self.allowed_shared_bytes.load(Ordering::Acquire) {
                self.allow_shared(launch.shared_bytes)?;
            }
            stream.submit(uses, || stream.timeline().stream.enter(queue))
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

    /// Raises the driver's limit to all there is, so that no other handle can lower it.
    #[cold]
    fn allow_shared(&self, bytes: u32) -> Result<()> {
        let device = self.module.device();
        let fixed = self.attribute(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let most = device.properties().max_shared_bytes_per_block.saturating_sub(fixed);
        if bytes > most {
            let message = format!("it can have at most {most} bytes of dynamic shared memory");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let limit = Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is live.
        device.enter(|| unsafe { sys::cuFuncSetAttribute(self.raw.get(), limit, most as i32) })?;
        self.allowed_shared_bytes.store(most, Ordering::Release);
        Ok(())
    }

    fn attribute(&self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: the function is live, and the pointer is valid for a write.
        let get = || unsafe { sys::cuFuncGetAttribute(&mut value, attribute, self.raw.get()) };
        self.module.device().enter(get)?;
        Ok(value.cast_unsigned())
    }

    /// Adds the launch to `error`, and the limits if the driver may have refused over one.
    #[cold]
    fn explain(&self, error: Error, launch: &Launch) -> Error {
        let mut doing = format!("launching `{}` as {launch:?}", self.name);
        if error.kind() == ErrorKind::InvalidArgument
            && error.call().is_some()
            && let Ok(threads) = self.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        {
            let crate::Properties { max_grid, max_block, .. } = self.module.device().properties();
            doing += &format!(
                " (the limits are {max_grid:?} blocks of {max_block:?} threads, and 1 to {threads} \
                 threads in a block)"
            );
        }
        error.context(doing)
    }

    /// The size of parameter `index`, if there is one.
    fn param(&self, index: usize) -> Result<Option<usize>> {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is live, and the pointers are valid for writes.
        let get =
            || unsafe { sys::cuFuncGetParamInfo(self.raw.get(), index, &mut offset, &mut size) };
        Ok(known(self.module.device().enter(get))?.then_some(size))
    }
}

impl<S> Clone for Kernel<S> {
    fn clone(&self) -> Self {
        Self { function: self.function.clone(), signature: PhantomData }
    }
}

impl<S> fmt::Debug for Kernel<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kernel {}{}", self.function.name, type_name::<S>())
    }
}
