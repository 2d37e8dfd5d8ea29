//! The workspace's packages, as `cargo metadata` describes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use semver::Version;
use serde_json::Value;

use crate::command::{cargo, read, root};

pub(super) struct Crate {
    pub(super) package: String,
    /// The name that code imports: that of the library, or else that of the package.
    pub(super) library: String,
    /// Relative to the workspace.
    pub(super) folder: PathBuf,
    /// The root files of the library and of each program, relative to the workspace.
    pub(super) root_files: Vec<PathBuf>,
    pub(super) version: Version,
    is_published: bool,
    /// The names of the packages that it depends on, without dev-dependencies.
    dependencies: Vec<String>,
}

/// Every package of the workspace.
pub(super) fn all() -> Result<Vec<Crate>> {
    let metadata: Value = read(&mut cargo("metadata --format-version 1 --no-deps"))?.parse()?;
    elements(&metadata["packages"]).map(parse).collect()
}

/// The packages that are published, each after those that it depends on.
pub(super) fn published() -> Result<Vec<Crate>> {
    let mut remaining = all()?;
    remaining.retain(|krate| krate.is_published);
    let mut ordered = Vec::new();
    while !remaining.is_empty() {
        let is_ready = |krate: &Crate| {
            !remaining.iter().any(|other| krate.dependencies.contains(&other.package))
        };
        let next =
            remaining.iter().position(is_ready).context("the crates depend on each other")?;
        ordered.push(remaining.remove(next));
    }
    Ok(ordered)
}

/// The version that all of `crates` share. Fails if their versions differ.
pub(super) fn version(crates: &[Crate]) -> Result<&Version> {
    let first = crates.first().context("no crate is published")?;
    match crates.iter().find(|other| other.version != first.version) {
        Some(other) => bail!("{} and {} differ in version", first.package, other.package),
        None => Ok(&first.version),
    }
}

/// The arguments that make cargo select `crates`.
pub(super) fn package_arguments(crates: &[Crate]) -> impl Iterator<Item = &str> {
    crates.iter().flat_map(|krate| ["--package", &krate.package])
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn string(value: &Value) -> Result<String> {
    let text = value.as_str();
    Ok(text
        .with_context(|| format!("expected a string in cargo's metadata, found {value}"))?
        .into())
}

fn relative_path(value: &Value) -> Result<PathBuf> {
    Ok(Path::new(&string(value)?).strip_prefix(root())?.into())
}

fn parse(package: &Value) -> Result<Crate> {
    let name = string(&package["name"])?;
    let mut library = name.replace('-', "_");
    let mut root_files = Vec::new();
    for target in elements(&package["targets"]) {
        let is_library = elements(&target["kind"]).any(|kind| kind == "lib" || kind == "cdylib");
        if is_library {
            library = string(&target["name"])?;
        }
        if is_library || target["kind"][0] == "bin" {
            root_files.push(relative_path(&target["src_path"])?);
        }
    }
    let dependencies = elements(&package["dependencies"])
        .filter(|dependency| dependency["kind"] != "dev")
        .map(|dependency| string(&dependency["name"]))
        .collect::<Result<_>>()?;
    Ok(Crate {
        package: name,
        library,
        folder: relative_path(&package["manifest_path"])?.with_file_name(""),
        root_files,
        version: string(&package["version"])?.parse()?,
        is_published: package["publish"].is_null(),
        dependencies,
    })
}
