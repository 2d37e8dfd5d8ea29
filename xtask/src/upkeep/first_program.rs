//! New projects outside the checkout, made from what the README shows.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use semver::VersionReq;

use super::crates::Crate;
use super::files;
use crate::command::root;

pub(super) struct FirstProgram {
    /// Such as `name = "1.2"`.
    pub(super) dependency: String,
    pub(super) package: String,
    pub(super) source: String,
}

impl FirstProgram {
    pub(super) fn from_readme() -> Result<Self> {
        let readme = files::read(&root().join("README.md"))?;
        let manifest = first_block(&readme, "toml")?;
        let line = manifest.lines().find(|line| line.starts_with(char::is_alphabetic));
        let dependency = line.context("the README has no dependency line")?.to_owned();
        let package = dependency.split([' ', '=']).take(1).collect();
        Ok(Self { dependency, package, source: first_block(&readme, "rust")? })
    }

    /// The crate that it depends on. With another version, cargo would look in the registry.
    pub(super) fn crate_among<'a>(&self, crates: &'a [Crate]) -> Result<&'a Crate> {
        let (package, wanted) = (&self.package, self.dependency.split('"').nth(1).unwrap_or(""));
        let found = crates.iter().find(|one| one.package == *package);
        let found = found.with_context(|| format!("the README's {package} is no crate of ours"))?;
        let (version, requirement) = (&found.version, VersionReq::parse(wanted));
        let suits = requirement.is_ok_and(|requirement| requirement.matches(version));
        ensure!(suits, "the README asks for {package} {wanted}, but it is at {version}");
        Ok(found)
    }
}

fn first_block(markdown: &str, language: &str) -> Result<String> {
    let mut events = Parser::new(markdown);
    let start = Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language.into())));
    events
        .find(|event| *event == start)
        .with_context(|| format!("the README has no {language}"))?;
    let lines = events.map_while(|event| match event {
        Event::Text(text) => Some(text.into_string()),
        _ => None,
    });
    Ok(lines.collect())
}

/// Writes a program's project. `dependencies` is the rest of its manifest.
pub(super) fn new_project(folder: &Path, dependencies: &str, source: &str) -> Result<()> {
    let head = "[workspace]\n[package]\nname = \"first\"\nedition = \"2024\"\n[dependencies]";
    files::write(&folder.join("Cargo.toml"), format!("{head}\n{dependencies}\n"))?;
    files::write(&folder.join("src/main.rs"), source)
}
