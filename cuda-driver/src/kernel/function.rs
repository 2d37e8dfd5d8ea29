//! A kernel with no Rust signature, and the two paths on which it is launched.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::AtomicU32;

use cuda_sys::driver as sys;
use cuda_sys::{Error, Result};

use super::config::Launch;
use super::module::Module;
use super::signature::Parameters;
use crate::base::{Handle, KernelCall, process};
use crate::memory::Use;
use crate::ordering::Access;
use crate::stream::{Op, Stream};

pub(super) struct Function {
    pub(super) module: Module,
    pub(super) raw: Handle<sys::CUfunction>,
    pub(super) parameters: Parameters,
    pub(super) bounds: Bounds,
}

/// The attributes that launches are held against.
#[derive(Default)]
pub(super) struct Bounds {
    /// In a block.
    pub(super) most_threads: u32,
    pub(super) blocks_per_cluster: Option<[u32; 3]>,
    /// How much dynamic shared memory the driver is known to allow it.
    pub(super) allowed_shared_bytes: AtomicU32,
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
    pub(super) unsafe fn launch_warm(
        &self,
        stream: &Stream,
        launch: &Launch,
        params: &[*const c_void],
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
        let lock = stream.timeline().lock();
        let is_covered = |used: &Use| {
            used.is_on(&raw.device) && lock.has_noted(used.memory.own_tracker(), used.access)
        };
        !lock.is_fence_wanted()
            && uses.iter().all(is_covered)
            // SAFETY: the stream is ordered for all that the kernel uses, and the caller vouches for the rest.
            && unsafe { self.queue(raw.handle.get(), launch, params) }.is_ok()
    }

    /// # Safety
    ///
    /// As [`Kernel::launch`]. `params` must point to a value for each parameter, and `uses` must
    /// have the module and the arguments.
    #[inline(never)]
    pub(super) unsafe fn launch(
        &self,
        stream: &Stream,
        launch: &Launch,
        params: &[*const c_void],
        uses: &[Use],
    ) -> Result<()> {
        if launch.grid.is_empty() {
            return Ok(());
        }
        let all = (!launch.uses.is_empty()).then(|| [uses, &launch.uses].concat());
        let uses = all.as_deref().unwrap_or(uses);
        // SAFETY: the caller's promises are those of `check_and_enqueue`.
        unsafe { self.check_and_enqueue(stream, launch, params, uses) }
            .map_err(|error| self.explain(error, launch))
    }

    /// # Safety
    ///
    /// As [`launch`](Self::launch), and `uses` must have what the launch declares too.
    #[inline]
    unsafe fn check_and_enqueue(
        &self,
        stream: &Stream,
        launch: &Launch,
        params: &[*const c_void],
        uses: &[Use],
    ) -> Result<()> {
        uses.iter().try_for_each(|used| used.check_reach(stream.device()))?;
        self.check_limits(launch, Some(stream))?;
        let call = stream.is_captured().then(|| self.describe(launch, params));
        let mut op = Op::capturable(uses);
        op.kernel = call.as_ref();
        // SAFETY: `enqueue` orders the stream for all that the kernel uses, and the caller answers for
        // the kernel and its arguments.
        let queue = |stream| unsafe {
            match &launch.options {
                None => self.queue(stream, launch, params),
                Some(_) => self.queue_with_options(stream, launch, params),
            }
        };
        stream.enqueue(op, || stream.timeline().stream.enter(queue))
    }

    /// The launch as a graph needs it.
    pub(super) fn describe<'a>(
        &'a self,
        launch: &'a Launch,
        params: &'a [*const c_void],
    ) -> KernelCall<'a> {
        KernelCall {
            function: self.raw.get(),
            blocks: launch.grid.blocks(),
            threads: launch.grid.threads(),
            shared_bytes: launch.shared_bytes,
            cluster: self.cluster_of(launch),
            options: launch.options.as_ref(),
            arguments: params,
            argument_sizes: &self.parameters.sizes,
        }
    }

    /// # Safety
    ///
    /// As `launch`, and `stream` must be live and ordered for the launch.
    #[inline(always)]
    unsafe fn queue(
        &self,
        stream: sys::CUstream,
        launch: &Launch,
        params: &[*const c_void],
    ) -> Result<()> {
        let ([gx, gy, gz], [bx, by, bz]) = (launch.grid.blocks(), launch.grid.threads());
        let (function, shared) = (self.raw.get(), launch.shared_bytes);
        let (params, extra) = (params.as_ptr().cast_mut().cast(), ptr::null_mut());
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
        params: &[*const c_void],
    ) -> Result<()> {
        let (function, params) = (self.raw.get(), params.as_ptr().cast_mut().cast());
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
