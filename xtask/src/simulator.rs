//! The simulated driver, as a library for programs that do not know of it.

use std::path::PathBuf;

use anyhow::Result;

use crate::command;

/// The variable that names a program's driver.
pub(crate) const DRIVER: &str = "CUDA_CORE_DRIVER";

/// Builds `libcuda_sim.so`, and returns its path.
pub(crate) fn build() -> Result<PathBuf> {
    command::library(&command::build("--package cuda-sim")?, "libcuda_sim.so")
}
