//! Everything that needs a device: the simulator's, or that of the driver in `CUDA_CORE_DRIVER`.
//!
//! Tests whose names have `faults` kill their context on purpose. Those with `on_a_gpu` need
//! machine code or hardware that the simulator does not have.

#[path = "../support/errors.rs"]
mod errors;
#[path = "../support/fixture.rs"]
mod fixture;
#[path = "../support/traffic.rs"]
mod traffic;

mod adaptors;
mod algorithms;
mod arguments;
mod awaiting;
mod buffers;
mod building;
mod cleaning_up;
mod compound_copies;
mod copies;
mod devices;
mod events;
mod graphs;
mod heap_use;
mod host_memory;
mod instructions;
mod interop;
mod launches;
mod lifetimes;
mod managed;
mod mappings;
mod modules;
mod occupancy;
mod ordering;
mod partitions;
mod pool;
mod resources;
mod sharing;
mod signals;
mod signatures;
mod staging;
mod tensor_maps;
mod textures;
mod virtual_memory;
