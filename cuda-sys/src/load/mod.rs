//! Finds and loads the driver, NVRTC and nvJitLink.
//!
//! The modules `driver`, `nvrtc` and `nvjitlink` each define a `LIBRARY`, through which the
//! generated bindings resolve their functions. The other modules support those three.

pub(crate) mod driver;
mod exit;
mod imports;
pub(crate) mod installation;
pub(crate) mod library_file;
pub(crate) mod nvjitlink;
pub(crate) mod nvrtc;
mod places;
mod search;
mod system_loader;
