//! Compiles CUDA C++ in a build script, so that your program carries its kernels and needs no NVRTC
//! where it runs. It needs no nvcc, no host compiler and no GPU.
//!
//! ```no_run
//! // build.rs
//! use cuda_build::{Build, Program};
//!
//! fn main() -> cuda_build::Result<()> {
//!     let blas = Program::from_file("kernels/blas.cu")?.kernel("saxpy");
//!     Build::new(["sm_80", "sm_90"]).program("blas", blas).run()
//! }
//! ```
//!
//! In your crate, `cuda_core::include_kernels!(mod blas)` then declares a module, whose struct
//! `Kernels` has a typed field for each kernel that you named.

// What cargo tells a build script, and what the script tells cargo.
mod cargo;

// Compiling every program for every architecture.
mod compile;

// Images that a crate commits, and whether they are up to date.
mod committed;

// The Rust code for a program's kernels, globals and structs.
mod bindings;

// The public builder.
mod builder;

pub use builder::Build;
pub use cuda_nvrtc::{Cache, CompileOption, Error, ErrorKind, Program, Result};
