//! `cargo xtask semver`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{crates, git};
use crate::command::{self, cargo, root};

const TOOL: &str = "cargo-semver-checks";
const VERSION: &str = "0.51.0";

pub(super) fn run(base: &str) -> Result<()> {
    let base = git::fork_point(base)?;
    let mut crates = Vec::new();
    for one in crates::published()? {
        let manifest = one.folder.join("Cargo.toml").display().to_string();
        if !git::text_at(&base, &manifest)?.is_empty() {
            crates.push(one);
        }
    }
    if crates.is_empty() {
        println!("Every crate is new, so none can have broken.");
        return Ok(());
    }
    // Programs keep working in every later release, so no change of version excuses a break.
    let options = "semver-checks --all-features --release-type minor --baseline-rev";
    let mut check = command::program(tool()?, options);
    command::run(check.arg(base).args(crates::package_arguments(&crates)))
        .context("a program that worked before may not any more")
}

/// The one on the `PATH`, or else the pinned release, which is built the first time.
fn tool() -> Result<PathBuf> {
    if command::program(TOOL, "--version").output().is_ok() {
        return Ok(TOOL.into());
    }
    let folder = root().join(format!(".cuda/semver-checks-{VERSION}"));
    let tool = folder.join("bin").join(TOOL);
    if !tool.exists() {
        let install = format!("install {TOOL} --version {VERSION} --locked --debug --root");
        command::run(cargo(&install).arg(folder))?;
    }
    Ok(tool)
}
