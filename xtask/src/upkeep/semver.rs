//! `cargo xtask semver`: fails on a break of the public API that the release's page does not list.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use super::crates::{self, Crate};
use super::release_page::{self, API_HEADING, Pages};
use super::{api_breaks, git};
use crate::command::{self, cargo, root};

const TOOL: &str = "cargo-semver-checks";
const VERSION: &str = "0.51.0";

/// The tool's exit code when it has run all of its checks and some have failed.
const FOUND_BREAKS: i32 = 100;

pub(super) fn run(base: &str) -> Result<()> {
    let crates = crates::published()?;
    let newest =
        crates.iter().map(|krate| &krate.version).max().context("no crate is published")?;
    check(base, &Pages::unreleased(newest)?)
}

/// Fails unless `pages` list every item that has broken since the revision `base`.
pub(super) fn check(base: &str, pages: &Pages) -> Result<()> {
    let base = git::fork_point(base)?;
    let mut crates = Vec::new();
    for krate in crates::published()? {
        let manifest = krate.folder.join("Cargo.toml").display().to_string();
        if !git::text_at(&base, &manifest)?.is_empty() {
            crates.push(krate);
        }
    }
    if crates.is_empty() {
        println!("Every crate is new, so none can have broken.");
        return Ok(());
    }

    let broken = broken_items(&base, &crates)?;
    let listed = pages.paths.iter().flat_map(|page| release_page::listed_breaks(page));
    let listed = BTreeSet::from_iter(listed.map(|item| api_breaks::without_modules(&item)));
    let rows =
        String::from_iter(broken.difference(&listed).map(|item| format!("\n| `{item}` | |")));
    ensure!(
        rows.is_empty(),
        "a program that worked before may not compile any more. Undo the breaks. Or, if users gain \
         by them, add this to {} and fill in each upgrade step:\n\n\
         ### {API_HEADING}\n\n| item | upgrade step |\n|---|---|{rows}",
        pages.description,
    );
    if !broken.is_empty() {
        println!("Every break is listed with its upgrade step.");
    }
    Ok(())
}

/// Runs the tool, prints its report, and returns the items that have broken since `base`.
fn broken_items(base: &str, crates: &[Crate]) -> Result<BTreeSet<String>> {
    // As a minor release, every break is reported, however much the version has changed.
    let options = "semver-checks --color never --all-features --release-type minor --baseline-rev";
    let mut tool = command::program(tool()?, options);
    tool.arg(base).args(crates::package_arguments(crates)).stdout(Stdio::piped());
    let output = command::run_allowing(&mut tool, Some(FOUND_BREAKS))
        .context("could not compare the public APIs")?;
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    if output.status.success() {
        return Ok(BTreeSet::new());
    }
    api_breaks::broken_items(&report)
        .with_context(|| format!("could not read the report of {TOOL}. Use version {VERSION}"))
}

/// The tool on the `PATH`, or else its pinned release, which is built on first use.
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
