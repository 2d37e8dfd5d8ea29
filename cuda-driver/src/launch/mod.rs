//! Typed kernels and their launches.

mod args;
mod call;
mod config;
mod kernel;
mod limits;
mod options;
mod signature;

pub use args::{Arg, Args, Param, Signature, Value};
pub use call::Calls;
pub use config::{Grid, Launch};
pub use kernel::{Kernel, parameter_sizes};
pub use options::LaunchOptions;
