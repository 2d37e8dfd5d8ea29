//! Builds small shared libraries from C source, which tests load in place of NVIDIA's libraries.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

/// Compiles `source` into a shared library called `name` in `folder`, and returns its path.
pub(crate) fn library(folder: &TempDir, name: &str, source: &str) -> PathBuf {
    library_over(folder, name, source, &[])
}

/// Like [`library`], but also links against the libraries in `others`, so that a lookup of a symbol
/// that `source` does not define finds it there.
pub(crate) fn library_over(
    folder: &TempDir,
    name: &str,
    source: &str,
    others: &[PathBuf],
) -> PathBuf {
    let file = folder.path().join("source.c");
    let library = folder.path().join(name);
    fs::write(&file, source).unwrap();
    let mut compile = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    compile.args(["-shared", "-fPIC", "-o"]).args([&library, &file]);
    compile.arg("-Wl,--no-as-needed").args(others);
    assert!(compile.status().unwrap().success());
    library
}
