//! Running rustdoc as docs.rs does: on one crate at a time, with all features and unstable options.

use std::path::PathBuf;

use anyhow::Result;

use super::crates::Crate;
use crate::command::{self, root};

/// Apart from other builds, which `RUSTC_BOOTSTRAP` would make stale.
const TARGET: &str = "target/rustdoc";

/// The folder of the pages.
pub(super) fn output() -> PathBuf {
    root().join(TARGET).join("doc")
}

fn run(one: &Crate, options: &str, rustdoc_options: &str) -> Result<()> {
    let mut rustdoc = command::cargo("rustdoc --lib --all-features --target-dir");
    rustdoc.args([TARGET, "--package", &one.package]).args(options.split_whitespace());
    rustdoc.args(["--", "--cfg", "docsrs"]).args(rustdoc_options.split_whitespace());
    command::run(rustdoc.env("RUSTC_BOOTSTRAP", "1").env("DOCS_RS", "1"))
}

/// Adds the crate's pages to [`output`]. They link only to the crates that are there already.
pub(super) fn pages(one: &Crate) -> Result<()> {
    run(one, "-Z rustdoc-map", "--deny warnings -Z unstable-options --enable-index-page")
}

/// Describes the crate's public items, and returns the file.
pub(super) fn json(one: &Crate) -> Result<PathBuf> {
    run(one, "--quiet -Z unstable-options --output-format json", "--cap-lints allow")?;
    Ok(output().join(&one.library).with_extension("json"))
}
