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

// The modules are in layer order: each uses only those above it. See `docs/architecture.md`.

// Errors, the state of the process, locks, the thread pool, and calls to the operating system.
mod base;

// Devices, their properties, limits, peers and partitions.
mod device;

// Ordering between streams: timelines, fences and trackers.
mod ordering;

// The things to do once some work has finished.
mod reclaim;

// Allocations, slices, views and host guards.
mod memory;

// Streams, events, and `enqueue`.
mod stream;

// Copies, fills, callbacks, signals and futures.
mod ops;

// Modules, kernels and launches.
mod kernel;

// Arrays, textures and surfaces.
mod texture;

// Tensor maps.
mod tensor_map;

// Other libraries' memory and calls.
mod interop;

// What the crates above this one need.
#[doc(hidden)]
pub mod ext;

pub use bytemuck::Pod;
pub use cuda_sys::{Arch, Diagnostic, Error, ErrorKind, Format, Image, Result, Severity, Shortage};

pub use crate::base::{Rejected, copy_threads};
pub use crate::device::{Device, Limit, Location, Partition, Properties, driver_version};
pub use crate::interop::Lend;
pub use crate::kernel::{
    Arg, ArgList, Args, Binding, ClusterScheduling, Dynamic, GlobalType, Grid, InPlace, Kernel,
    KernelAttributes, Launch, Module, Param, Signature, Value,
};
pub use crate::memory::{
    DeviceSlice, HostMut, HostRef, MemoryKind, OwnedSlice, PinnedBuffer, PointerInfo, Registered,
    Scope, View, ViewMut, scope,
};
pub use crate::ops::{
    Advice, Batch, Completion, Region, Signal, Transfer, Until, set_copy_threads,
};
pub use crate::ordering::Pending;
pub use crate::stream::{Event, Stream};
pub use crate::tensor_map::{TensorLayout, TensorMap};
pub use crate::texture::{Array, ArrayShape, Edge, Mipmap, Sampling, Surface, Texel, Texture};
