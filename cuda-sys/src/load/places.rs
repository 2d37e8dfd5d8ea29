//! Lists the folders where NVRTC may be installed.

use std::env;
use std::path::{Path, PathBuf};

/// Returns the value of an environment variable as a path, unless it is unset or empty.
pub(super) fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Returns the paths in an environment variable such as `PATH`.
pub(super) fn path_list_variable(name: &str) -> Vec<PathBuf> {
    path_variable(name).iter().flat_map(env::split_paths).collect()
}

/// Returns the places to search, in order. Each has a name for error messages and a list of
/// folders.
pub(super) fn library_folders() -> [(&'static str, Vec<PathBuf>); 6] {
    let toolkit_in = |name| path_variable(name).map(|root| toolkit(&root)).unwrap_or_default();
    let wheels = site_packages().into_iter().flat_map(|site| {
        ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|folder| site.join(folder))
    });
    [
        ("CUDA_PATH", toolkit_in("CUDA_PATH")),
        ("CUDA_HOME", toolkit_in("CUDA_HOME")),
        ("Python's wheels", wheels.collect()),
        ("CONDA_PREFIX", toolkit_in("CONDA_PREFIX")),
        // An empty folder leaves the library's name bare, which makes the loader search for it.
        ("the system loader", vec![PathBuf::new()]),
        ("the toolkit", toolkit(Path::new("/usr/local/cuda"))),
    ]
}

/// Returns the library folders of a CUDA toolkit at `root`.
fn toolkit(root: &Path) -> Vec<PathBuf> {
    vec![root.join("lib64"), root.join("lib")]
}

/// Returns the package folders of the active Python environment, without starting Python.
fn site_packages() -> Vec<PathBuf> {
    let mut sites = path_list_variable("PYTHONPATH");
    sites.retain(|folder| folder.is_absolute());
    for prefix in python_prefixes() {
        for version in entries_starting_with(&prefix.join("lib"), "python3") {
            let folders = [version.join("site-packages"), version.join("dist-packages")];
            sites.extend(folders.into_iter().filter(|folder| folder.is_dir()));
        }
    }
    sites
}

/// Returns the prefixes under which the active Python may have its packages.
fn python_prefixes() -> Vec<PathBuf> {
    if let Some(prefix) = path_variable("VIRTUAL_ENV").or_else(|| path_variable("CONDA_PREFIX")) {
        return vec![prefix];
    }
    let mut prefixes = Vec::new();
    if let Some(home) = path_variable("HOME") {
        prefixes.push(home.join(".local"));
    }
    if let Some(bin) = path_list_variable("PATH").iter().find(|bin| bin.join("python3").exists()) {
        prefixes.extend(prefixes_of_python_in(bin));
    }
    prefixes.push("/usr/local".into());
    prefixes
}

/// Returns the prefixes where the `python3` in the folder `bin` may be installed.
fn prefixes_of_python_in(bin: &Path) -> Vec<PathBuf> {
    let Some(root) = bin.parent() else { return Vec::new() };
    if bin.ends_with("shims") {
        // pyenv keeps its Pythons in the first folder, and asdf and mise keep theirs in the second.
        // Only the version manager knows which Python is active, but NVIDIA's wheels contain no
        // Python code, so the wheels of any version work.
        let folders = [root.join("versions"), root.join("installs/python")];
        return folders.map(|folder| entries_starting_with(&folder, "")).concat();
    }
    let mut prefixes = vec![root.to_path_buf()];
    // `python3` may be a link into another prefix.
    if let Ok(program) = bin.join("python3").canonicalize()
        && let Some(linked_root) = program.ancestors().nth(2)
        && linked_root != root
    {
        prefixes.push(linked_root.into());
    }
    prefixes
}

/// Returns the sorted paths of the entries in `folder` whose names begin with `prefix`.
fn entries_starting_with(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    let mut paths: Vec<_> = entries
        .flatten()
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}
