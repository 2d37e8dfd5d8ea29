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
        prefixes.extend(bin.as_deref().and_then(Path::parent).map(PathBuf::from));
        prefixes.push("/usr/local".into());
    }

    let mut sites = listed("PYTHONPATH");
    sites.retain(|folder| folder.is_absolute());
    for prefix in prefixes {
        let entries = prefix.join("lib").read_dir().into_iter().flatten().flatten();
        let mut versions: Vec<_> = entries
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"))
            .map(|entry| entry.path())
            .collect();
        versions.sort();
        let folders =
            versions.iter().flat_map(|v| [v.join("site-packages"), v.join("dist-packages")]);
        sites.extend(folders.filter(|folder| folder.is_dir()));
    }
    sites
}
