//! A kernel without its Rust signature, and the two paths on which it is launched.
//!
//! The fast path, [`Function::try_launch_fast`], serves a stream that keeps using the same memory.
//! Such a launch has nothing to wait for and nothing new to track, so it goes straight to the
//! driver. Every other launch takes the general path, [`Function::launch`], which checks the limits
//! and goes through `Stream::enqueue`, or to the recorder during a capture. `crate::ordering`
//! defines epochs and fences.

use std::ffi::c_void;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::AtomicU32;

use cuda_sys::driver as sys;
use cuda_sys::{Error, Result};

use super::blocking::block_if_asked;
use super::config::Launch;
use super::module::Module;
use super::signature::Parameters;
use crate::base::{Handle, KernelCall, capture_error, process};
use crate::memory::Use;
use crate::ordering::Access;
use crate::reclaim::with_room;
use crate::stream::{Op, Stream};

/// A kernel that has been looked up. All clones of a [`Kernel`](crate::Kernel) share it.
pub(super) struct Function {
    pub(super) module: Module,
    pub(super) raw: Handle<sys::CUfunction>,
    pub(super) parameters: Parameters,
    pub(super) bounds: Bounds,
}

/// The kernel's attributes that launches are checked against, cached to save calls to the driver.
#[derive(Default)]
pub(super) struct Bounds {
    /// The maximum number of threads in a block.
    pub(super) max_threads: u32,
    /// The cluster size that the kernel was compiled for, if any.
    pub(super) blocks_per_cluster: Option<[u32; 3]>,
    /// How much dynamic shared memory the driver is known to allow. It is 0 until the first request
    /// for such memory raises the driver's limit.
    pub(super) allowed_shared_bytes: AtomicU32,
}

