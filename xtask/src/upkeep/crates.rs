//! The crates that are published.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use semver::Version;
use serde_json::Value;

use crate::command::{cargo, read, root};

pub(super) struct Crate {
    pub(super) package: String,
    /// The name that code uses.
    pub(super) library: String,
    /// From the root.
    pub(super) folder: PathBuf,
    pub(super) version: Version,
    /// The packages that it depends on, but for its tests.
    needs: Vec<String>,
}

/// Each comes after those that it depends on.
pub(super) fn published() -> Result<Vec<Crate>> {
    let metadata: Value = read(&mut cargo("metadata --format-version 1 --no-deps"))?.parse()?;
    let packages = list(&metadata["packages"]).filter(|package| package["publish"].is_null());
    let mut left = packages.map(parse).collect::<Result<Vec<_>>>()?;
    let mut ordered = Vec::new();
    while !left.is_empty() {
        let is_ready = |one: &Crate| !left.iter().any(|other| one.needs.contains(&other.package));
        let next = left.iter().position(is_ready).context("the crates depend on each other")?;
        ordered.push(left.remove(next));
    }
    Ok(ordered)
}

/// The one version that they all have.
pub(super) fn version(crates: &[Crate]) -> Result<&Version> {
    let first = crates.first().context("no crate is published")?;
    match crates.iter().find(|other| other.version != first.version) {
        Some(other) => anyhow::bail!("{} and {} differ in version", first.package, other.package),
        None => Ok(&first.version),
    }
}

/// Cargo's arguments that select `crates`.
pub(super) fn selection(crates: &[Crate]) -> impl Iterator<Item = &str> {
    crates.iter().flat_map(|one| ["--package", &one.package])
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn parse(package: &Value) -> Result<Crate> {
    let text = |value: &Value| value.as_str().map(String::from).context("cargo's metadata is odd");
    let name = text(&package["name"])?;
    let is_library = |target: &&Value| list(&target["kind"]).any(|kind| kind == "lib");
    let library = list(&package["targets"]).find(is_library);
    let manifest = text(&package["manifest_path"])?;
    let needs = list(&package["dependencies"]).filter(|dependency| dependency["kind"] != "dev");
    Ok(Crate {
        library: text(&library.with_context(|| format!("{name} has no library"))?["name"])?,
        folder: Path::new(&manifest).strip_prefix(root())?.with_file_name(""),
        version: text(&package["version"])?.parse()?,
        needs: needs.map(|dependency| text(&dependency["name"])).collect::<Result<_>>()?,
        package: name,
    })
}
