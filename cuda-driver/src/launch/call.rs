//! A launch that is kept for a graph's node.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use cuda_sys::driver as sys;

use super::{Args, Grid, Kernel, Launch, LaunchOptions};
use crate::Result;
use crate::capture::Uses;
use crate::raw::Handle;

/// A kernel with its launch and a copy of its arguments.
pub struct KernelCall {
    function: Handle<sys::CUfunction>,
    grid: Grid,
    shared_bytes: u32,
    /// Its attributes.
    pub options: LaunchOptions,
    /// One after another. Padding in them is not initialised.
    arguments: Vec<MaybeUninit<u8>>,
    starts: Vec<usize>,
}

impl KernelCall {
    /// Checks the launch against the limits, and returns it with what it uses. None if the grid is
    /// empty.
    pub fn new<S>(
        kernel: &Kernel<S>,
        launch: &Launch,
        args: impl Args<S>,
    ) -> Result<Option<(Self, Uses)>> {
        let function = kernel.function();
        if launch.grid.is_empty() {
            return Ok(None);
        }
        function.check_limits(launch).map_err(|error| function.explain(error, launch))?;
        Ok(Some(args.marshal(function.module_use(), |params, uses| {
            let mut arguments = Vec::with_capacity(function.sizes.iter().sum());
            let starts =
                Vec::from_iter(params.iter().zip(&function.sizes).map(|(&param, &size)| {
                    // SAFETY: the lookup checked that each argument has its parameter's size.
                    arguments.extend_from_slice(unsafe {
                        std::slice::from_raw_parts(param.cast(), size)
                    });
                    arguments.len() - size
                }));
            let mut uses = Uses::of(uses);
            uses.0.append(&mut Uses::of(&launch.uses).0);
            let (grid, shared_bytes, options) =
                (launch.grid, launch.shared_bytes, launch.options.unwrap_or_default());
            (Self { function: function.raw, grid, shared_bytes, options, arguments, starts }, uses)
        })))
    }

    /// Calls `visit` with the driver's description of it, which is valid until that returns.
    pub fn with_params<R>(&self, visit: impl FnOnce(sys::CUDA_KERNEL_NODE_PARAMS_v3) -> R) -> R {
        let argument = |&start| self.arguments.as_ptr().wrapping_add(start).cast::<c_void>();
        let mut arguments = Vec::from_iter(self.starts.iter().map(argument));
        let mut params = sys::CUDA_KERNEL_NODE_PARAMS_v3::default();
        [params.gridDimX, params.gridDimY, params.gridDimZ] = self.grid.blocks();
        [params.blockDimX, params.blockDimY, params.blockDimZ] = self.grid.threads();
        (params.func, params.sharedMemBytes) = (self.function.get(), self.shared_bytes);
        params.kernelParams = arguments.as_mut_ptr().cast();
        visit(params)
    }
}
