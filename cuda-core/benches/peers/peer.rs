//! Setting up the peers.

use std::ffi::c_void;
use std::sync::Arc;
use std::{mem, ptr};

use cuda_core::sys::driver as sys;
use cudarc::driver::{CudaContext, CudaFunction, CudaStream};
use cudarc::nvrtc::Ptx;

use crate::{Arena, Result};

/// `cuLaunchKernel`, called through a bare pointer as a C program would.
#[derive(Clone, Copy)]
pub(crate) struct RawLaunch(sys::cuLaunchKernel);

impl RawLaunch {
    pub(crate) fn new() -> Result<Self> {
        let address = sys::symbol(c"cuLaunchKernel")?;
        assert!(!address.is_null());
        // SAFETY: that is the symbol's type.
        Ok(Self(unsafe { mem::transmute::<*mut c_void, sys::cuLaunchKernel>(address) }))
    }

    /// # Safety
    ///
    /// As `cuLaunchKernel`.
    #[inline]
    pub(crate) unsafe fn launch<A, B, C, D>(
        self,
        function: sys::CUfunction,
        stream: sys::CUstream,
        (blocks, threads): (u32, u32),
        (mut a, mut b, mut c, mut d): (A, B, C, D),
    ) -> Result<()> {
        let mut params =
            [(&raw mut a).cast(), (&raw mut b).cast(), (&raw mut c).cast(), (&raw mut d).cast()];
        let (params, extra) = (params.as_mut_ptr(), ptr::null_mut());
        // SAFETY: the caller vouches for the launch.
        let status =
            unsafe { self.0(function, blocks, 1, 1, threads, 1, 1, 0, stream, params, extra) };
        if status == sys::CUresult::CUDA_SUCCESS {
            Ok(())
        } else {
            Err(format!("{status:?}").into())
        }
    }
}

/// One way to use cudarc.
pub(crate) struct Cudarc {
    pub(crate) name: &'static str,
    pub(crate) stream: Arc<CudaStream>,
    pub(crate) kernel: CudaFunction,
}

/// cudarc on its default stream, on its own stream, and on its own stream with tracking off. Each
/// has its own handle to the one primary context, since the handle holds the mode.
pub(crate) fn cudarc(arena: &Arena, kernel: &str) -> Result<[Cudarc; 3]> {
    let set_up = |name, has_own_stream: bool, tracks: bool| {
        let context = CudaContext::new(arena.device.ordinal())?;
        if !tracks {
            // SAFETY: each buffer of this handle is used on one stream only.
            unsafe { context.disable_event_tracking() };
        }
        let module = context.load_module(Ptx::from_src(arena.image.as_ptx().ok_or("no PTX")?))?;
        let stream = if has_own_stream { context.new_stream()? } else { context.default_stream() };
        Result::Ok(Cudarc { name, stream, kernel: module.load_function(kernel)? })
    };
    Ok([
        set_up("cudarc, default stream", false, true)?,
        set_up("cudarc, own stream", true, true)?,
        set_up("cudarc, tracking off", true, false)?,
    ])
}
