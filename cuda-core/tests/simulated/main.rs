//! The library on machines that only the simulator offers, and under its eye.

#[path = "../../examples/demo.rs"]
#[allow(dead_code, reason = "its `main` is the example's")]
mod demo;
#[path = "../support/errors.rs"]
mod errors;
#[path = "../support/fixture.rs"]
#[allow(dead_code, reason = "the suite uses the rest")]
mod fixture;
#[path = "../support/logs.rs"]
mod logs;
#[path = "../support/traffic.rs"]
mod traffic;

mod calls;
mod failures;
mod graphs;
mod growth;
mod interop;
mod lookups;
mod machines;
mod memory;
mod peers;
mod pool;
mod strict;
