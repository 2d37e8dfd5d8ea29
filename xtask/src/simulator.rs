//! Builds the simulator as a shared library, which any program can load as its driver.

use std::path::PathBuf;

use anyhow::Result;

use crate::command;

/// The environment variable that says which driver library a program loads.
pub(crate) const DRIVER_VARIABLE: &str = "CUDA_CORE_DRIVER";

/// Builds `libcuda_sim.so`, and returns its path.
pub(crate) fn build() -> Result<PathBuf> {
    command::built_file(&command::build("--package cuda-sim")?, "libcuda_sim.so")
}
