//! Sets up the two peers that most benchmarks share: raw kernel launches, and cudarc.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use cuda_core::sys::driver as sys;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream};
use cudarc::nvrtc::Ptx;

use crate::setup::{Result, Setup};

/// `cuLaunchKernel`, called through a bare function pointer as a C program would call it.
#[derive(Clone, Copy)]
pub(crate) struct RawLaunch(sys::cuLaunchKernel);

impl RawLaunch {
    pub(crate) fn new() -> Result<Self> {
        let address = sys::symbol(c"cuLaunchKernel")?;
        assert!(!address.is_null());
        // SAFETY: the address is that of `cuLaunchKernel`, which has this type.
        Ok(Self(unsafe { mem::transmute::<*mut c_void, sys::cuLaunchKernel>(address) }))
    }

    /// Launches a kernel that has four parameters, on a one-dimensional grid.
    ///
    /// # Safety
    ///
    /// The handles must be live, the arguments must match the kernel's parameters, and the memory
    /// that the kernel touches must stay valid until the kernel has finished.
    #[inline]
    pub(crate) unsafe fn launch<A, B, C, D>(
        self,
        function: sys::CUfunction,
        stream: sys::CUstream,
        blocks: u32,
        threads: u32,
        (mut a, mut b, mut c, mut d): (A, B, C, D),
    ) -> Result<()> {
        let mut params =
            [(&raw mut a).cast(), (&raw mut b).cast(), (&raw mut c).cast(), (&raw mut d).cast()];
        let params = params.as_mut_ptr();
        let extra = ptr::null_mut();
        // SAFETY: `params` points to the four arguments, and the caller guarantees the rest.
        let status =
            unsafe { self.0(function, blocks, 1, 1, threads, 1, 1, 0, stream, params, extra) };
        if status == sys::CUresult::CUDA_SUCCESS {
            Ok(())
        } else {
            Err(format!("{status:?}").into())
        }
    }
}

/// A stream and a kernel of cudarc's, in one of its modes.
pub(crate) struct Cudarc {
    pub(crate) name: &'static str,
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) kernel: CudaFunction,
}

/// The three ways of using cudarc that are measured.
///
/// cudarc keeps its mode in its handle to the context, so each has a handle of its own. All three
/// handles refer to the same primary context.
pub(crate) struct CudarcModes {
    pub(crate) default_stream: Cudarc,
    pub(crate) own_stream: Cudarc,
    /// Has a stream of its own, and does not track the uses of buffers with events.
    pub(crate) tracking_off: Cudarc,
}

impl CudarcModes {
    /// Loads the kernel of that name from `kernels.cu` in each mode.
    pub(crate) fn new(setup: &Setup, kernel: &str) -> Result<Self> {
        let ptx = setup.image.as_ptx().ok_or("the kernels were not compiled to PTX")?;
        let mode = |name, has_own_stream: bool, tracks_uses: bool| -> Result<Cudarc> {
            let context = CudaContext::new(setup.device.ordinal())?;
            if !tracks_uses {
                // SAFETY: each buffer of this handle is used on one stream only.
                unsafe { context.disable_event_tracking() };
            }
            let module = context.load_module(Ptx::from_src(ptx))?;
            let stream =
                if has_own_stream { context.new_stream()? } else { context.default_stream() };
            Ok(Cudarc { name, stream, kernel: module.load_function(kernel)? })
        };
        Ok(Self {
            default_stream: mode("cudarc, default stream", false, true)?,
            own_stream: mode("cudarc, own stream", true, true)?,
            tracking_off: mode("cudarc, tracking off", true, false)?,
        })
    }

    pub(crate) fn all(self) -> [Cudarc; 3] {
        [self.default_stream, self.own_stream, self.tracking_off]
    }
}
