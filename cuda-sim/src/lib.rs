//! A simulated CUDA driver. It runs a program's kernels on the CPU, and reports races between
//! streams, stray accesses and misuse of the driver.
//!
//! - [`init`] makes it the driver of a process whose tests share one machine.
//! - [`Machine::run`] gives a test a machine and a process of its own, and a [`Sim`] with which to
//!   hold streams back, make calls fail and count them.
//! - The library `libcuda_sim.so`, named in `CUDA_CORE_DRIVER`, serves a program that is unchanged.
//!
//! ```
//! use cuda_sim::{Machine, ReportKind};
//! use cuda_sys::driver::*;
//!
//! Machine::new().run(|sim| {
//!     let (mut context, mut address) = (std::ptr::null_mut(), 0);
//!     // SAFETY: the pointers are valid, and the simulator checks the rest.
//!     unsafe {
//!         cuInit(0).unwrap();
//!         cuDevicePrimaryCtxRetain(&mut context, 0).unwrap();
//!         cuCtxSetCurrent(context).unwrap();
//!         cuMemAlloc_v2(&mut address, 100).unwrap();
//!         cuMemsetD8_v2(address, 0, 101).unwrap_err();
//!     }
//!     assert_eq!(sim.take_reports()[0].kind(), ReportKind::OutOfBounds);
//! });
//! ```
//!
//! The repository's `docs/testing.md` says what is modelled, and what the simulator cannot see.

mod calls;
mod control;
mod isolate;
mod machine;
mod memory;
mod process;
mod ptx;
mod report;
mod world;

pub use control::{Hold, Sim};
pub use cuda_sys::driver::{CUdevice_attribute, CUresult};
pub use isolate::isolate;
pub use machine::Machine;
pub use process::init;
pub use report::{Report, ReportKind};
