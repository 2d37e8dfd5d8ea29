//! Typed kernels and their launches.

mod args;
mod config;
mod kernel;
mod signature;

pub use args::{Arg, Args, Param, Signature, Value};
pub use config::{Grid, Launch};
pub use kernel::Kernel;