impl Function {
    /// Returns the read of the module's code and globals that every launch makes.
    #[inline(always)]
    pub(super) fn module_use(&self) -> Use<'_> {
        Use { memory: self.module.allocation().borrow(), access: Access::Read }
    }

    /// Tries the fast path, and returns whether the kernel was queued. If it was not, nothing has
    /// changed, and the caller must call [`launch`](Self::launch).
    ///
    /// The fast path applies if the stream has already made each of `uses` in its current epoch,
    /// all of them are of its own device's memory, and no fence is wanted. The launch must also
    /// have no options and no declared uses. A foreign stream never qualifies, because each of its
    /// operations ends an epoch.
    ///
    /// The driver's code evicts ours from the CPU's caches during each launch, so every instruction
    /// here counts. This function therefore does not check the limits, and checks the current
    /// context only for a default stream. The driver uses the stream's context, and if it returns
    /// an error, `launch` tries again and reports the error.
    ///
    /// # Safety
    ///
    /// The same as for [`launch`](Self::launch).
    #[inline(always)]
    pub(super) unsafe fn try_launch_fast(
        &self,
        stream: &Stream,
        launch: &Launch,
        params: &[*const c_void],
        uses: &[Use],
    ) -> bool {
        let raw = &stream.timeline().stream;
        if launch.grid.is_empty()
            || !launch.declared.is_empty()
            || launch.options.is_some()
            || !process::allows_fast_path()
        {
            return false;
        }
        let Some(handle) = raw.handle_for_launch() else { return false };
        // The stream lock is held until the kernel is queued, so that no other thread can end the
        // epoch between the check and the launch.
        let lock = stream.timeline().lock();
        let is_covered = |used: &Use| {
            used.is_on(&raw.device) && lock.has_noted(used.memory.own_tracker(), used.access)
        };
        !lock.is_fence_wanted()
            && uses.iter().all(is_covered)
            // SAFETY: the stream is already ordered for everything that the kernel uses, and the
            // caller guarantees the rest.
            && unsafe { self.queue(handle, launch, params) }.is_ok()
    }

    /// Launches the kernel on the general path. Does nothing if the grid is empty.
    ///
    /// # Safety
    ///
    /// The same as for [`Kernel::launch`](crate::Kernel::launch). In addition, `params` must point
    /// to a value for each parameter, and `uses` must contain the uses of the module and of the
    /// arguments.
    #[inline(never)]
    pub(super) unsafe fn launch(
        &self,
        stream: &Stream,
        launch: &Launch,
        params: &[*const c_void],
        uses: &[Use],
        caller: &Location,
    ) -> Result<()> {
        if launch.grid.is_empty() {
            return Ok(());
        }
        let all = (!launch.declared.is_empty()).then(|| launch.all_uses(uses));
        let uses = all.as_deref().unwrap_or(uses);
        // SAFETY: `uses` includes the declared uses, and the caller guarantees the rest.
        let enqueue = || unsafe { self.check_and_enqueue(stream, launch, params, uses) };
        // The driver allocates local memory when a kernel needs more than any before it.
        let queue = || with_room(stream.device(), enqueue);
        let kernel = format_args!("the kernel `{}`", self.parameters.kernel);
        block_if_asked(stream, &kernel, caller, queue).map_err(|error| self.explain(error, launch))
    }

    /// Checks that the device can reach `uses` and that the launch is within the limits, and then
    /// queues the kernel.
    ///
    /// # Safety
    ///
    /// The same as for [`launch`](Self::launch). In addition, `uses` must contain the uses that the
    /// launch declares.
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
        // SAFETY: `enqueue` or the recorder orders the stream for everything that the kernel uses,
        // and the caller guarantees that the kernel is sound with these arguments.
        let queue = |stream| unsafe {
            match &launch.options {
                None => self.queue(stream, launch, params),
                Some(_) => self.queue_with_options(stream, launch, params),
            }
        };
        let mut call = || stream.timeline().stream.enter(queue);
        if let Some(recorder) = stream.recorder() {
            return recorder.record_launch(stream, &self.describe(launch, params), uses, &mut call);
        }
        if uses.iter().any(|used| used.is_graph_launch()) {
            return Err(capture_error(
                "a kernel that is given a `DeviceExecutable` can run only in a graph or a step",
            ));
        }
        stream.enqueue(Op::capturable(uses), call)
    }

    /// Describes the launch in the form that a graph's node needs.
    #[inline]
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
            argument_offsets: &self.parameters.offsets,
        }
    }

    /// Calls the driver for a launch without options.
    ///
    /// # Safety
    ///
    /// The same as for [`launch`](Self::launch). In addition, `stream` must be live, and must have
    /// waited for all work that conflicts with the launch.
    #[inline(always)]
    unsafe fn queue(
        &self,
        stream: sys::CUstream,
        launch: &Launch,
        params: &[*const c_void],
    ) -> Result<()> {
        let [gx, gy, gz] = launch.grid.blocks();
        let [bx, by, bz] = launch.grid.threads();
        let function = self.raw.get();
        let shared = launch.shared_bytes;
        let params = params.as_ptr().cast_mut().cast();
        let extra = ptr::null_mut();
        // SAFETY: `self.module` keeps the function loaded, and the caller guarantees the rest.
        unsafe {
            sys::cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, params, extra)
        }
    }

    /// Calls the driver for a launch with options.
    ///
    /// # Safety
    ///
    /// The same as for [`queue`](Self::queue).
    unsafe fn queue_with_options(
        &self,
        stream: sys::CUstream,
        launch: &Launch,
        params: &[*const c_void],
    ) -> Result<()> {
        let function = self.raw.get();
        let params = params.as_ptr().cast_mut().cast();
        // SAFETY: `self.module` keeps the function loaded, and the caller guarantees the rest.
        launch.with_config(self.module.device(), stream, |config| unsafe {
            sys::cuLaunchKernelEx(config, function, params, ptr::null_mut())
        })
    }

    /// Adds the kernel's name and the launch's dimensions to `error`.
    #[cold]
    pub(super) fn explain(&self, error: Error, launch: &Launch) -> Error {
        error.context(format!("launching `{}` as {launch:?}", self.parameters.kernel))
    }
}
