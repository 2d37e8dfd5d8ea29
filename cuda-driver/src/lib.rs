//! Devices, streams, events, futures, modules, kernels, textures, views of memory, and copies.
//!
//! Work is queued on a [`Stream`] and runs later. Each allocation knows which streams use it, so
//! a conflicting use from another stream waits by itself, and memory is never freed under queued
//! work. Only launching a kernel, discarding managed memory and taking raw handles are `unsafe`.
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
//!
//! # Errors
//!
//! A function's docs name the errors that are its own. Any call that reaches the driver can also
//! give these common ones:
//!
//! - [`ErrorKind::Forbidden`] in a host callback, in a forked child, and while the process exits.
//! - [`ErrorKind::ContextDead`] once a kernel has faulted, perhaps one that was queued long before,
//!   or the device has failed. [`Device::check_alive`] asks about that.
//! - [`ErrorKind::Unsupported`] if the driver is too old to have a function that it needs.
//! - Whichever kind the driver's own failure is of, such as [`ErrorKind::OutOfMemory`] or
//!   [`ErrorKind::Other`]. [`Error::call`] and [`Error::code`] say more.
//!
//! A call that queues work can also give [`ErrorKind::HeldByHost`] if the host holds a
//! [guard](DeviceSlice::read) on its memory, and [`ErrorKind::Capture`] if another thread is
//! capturing the stream, or the work clashes with a capture that this thread has open.
//!
//! # Blocking
//!
//! A call does not wait for the device unless its docs say that it blocks. Two things hold even
//! where they say that it does not:
//!
//! - Whatever queues work or needs an event on a stream waits while that stream's queue of about
//!   1,000 is full, and while another thread's copy with ordinary host memory blocks on it.
//! - Whatever lets go of the last handle to a module or to memory blocks as dropping that would.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod callback;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod capture;
mod completion;
mod copy;
mod crew;
mod device;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod error;
mod event;
#[doc(hidden)]
pub mod ext;
mod foreign;
mod launch;
mod limit;
mod memory;
mod module;
mod ordering;
mod parameter_counts;
mod partition;
mod peers;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod process;
mod properties;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod raw;
mod reclaim;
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
