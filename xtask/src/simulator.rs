//! The simulated driver, as a library for programs that do not know of it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::command;

/// The variable that names a program's driver.
pub(crate) const DRIVER: &str = "CUDA_CORE_DRIVER";

/// Builds `libcuda_sim.so`, and returns its path.
pub(crate) fn build() -> Result<PathBuf> {
    let messages = command::build("--package cuda-sim")?;
    let files = messages.iter().filter_map(|message| message["filenames"].as_array()).flatten();
    let library = files.filter_map(Value::as_str).find(|file| file.ends_with("libcuda_sim.so"));
    library.map(PathBuf::from).context("cargo built no libcuda_sim.so")
}
