//! The folders where NVRTC may be installed.

use std::env;
use std::path::{Path, PathBuf};

use super::variable;

/// Library folders to try before the system loader, in order, each with the reason to look there.
pub(super) fn before_system() -> Vec<(&'static str, Vec<PathBuf>)> {
    let toolkit_in = |name| variable(name).map(|root| toolkit(&root)).unwrap_or_default();
    let wheels = site_packages().into_iter().flat_map(|site| {
        ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|folder| site.join(folder))
    });
    vec![
        ("CUDA_PATH", toolkit_in("CUDA_PATH")),
        ("CUDA_HOME", toolkit_in("CUDA_HOME")),
        ("Python's wheels", wheels.collect()),
        ("CONDA_PREFIX", toolkit_in("CONDA_PREFIX")),
    ]
}

pub(super) fn toolkit(root: &Path) -> Vec<PathBuf> {
    vec![root.join("lib64"), root.join("lib")]
}

/// The package folders of the active Python environment, found without starting Python.
fn site_packages() -> Vec<PathBuf> {
    let listed = |name| variable(name).map_or(vec![], |list| env::split_paths(&list).collect());
    let mut prefixes = Vec::from_iter(variable("VIRTUAL_ENV").or_else(|| variable("CONDA_PREFIX")));
    if prefixes.is_empty() {
        prefixes.extend(variable("HOME").map(|home| home.join(".local")));
        let bin = listed("PATH").into_iter().find(|folder| folder.join("python3").exists());
        prefixes.extend(bin.as_deref().map(prefixes_behind).unwrap_or_default());
        prefixes.push("/usr/local".into());
    }

    let mut sites = listed("PYTHONPATH");
    sites.retain(|folder| folder.is_absolute());
    for prefix in prefixes {
        let versions = entries(&prefix.join("lib"), "python3");
        let folders =
            versions.iter().flat_map(|v| [v.join("site-packages"), v.join("dist-packages")]);
        sites.extend(folders.filter(|folder| folder.is_dir()));
    }
    sites
}

/// Where the `python3` in the folder `bin` may be installed.
fn prefixes_behind(bin: &Path) -> Vec<PathBuf> {
    let Some(root) = bin.parent() else { return Vec::new() };
    if bin.ends_with("shims") {
        // Those of pyenv, then of asdf and mise. Only the manager knows which version is active,
        // but the wheels hold no Python code, so any version's will do.
        return ["versions", "installs/python"].map(|all| entries(&root.join(all), "")).concat();
    }
    let program = bin.join("python3").canonicalize().unwrap_or_default();
    let linked = program.ancestors().nth(2).filter(|&linked| linked != root);
    [root].into_iter().chain(linked).map(PathBuf::from).collect()
}

/// What `folder` holds whose name begins with `start`, sorted.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = (folder.read_dir().into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}
