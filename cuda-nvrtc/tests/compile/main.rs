//! Compiling and linking with the real NVRTC and nvJitLink. `cargo xtask test` runs it with 13 and
//! 12.

#[path = "../support.rs"]
mod support;

mod cache;
mod diagnostics;
mod exit_and_fork;
mod format;
mod includes;
mod inputs;
mod link;
mod options;
mod outputs;
mod parameters;
mod processes;
mod types;
