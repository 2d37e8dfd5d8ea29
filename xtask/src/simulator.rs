//! Builds the simulator as a shared library, which any program can load as its driver.

use std::path::PathBuf;

use anyhow::Result;

use crate::command;

/// The environment variable that says which driver library a program loads.
pub(crate) const DRIVER_VARIABLE: &str = "CUDA_CORE_DRIVER";

/// Builds `libcuda_sim.so`, and returns its path.
pub(crate) fn build() -> Result<PathBuf> {
    // Built alone, the simulator would get other features than in the tests and examples. Cargo
    // keeps only one copy of a shared library, and would build it again at each change between
    // them.
    command::built_file(&command::build("--example demo")?, "libcuda_sim.so")
}
