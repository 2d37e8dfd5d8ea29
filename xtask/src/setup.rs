//! Making sure that programs will find an NVRTC.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::command::{self, read, root};
use crate::wheels;

/// What this machine has.
pub(crate) struct Machine {
    pub(crate) has_gpu: bool,
    /// Where NVRTC was fetched to, if the machine has none of its own.
    fetched: Option<PathBuf>,
}

impl Machine {
    /// Cargo, for programs that need NVRTC.
    pub(crate) fn cargo(&self, arguments: &str) -> Command {
        let mut command = command::cargo(arguments);
        // `.cargo/config.toml` points there too, but gives way to a `CUDA_HOME` that is set.
        command.envs(self.fetched.iter().map(|folder| ("CUDA_PATH", folder)));
        command
    }
}

/// Fetches the NVRTC that suits the driver, unless the library finds one.
pub(crate) fn for_programs() -> Result<Machine> {
    let report = read(&mut command::cargo("run --quiet --package cuda-sys-rs --example locate"))?;
    let found = |what: &str| report.lines().find_map(|line| line.strip_prefix(what));
    let has_gpu = found("gpus: ").is_some_and(|count| count != "0");
    if found("nvrtc: ").is_some() {
        return Ok(Machine { has_gpu, fetched: None });
    }

    // A 12.x driver cannot load what NVRTC 13 makes.
    let (set, folder) = match found("driver: 12.") {
        Some(_) => ("cuda12", "cuda12/nvidia/cuda_nvrtc"),
        None => ("cuda13", "cuda13/nvidia/cu13"),
    };
    wheels::fetch(set)?;
    let link = root().join(".cuda/nvrtc");
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    symlink(folder, &link)?;
    Ok(Machine { has_gpu, fetched: Some(link) })
}

/// Also fetches the pinned headers and NVRTC, which some tests use whatever is installed.
pub(crate) fn for_tests() -> Result<Machine> {
    wheels::fetch("cuda13")?;
    for_programs()
}
