//! CUDA for Rust: compile CUDA C++ at run time, allocate, copy, launch and replay graphs.
//!
//! Work on any number of streams is ordered by what it reads and writes, and memory is never freed
//! under queued work. Launching is `unsafe`, since nothing checks what a kernel does.
//!
//! ```
//! # mod first {
#![doc = include_str!("../examples/saxpy.rs")]
//! # pub fn run() -> cuda_core::Result<()> { main() } }
//! # fn main() { cuda_sim::init(); first::run().unwrap() }
//! ```
//!
//! This crate re-exports the layers, each of which can be used alone:
//!
//! | crate | job |
//! |---|---|
//! | [`cuda_driver`] | devices, streams, events, futures, kernels, textures, views, copies |
//! | [`cuda_nvrtc`] | the compiler, the linker and their cache, with no GPU |
//! | [`cuda_mem`] | buffers, virtual vectors, memory resources, the pool, arenas, sharing |
//! | [`cuda_graph`] | captured and explicit graphs, conditionals, automatic replay |
//! | [`sys`] | the C functions |
//!
//! # Features
//!
//! None is on by default.
//!
//! | feature | adds |
//! |---|---|
//! | `half` | `f16` and `bf16`, as elements and kernel parameters |
//! | `logs` | `AllocationLog`, which reads allocation logs |
//! | `nvtx` | ranges and names for profilers |
//! | `cli` | the program `cuda-doctor` |
//!
//! # Errors
//!
//! A function's docs name the errors that are its own. Any call that reaches the driver can also
//! give these common ones:
//!
//! - [`ErrorKind::Forbidden`] in a host callback, in a forked child, and while the process exits.
//! - [`ErrorKind::ContextDead`] once a kernel has faulted, perhaps one that was queued long before.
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

mod build;
pub mod dlpack;
#[cfg(feature = "nvtx")]
pub mod nvtx;

// The examples in the guide, as doctests.
#[cfg(doctest)]
mod guide;

pub use build::{Buildable, build};
pub use cuda_driver::{
    Advice, Arch, Arg, ArgList, Args, Array, ArrayShape, Batch, Binding, ClusterScheduling,
    Completion, Device, DeviceSlice, Dynamic, Edge, Error, ErrorKind, Event, GlobalType, Grid,
    HostMut, HostRef, Image, InPlace, Kernel, KernelAttributes, Launch, Lend, Limit, Location,
    MemoryKind, Mipmap, Module, OwnedSlice, Param, Partition, Pending, PinnedBuffer, Pod,
    PointerInfo, Properties, Region, Registered, Rejected, Result, Sampling, Scope, Shortage,
    Signal, Signature, Stream, Surface, TensorLayout, TensorMap, Texel, Texture, Transfer, Until,
    Value, View, ViewMut, copy_threads, driver_version, scope, set_copy_threads,
};
pub use cuda_graph::{
    Conditional, Executable, Graph, Node, NodeKind, Steps, StepsStatistics, Task,
};
#[cfg(feature = "logs")]
pub use cuda_mem::{AllocationLog, Operation};
pub use cuda_mem::{
    Arena, Block, Buffer, Descriptor, DeviceMemory, DriverPool, DriverPoolBuilder,
    DriverPoolStatistics, ManagedMemory, Mapping, MemoryResource, PageableMemory, PhysicalMemory,
    PinnedMemory, Pool, PoolBuilder, PoolStatistics, Reservation, VirtualMemory, VirtualVec,
    adaptors, default_resource, set_default_resource,
};
pub use cuda_nvrtc::{
    Cache, CacheStatistics, CompileOption, Diagnostic, Format, Installation, LinkOption, Linker,
    Program, Severity, supported_archs,
};
pub use cuda_sys as sys;
#[cfg(feature = "half")]
pub use half::{bf16, f16};
