//! Runs rustdoc as docs.rs does: on one crate at a time, with all features and unstable options.

use std::path::PathBuf;

use anyhow::Result;

use super::crates::Crate;
use crate::command::{self, root};

/// Rustdoc has a target folder of its own, because `RUSTC_BOOTSTRAP` would invalidate other builds.
const TARGET: &str = "target/rustdoc";

/// The folder that rustdoc writes to.
pub(super) fn output() -> PathBuf {
    root().join(TARGET).join("doc")
}

fn run(krate: &Crate, cargo_options: &str, rustdoc_options: &str) -> Result<()> {
    let mut rustdoc = command::cargo("rustdoc --lib --all-features --target-dir");
    rustdoc.args([TARGET, "--package", &krate.package]).args(cargo_options.split_whitespace());
    rustdoc.args(["--", "--cfg", "docsrs"]).args(rustdoc_options.split_whitespace());
    command::run(rustdoc.env("RUSTC_BOOTSTRAP", "1").env("DOCS_RS", "1"))
}

/// Adds the crate's pages to [`output`]. They link only to the crates that are there already.
pub(super) fn pages(krate: &Crate) -> Result<()> {
    run(krate, "-Z rustdoc-map", "--deny warnings -Z unstable-options --enable-index-page")
}

/// Writes rustdoc's JSON description of the crate's public items, and returns its path.
pub(super) fn json(krate: &Crate) -> Result<PathBuf> {
    run(krate, "--quiet -Z unstable-options --output-format json", "--cap-lints allow")?;
    Ok(output().join(&krate.library).with_extension("json"))
}
