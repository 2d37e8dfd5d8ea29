//! Making sure that programs will find an NVRTC.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, read, root};
use crate::wheels;

/// An NVRTC that is pinned in `xtask/wheels`.
struct Pinned {
    set: &'static str,
    /// Its installation, under `.cuda`.
    folder: &'static str,
    file: &'static str,
}

const PINNED: [Pinned; 2] = [
    Pinned { set: "cuda13", folder: "cuda13/nvidia/cu13", file: "libnvrtc.so.13" },
    Pinned { set: "cuda12", folder: "cuda12/nvidia/cuda_nvrtc", file: "libnvrtc.so.12" },
];

impl Pinned {
    fn library(&self) -> PathBuf {
        root().join(".cuda").join(self.folder).join("lib").join(self.file)
    }
}

/// What this machine has.
pub(crate) struct Machine {
    pub(crate) has_gpu: bool,
    /// Where NVRTC was fetched to, if the machine has none of its own.
    fetched: Option<PathBuf>,
    /// The library that programs will load.
    nvrtc: PathBuf,
}

impl Machine {
    /// Cargo, for programs that need NVRTC.
    pub(crate) fn cargo(&self, arguments: &str) -> Command {
        self.with_nvrtc(command::cargo(arguments))
    }

    /// Lets any other `command` find NVRTC.
    pub(crate) fn with_nvrtc(&self, mut command: Command) -> Command {
        // `.cargo/config.toml` points there too, but gives way to a `CUDA_HOME` that is set.
        command.envs(self.fetched.iter().map(|folder| ("CUDA_PATH", folder)));
        command
    }

    /// The libraries of the pinned NVRTCs, but for one that programs load anyway.
    pub(crate) fn other_nvrtcs(&self) -> impl Iterator<Item = PathBuf> {
        let own = self.nvrtc.canonicalize().ok();
        PINNED.iter().map(Pinned::library).filter(move |file| file.canonicalize().ok() != own)
    }
}

/// Fetches the NVRTC that suits the driver, unless the library finds one.
pub(crate) fn for_programs() -> Result<Machine> {
    let report = read(&mut command::cargo("run --quiet --package cuda-sys-rs --example locate"))?;
    let found = |what: &str| report.lines().find_map(|line| line.strip_prefix(what));
    let has_gpu = found("gpus: ").is_some_and(|count| count != "0");
    if let Some(nvrtc) = found("nvrtc: ") {
        return Ok(Machine { has_gpu, fetched: None, nvrtc: nvrtc.into() });
    }

    // A 12.x driver cannot load what NVRTC 13 makes.
    let pinned = if found("driver: 12.").is_some() { &PINNED[1] } else { &PINNED[0] };
    wheels::fetch(pinned.set)?;
    let link = root().join(".cuda/nvrtc");
    if link.is_symlink() {
        fs::remove_file(&link)?;
    }
    symlink(pinned.folder, &link)?;
    Ok(Machine { has_gpu, fetched: Some(link), nvrtc: pinned.library() })
}

/// Also fetches the pinned headers and both NVRTCs, which some tests use whatever is
/// installed.
pub(crate) fn for_tests() -> Result<Machine> {
    PINNED.iter().try_for_each(|pinned| wheels::fetch(pinned.set).map(drop))?;
    headers()?;
    for_programs()
}

/// Fetches the headers that the bindings come from, and returns their folder.
pub(crate) fn headers() -> Result<PathBuf> {
    let wheels = wheels::fetch("headers")?;
    // The wheels of each major version unpack into a folder named after it.
    let folders = fs::read_dir(wheels.join("nvidia"))?.filter_map(|entry| Some(entry.ok()?.path()));
    let mut installations = folders.filter(|folder| folder.join("include/cuda.h").exists());
    let installation = installations.next().context("the pinned wheels have no cuda.h")?;
    command::clear(&installation.join("lib"))?;
    let link = wheels.join("include");
    if !link.is_symlink() {
        symlink(installation.strip_prefix(&wheels)?.join("include"), &link)?;
    }
    Ok(link)
}
