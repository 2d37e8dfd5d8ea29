//! Typed kernels and their launches.

mod args;
mod attributes;
mod binding;
#[allow(clippy::missing_errors_doc, reason = "only `ext` exports from it")]
mod call;
mod config;
mod kernel;
mod limits;
mod list;
mod occupancy;
mod options;
mod signature;

pub use args::{Arg, Args, InPlace, Param, Signature, Value};
pub use attributes::{ClusterScheduling, KernelAttributes};
pub use binding::Binding;
pub(crate) use binding::Bound;
pub use call::Calls;
pub use config::{Grid, Launch};
pub use kernel::{Kernel, parameter_sizes};
pub use list::{ArgList, Dynamic};
pub use options::LaunchOptions;
