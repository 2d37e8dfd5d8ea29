//! The other allocators that the bundled benchmarks run beside ours.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::{root, run};
use crate::wheels;

/// Puts the shims, through which the benchmarks call those allocators, in `folder`.
///
/// RMM's shim is built here. PyTorch's shims are copied as source, because they must be compiled
/// against the PyTorch of the machine that runs them.
pub(crate) fn add_to(folder: &Path) -> Result<()> {
    let shims = root().join("cuda-core/benches/shims");
    fs::create_dir_all(folder)?;
    for source in ["shim.h", "torch.cpp", "torch_copies.cpp"] {
        fs::copy(shims.join(source), folder.join(source))?;
    }
    if let Err(error) = build_rmm(&shims, folder) {
        eprintln!("The benchmarks will run without RMM, which needs g++ 12 or newer: {error:#}");
    }
    Ok(())
}

/// Builds RMM's shim in `folder`, and copies the libraries that it links to next to it.
fn build_rmm(shims: &Path, folder: &Path) -> Result<()> {
    let rmm = wheels::fetch("rmm")?;
    let cuda = wheels::fetch("cuda13")?.join("nvidia/cu13");
    let libraries = [
        rmm.join("librmm/lib64/librmm.so"),
        rmm.join("rapids_logger/lib64/librapids_logger.so"),
        cuda.join("lib/libcudart.so.13"),
    ];
    let mut command = Command::new("g++");
    command.args(["-std=c++20", "-O3", "-DNDEBUG", "-shared", "-fPIC", "-s", "-Wl,-rpath,$ORIGIN"]);
    command.arg(shims.join("rmm.cpp")).arg("-o").arg(folder.join("librmm_shim.so"));
    for include in ["librmm/include", "librmm/include/rapids", "rapids_logger/include"] {
        command.arg("-isystem").arg(rmm.join(include));
    }
    run(command.arg("-isystem").arg(cuda.join("include")).args(&libraries))?;
    for library in &libraries {
        fs::copy(library, folder.join(library.file_name().unwrap_or_default()))?;
    }
    Ok(())
}
