//! Makes new projects outside the checkout from the README's first program.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};
use regex::Regex;
use semver::VersionReq;

use super::crates::Crate;
use super::files;
use crate::command::root;

pub(super) struct FirstProgram<'a> {
    /// The crate that the README tells users to depend on.
    pub(super) dependency: &'a Crate,
    /// The README's first block of Rust.
    pub(super) source: String,
}

impl<'a> FirstProgram<'a> {
    pub(super) fn from_readme(crates: &'a [Crate]) -> Result<Self> {
        let readme = files::read(&root().join("README.md"))?;
        Ok(Self { dependency: dependency(&readme, crates)?, source: first_block(&readme, "rust")? })
    }
}

/// The crate that the README's first way of depending on the library selects.
///
/// That way is either a path into a clone, given to `cargo add` or in a manifest, or a line of a
/// manifest with a version. Fails unless the path ends in a crate's folder, or the version matches.
fn dependency<'a>(readme: &str, crates: &'a [Crate]) -> Result<&'a Crate> {
    let by_path = r#"(?:cargo add .*--path |[\w-]+ = \{ path = ")(?<path>[^\s"]+)"#;
    let by_version = r#"(?<package>[\w-]+) = "(?<wanted>[^"]*)""#;
    let line = Regex::new(&format!("(?m)^(?:{by_path}|{by_version})"))?;
    let line = line.captures(readme).context("the README shows no way to depend on a crate")?;

    if let Some(path) = line.name("path").map(|path| path.as_str()) {
        let found = crates.iter().find(|krate| Path::new(path).ends_with(&krate.folder));
        return found.with_context(|| format!("the README's {path} is not a crate's folder"));
    }
    let package = &line["package"];
    let wanted = &line["wanted"];
    let found = crates.iter().find(|krate| krate.package == package);
    let found =
        found.with_context(|| format!("the README's {package} is not one of our crates"))?;
    let version = &found.version;
    let matches = VersionReq::parse(wanted).is_ok_and(|wanted| wanted.matches(version));
    ensure!(matches, "the README asks for {package} {wanted}, but it is at {version}");
    Ok(found)
}

/// The text of the first code block in `language`.
fn first_block(markdown: &str, language: &str) -> Result<String> {
    let mut events = Parser::new(markdown);
    let start = Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language.into())));
    events
        .find(|event| *event == start)
        .with_context(|| format!("the README has no block of {language}"))?;
    let lines = events.map_while(|event| match event {
        Event::Text(text) => Some(text.into_string()),
        _ => None,
    });
    Ok(lines.collect())
}

/// Writes a cargo project for the program `source`. `dependencies` is all of its manifest after the
/// line `[dependencies]`.
pub(super) fn new_project(folder: &Path, dependencies: &str, source: &str) -> Result<()> {
    let head = "[workspace]\n[package]\nname = \"first\"\nedition = \"2024\"\n[dependencies]";
    files::write(&folder.join("Cargo.toml"), format!("{head}\n{dependencies}\n"))?;
    files::write(&folder.join("src/main.rs"), source)
}
