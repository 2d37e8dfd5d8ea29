//! Compiles CUDA C++ at run time. It needs NVRTC, but no GPU and no driver.
//!
//! ```
//! use cuda_nvrtc::{Arch, Program};
//!
//! let program = Program::new("__global__ void clear(int* p) { *p = 0; }").kernel("clear");
//! let image = program.to_ptx(Arch::new(8, 0))?;
//! assert!(image.as_ptx().is_some_and(|ptx| ptx.contains(".target sm_80")));
//! # Ok::<(), cuda_nvrtc::Error>(())
//! ```

mod compilation;
mod program;

pub use compilation::supported_archs;
pub use cuda_sys::nvrtc::Installation;
pub use cuda_sys::{Arch, Error, ErrorKind, Image, Result};
pub use program::Program;
