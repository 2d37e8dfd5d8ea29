//! Bindings for the CUDA driver, NVRTC and nvJitLink, and the types that the safe layers share.
//!
//! Nothing is linked. A library is found when one of its functions is first called, and each
//! function is resolved under its exact versioned symbol, so one binary serves drivers from 12.4
//! on. Functions keep their C names and parameters, and return a [`Result`] in place of a status.
//! Each blocks as its C function does.
//!
//! ```
//! let (mut major, mut minor) = (0, 0);
//! // SAFETY: both pointers are valid for writes.
//! unsafe { cuda_sys::nvrtc::nvrtcVersion(&mut major, &mut minor) }?;
//! assert!(major >= 12);
//! # Ok::<(), cuda_sys::Error>(())
//! ```

#[cfg(not(all(target_os = "linux", target_pointer_width = "64")))]
compile_error!("cuda-sys supports 64-bit Linux only");

#[macro_use]
mod function;
mod activity;
mod arch;
mod diagnostic;
mod error;
#[doc(hidden)]
pub mod ext;
mod image;
mod load;
mod location;
mod shortage;
mod status;

pub use arch::Arch;
pub use diagnostic::{Diagnostic, Severity};
pub use error::{Error, ErrorKind, Result};
pub use image::{Format, Image};
pub use shortage::Shortage;

#[rustfmt::skip]
#[allow(nonstandard_style, missing_docs, unused_imports, unsafe_op_in_unsafe_fn)]
#[allow(unnecessary_transmutes, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    pub(crate) mod driver;
    pub(crate) mod nvjitlink;
    pub(crate) mod nvrtc;
}

/// The driver API of `cuda.h`.
pub mod driver {
    pub use crate::generated::driver::*;
    pub use crate::load::driver::{install, symbol};

    // C spells these as casts, which bindgen leaves out.
    /// The legacy default stream.
    pub const CU_STREAM_LEGACY: CUstream = std::ptr::without_provenance_mut(1);
    /// The calling thread's default stream.
    pub const CU_STREAM_PER_THREAD: CUstream = std::ptr::without_provenance_mut(2);
}

/// The run-time compiler of `nvrtc.h`.
pub mod nvrtc {
    pub use crate::generated::nvrtc::*;
    pub use crate::load::nvrtc::Installation;
}

/// The run-time linker of `nvJitLink.h`, from the same installation as NVRTC.
pub mod nvjitlink {
    pub use crate::generated::nvjitlink::*;
}
