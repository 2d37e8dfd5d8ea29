//! Devices, streams, events, futures, modules, kernels, textures, views of memory, and copies.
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
mod completion;
mod copy;
mod crew;
mod device;
mod error;
mod event;
#[doc(hidden)]
pub mod ext;
mod foreign;
mod launch;
mod limit;
mod linger;
mod memory;
mod module;
mod ordering;
mod partition;
mod peers;
mod process;
mod properties;
mod raw;
mod rejected;
mod signal;
mod slots;
mod stream;
mod sync;
mod tensor;
mod texture;
mod types;

pub use bytemuck::Pod;
pub use completion::Completion;
pub use copy::{Batch, Region, Transfer};
pub use crew::{copy_threads, set_copy_threads};
pub use cuda_sys::{Arch, Diagnostic, Error, ErrorKind, Format, Image, Result, Severity, Shortage};
pub use device::{Device, driver_version};
pub use event::Event;
pub use foreign::{Lend, PointerInfo};
pub use launch::{
    Arg, ArgList, Args, Binding, ClusterScheduling, Dynamic, Grid, InPlace, Kernel,
    KernelAttributes, Launch, Param, Signature, Value,
};
pub use limit::Limit;
pub use memory::{
    Advice, DeviceSlice, HostMut, HostRef, Location, MemoryKind, OwnedSlice, PinnedBuffer,
    Registered, Scope, View, ViewMut, scope,
};
pub use module::{GlobalType, Module};
pub use ordering::Pending;
pub use partition::Partition;
pub use properties::Properties;
pub use rejected::Rejected;
pub use signal::{Signal, Until};
pub use stream::Stream;
pub use tensor::{TensorLayout, TensorMap};
pub use texture::{Array, ArrayShape, Edge, Mipmap, Sampling, Surface, Texel, Texture};
