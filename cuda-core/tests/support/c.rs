//! Libraries of a few lines of C, which stand in for NVIDIA's.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

/// Compiles `source` into the shared library `name` in `folder`.
pub(crate) fn library(folder: &TempDir, name: &str, source: &str) -> PathBuf {
    library_over(folder, name, source, &[])
}

/// As [`library`], but the symbols that `source` does not define are found in `others`.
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
