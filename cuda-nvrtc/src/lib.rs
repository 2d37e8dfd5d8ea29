//! Compiles and links CUDA C++ at run time. It needs NVRTC, but no GPU and no driver.
//!
//! ```
//! use cuda_nvrtc::{Arch, CompileOption, Program};
//!
//! let source = "template <class T> __global__ void halve(T* p) { *p /= DIVISOR; }";
//! let image = Program::new(source)
//!     .kernel("halve<float>")
//!     .define("DIVISOR", 2)
//!     .option(CompileOption::FastMath)
//!     .to_ptx(Arch::new(8, 0))?;
//! assert!(image.as_ptx().is_some_and(|ptx| ptx.contains(".target sm_80")));
//! assert_eq!(image.types("halve<float>"), Some(vec!["float*"]));
//! # Ok::<(), cuda_nvrtc::Error>(())
//! ```
//!
//! A [`Program`] makes an [`Image`], and a [`Linker`] makes one of several. Both go through a
//! [`Cache`], so the next process has the image at once and does not even load the compiler.

mod advice;
mod cache;
mod compilation;
#[doc(hidden)]
pub mod ext;
mod flags;
mod foreign;
mod includes;
mod job;
mod link;
mod options;
mod program;
mod sync;
mod targets;
mod types;

pub use cache::{Cache, CacheStatistics};
pub use cuda_sys::nvrtc::Installation;
pub use cuda_sys::{Arch, Diagnostic, Error, ErrorKind, Format, Image, Result, Severity};
pub use link::{LinkOption, Linker};
pub use options::CompileOption;
pub use program::Program;
pub use targets::supported_archs;
