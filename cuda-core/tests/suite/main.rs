//! Everything that needs a device. Tests whose names have `faults` kill their context on purpose.

#[path = "../support/errors.rs"]
mod errors;
#[path = "../support/isolate.rs"]
mod isolate;

mod copies;
mod devices;
mod events;
mod fixture;
mod graphs;
mod heap_use;
mod launches;
mod lifetimes;
mod modules;
mod ordering;
mod pool;
mod random;
