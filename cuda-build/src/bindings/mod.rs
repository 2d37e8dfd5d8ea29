//! Writes the Rust module for a program.
//!
//! - `names` turns C++ names into Rust names, and `overrides` has what the user has chosen instead.
//! - `types` turns C++ types into Rust types, and `structs` writes the structs that those need.
//! - `module` puts the module together.

mod module;
mod names;
mod overrides;
mod structs;
mod types;

pub(crate) use module::module;
pub(crate) use names::{invalid, is_identifier};
pub(crate) use overrides::{NameOverride, Overrides, ParameterOverride};
