//! Everything that needs a device: the simulator's, or that of the driver in `CUDA_CORE_DRIVER`.
//!
//! Tests whose names have `faults` kill their context on purpose.

#[path = "../support/errors.rs"]
mod errors;
#[path = "../support/fixture.rs"]
mod fixture;
#[path = "../support/programs.rs"]
mod programs;
#[path = "../support/traffic.rs"]
mod traffic;

mod algorithms;
mod copies;
mod devices;
mod events;
mod graphs;
mod heap_use;
mod instructions;
mod launches;
mod lifetimes;
mod modules;
mod ordering;
mod pool;
mod random;
