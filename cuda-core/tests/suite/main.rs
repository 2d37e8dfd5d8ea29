//! Everything that needs a device: the simulator's, or that of the driver in `CUDA_CORE_DRIVER`.
//!
//! Tests whose names have `faults` kill their context on purpose. Those with `on_a_gpu` need
//! machine code, which the simulator does not run.

#[path = "../support/errors.rs"]
mod errors;
#[path = "../support/fixture.rs"]
mod fixture;
#[path = "../support/programs.rs"]
mod programs;
#[path = "../support/traffic.rs"]
mod traffic;

mod adaptors;
mod algorithms;
mod buffers;
mod building;
mod compound_copies;
mod copies;
mod devices;
mod events;
mod graphs;
mod heap_use;
mod host_memory;
mod instructions;
mod launches;
mod lifetimes;
mod managed;
mod modules;
mod ordering;
mod pool;
mod random;
mod resources;
mod sharing;
mod signatures;
mod staging;
mod virtual_memory;
