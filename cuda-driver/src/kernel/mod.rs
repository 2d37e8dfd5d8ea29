//! Loaded modules, the typed kernels in them, and launches.

pub(crate) mod args;
mod attributes;
pub(crate) mod binding;
mod config;
mod function;
mod limits;
mod list;
mod lookup;
mod module;
mod occupancy;
mod parameter_counts;
pub(crate) mod rust_type;
mod signature;
mod typed;

pub use args::{Arg, Args, InPlace, Param, Signature, Value};
pub use attributes::{ClusterScheduling, KernelAttributes};
pub use binding::Binding;
pub(crate) use binding::impl_binding;
pub use config::{Grid, Launch};
pub use list::{ArgList, Dynamic};
pub use lookup::parameter_sizes;
pub use module::{GlobalType, Module};
pub use typed::{Kernel, describe_launch};
