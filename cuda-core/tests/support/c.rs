//! Libraries of a few lines of C, which stand in for NVIDIA's.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

/// Compiles `source` into the shared library `name` in `folder`.
pub(crate) fn library(folder: &TempDir, name: &str, source: &str) -> PathBuf {
    let (file, library) = (folder.path().join("source.c"), folder.path().join(name));
    fs::write(&file, source).unwrap();
    let mut compile = Command::new(env::var_os("CC").unwrap_or("cc".into()));
    compile.args(["-shared", "-fPIC", "-o"]).args([&library, &file]);
    assert!(compile.status().unwrap().success());
    library
}
