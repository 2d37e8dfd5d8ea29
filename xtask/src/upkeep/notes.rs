//! `cargo xtask notes`: checks that changes to published code come with a release note.

use std::fs;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;

use super::crates::{self, Crate};
use super::git::{self, git};
use super::release_page::{self, Pages};
use crate::command::{read, root};

/// A commit whose message has this line says that users cannot notice the changes.
const WAIVER: &str = "Release-note: none";

pub(super) fn run(base: Option<&str>, release: bool) -> Result<()> {
    let crates = crates::published()?;
    if let Some(base) = base {
        check_changes(&crates, &git::fork_point(base)?)?;
    }
    if release {
        check_current_page(&crates)?;
    }
    Ok(())
}

/// Fails unless the version of `crates` has a release page with some text.
pub(super) fn check_current_page(crates: &[Crate]) -> Result<()> {
    let page = release_page::path(crates::version(crates)?);
    let has_text = release_page::has_text(&page)?;
    ensure!(has_text, "{page} must say what users gain and what they must change");
    println!("{page} is there.");
    Ok(())
}

/// Fails if published code has changed since the commit `base`, unless the page of an unreleased
/// version has changed too or a commit has the [`WAIVER`].
fn check_changes(crates: &[Crate], base: &str) -> Result<()> {
    let changed = git::changed_since(base)?;
    let mut changed_sources = Vec::new();
    for file in changed.iter().filter(|file| is_source(crates, file.as_ref())) {
        let old = git::text_at(base, file)?;
        let new = fs::read(root().join(file)).unwrap_or_default();
        if normalize(file, &old) != normalize(file, &String::from_utf8_lossy(&new)) {
            changed_sources.push(file.as_str());
        }
    }
    if changed_sources.is_empty() {
        println!("No published crate's code has changed, so no note is needed.");
        return Ok(());
    }
    let messages = read(git("log --format=%B").arg(format!("{base}..HEAD")))?;
    if messages.lines().any(|line| line.trim().eq_ignore_ascii_case(WAIVER)) {
        println!("A commit says `{WAIVER}`.");
        return Ok(());
    }

    let pages = Pages::unreleased(crates::version(crates)?)?;
    for page in &pages.paths {
        if changed.contains(page) && release_page::has_text(page)? {
            println!("{page} has changed with the code.");
            return Ok(());
        }
    }
    bail!(
        "code has changed with no release note:\n  {}\nSay in {} what users gain and what they \
         must change. If that is nothing, put the line `{WAIVER}` in a commit's message.",
        changed_sources.join("\n  "),
        pages.description,
    )
}

/// Whether `file` is in the `src` of one of `crates`, and is not a file of tests.
fn is_source(crates: &[Crate], file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_test = name == "tests.rs" || name.ends_with("_tests.rs");
    !is_test && crates.iter().any(|krate| file.starts_with(krate.folder.join("src")))
}

/// Returns a text that changes only if the code that users run does. For Rust, this leaves out
/// comments, docs, formatting and top-level `#[cfg(test)]` items. Any other file stays as it is.
fn normalize(file: &str, text: &str) -> String {
    if !file.ends_with(".rs") {
        return text.into();
    }
    let Ok(mut parsed) = syn::parse_file(text) else { return text.into() };
    let test_attribute = without_docs(quote::quote!(#[cfg(test)]));
    parsed.items.retain(|item| !without_docs(item.to_token_stream()).starts_with(&test_attribute));
    without_docs(parsed.to_token_stream())
}

/// Prints `tokens` with a space after each, and without `#[doc ..]` and `#![doc ..]` attributes.
fn without_docs(tokens: TokenStream) -> String {
    let mut text = String::new();
    for token in tokens {
        let TokenTree::Group(group) = token else {
            text += &format!("{token} ");
            continue;
        };
        let inside = without_docs(group.stream());
        let is_doc = group.delimiter() == Delimiter::Bracket && inside.starts_with("doc ");
        // The attribute's `#` or `#!` has been printed already, and must be taken back.
        match text.strip_suffix("# ").or(text.strip_suffix("# ! ")) {
            Some(before) if is_doc => text.truncate(before.len()),
            _ => text += &format!("{:?}({inside}) ", group.delimiter()),
        }
    }
    text
}
