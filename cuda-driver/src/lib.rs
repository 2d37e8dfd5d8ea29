//! Devices, streams, events, modules, kernels, views of device memory, and copies.
//!
//! Work is queued on a [`Stream`] and runs later. Each allocation knows which streams use it, so
//! a conflicting use from another stream waits by itself, and memory is never freed under queued
//! work. Only launching a kernel and handling raw handles are `unsafe`.
//!
//! ```
//! # cuda_sim::init();
//! use cuda_driver::{Device, OwnedSlice};
//!
//! let device = Device::open(0)?;
//! let (a, b) = (device.new_stream()?, device.new_stream()?);
//! let mut memory = OwnedSlice::<u32>::uninit(&device, 4)?;
//! memory.fill(&a, 7)?;
//! assert_eq!(memory.to_vec(&b)?, [7; 4]); // `b` waits for `a`
//! # Ok::<(), cuda_driver::Error>(())
//! ```

mod callback;
mod capture;
mod copy;
mod crew;
mod device;
mod event;
pub mod ext;
mod launch;
mod linger;
mod memory;
mod module;
mod ordering;
mod process;
mod properties;
mod raw;
mod rejected;
mod slots;
mod stream;
mod sync;
mod types;

pub use bytemuck::Pod;
pub use copy::{Batch, Region, Transfer};
pub use crew::{copy_threads, set_copy_threads};
pub use cuda_sys::{Arch, Diagnostic, Error, ErrorKind, Format, Image, Result, Severity, Shortage};
pub use device::{Device, driver_version};
pub use event::Event;
pub use launch::{Arg, Args, Grid, Kernel, Launch, Param, Signature, Value};
pub use memory::{
    Advice, DeviceSlice, HostMut, HostRef, Location, MemoryKind, OwnedSlice, PinnedBuffer,
    Registered, Scope, View, ViewMut, scope,
};
pub use module::{GlobalType, Module};
pub use ordering::Pending;
pub use properties::Properties;
pub use rejected::Rejected;
pub use stream::Stream;
