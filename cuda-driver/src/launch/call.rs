//! Launches that are kept for graphs' nodes.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::slice;

use cuda_sys::driver as sys;

use super::kernel::Function;
use super::{Args, Grid, Kernel, Launch, LaunchOptions};
use crate::Result;
use crate::capture::Uses;
use crate::raw::Handle;

/// Kernels with their shapes and copies of their arguments.
#[derive(Default)]
pub struct Calls {
    calls: Vec<Call>,
    /// One after another. Padding in them is not initialised.
    arguments: Vec<MaybeUninit<u8>>,
    /// Where each argument starts.
    starts: Vec<usize>,
}

struct Call {
    function: Handle<sys::CUfunction>,
    grid: Grid,
    shared_bytes: u32,
    cluster: Option<[u32; 3]>,
    bytes: Range<usize>,
    starts: Range<usize>,
}

impl Calls {
    /// Checks a launch against the limits, and returns it with its options and what it uses. None
    /// if the grid is empty.
    pub fn one<S>(
        kernel: &Kernel<S>,
        launch: &Launch,
        mut args: impl Args<S>,
    ) -> Result<Option<(Self, LaunchOptions, Uses)>> {
        let (function, mut calls) = (kernel.function(), Self::default());
        args.check(&function.parameters)?;
        if launch.grid.is_empty() {
            return Ok(None);
        }
        function.check_limits(launch, None).map_err(|error| function.explain(error, launch))?;
        let uses = args.marshal(function.module_use(), |params, uses| {
            // SAFETY: the arguments' sizes have been checked.
            unsafe { calls.push(function, launch, params) };
            Uses::of(&[uses, &launch.uses].concat())
        });
        Ok(Some((calls, launch.options.unwrap_or_default(), uses)))
    }

    pub(crate) fn with_room_for(count: usize) -> Self {
        let (arguments, starts) = (Vec::with_capacity(32 * count), Vec::with_capacity(4 * count));
        Self { calls: Vec::with_capacity(count), arguments, starts }
    }

    pub(crate) fn len(&self) -> usize {
        self.calls.len()
    }

    /// # Safety
    ///
    /// `params` must point to a value for each of the function's parameters.
    pub(super) unsafe fn push(
        &mut self,
        function: &Function,
        launch: &Launch,
        params: &[*const c_void],
    ) {
        let (first_byte, first_start) = (self.arguments.len(), self.starts.len());
        for (&param, &size) in params.iter().zip(&function.parameters.sizes) {
            self.starts.push(self.arguments.len());
            // SAFETY: the caller vouches for the value.
            let value = unsafe { slice::from_raw_parts(param.cast(), size) };
            // The usual sizes need no call.
            match size {
                4 => self.arguments.extend_from_slice(&value[..4]),
                8 => self.arguments.extend_from_slice(&value[..8]),
                _ => self.arguments.extend_from_slice(value),
            }
        }
        let (bytes, starts) = (first_byte..self.arguments.len(), first_start..self.starts.len());
        let Launch { grid, shared_bytes, .. } = *launch;
        let (cluster, function) = (function.cluster_of(launch), function.raw);
        self.calls.push(Call { function, grid, shared_bytes, cluster, bytes, starts });
    }

    /// The blocks in a cluster of call `index`, whether its launch or its kernel says so.
    pub fn cluster(&self, index: usize) -> Option<[u32; 3]> {
        self.calls[index].cluster
    }

    /// Whether call `index` is known to be the same in both. Its kernel must still be loaded.
    pub fn agree_on(&self, other: &Self, index: usize) -> bool {
        let (own, Some(its)) = (&self.calls[index], other.calls.get(index)) else { return false };
        let key =
            |call: &Call| (call.function.get(), call.grid, call.shared_bytes, call.bytes.len());
        let (a, b) = (&self.arguments[own.bytes.clone()], &other.arguments[its.bytes.clone()]);
        // SAFETY: both have that many bytes. C reads padding as some value, and Rust reads none.
        key(own) == key(its)
            && unsafe { libc::memcmp(a.as_ptr().cast(), b.as_ptr().cast(), a.len()) } == 0
    }

    /// Calls `visit` with the driver's description of a call, which is valid until that returns.
    #[inline]
    pub fn with_params<R>(
        &self,
        index: usize,
        visit: impl FnOnce(sys::CUDA_KERNEL_NODE_PARAMS_v3) -> R,
    ) -> R {
        let (call, mut params) = (&self.calls[index], sys::CUDA_KERNEL_NODE_PARAMS_v3::default());
        let argument = |&start| self.arguments.as_ptr().wrapping_add(start).cast::<c_void>();
        let mut arguments = Vec::from_iter(self.starts[call.starts.clone()].iter().map(argument));
        [params.gridDimX, params.gridDimY, params.gridDimZ] = call.grid.blocks();
        [params.blockDimX, params.blockDimY, params.blockDimZ] = call.grid.threads();
        (params.func, params.sharedMemBytes) = (call.function.get(), call.shared_bytes);
        params.kernelParams = arguments.as_mut_ptr().cast();
        visit(params)
    }
}
