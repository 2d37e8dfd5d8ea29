//! `cargo xtask notes`.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use regex::Regex;
use semver::Version;

use super::crates::{self, Crate};
use super::git::{self, git};
use crate::command::{read, root};

const WAIVER: &str = "Release-note: none";

pub(super) fn run(base: Option<&str>, release: bool) -> Result<()> {
    let crates = crates::published()?;
    if let Some(base) = base {
        check_changes(&crates, &git::fork_point(base)?)?;
    }
    if release {
        let page = page(crates::version(&crates)?);
        ensure!(has_text(&page)?, "{page} must say what users gain and what they must change");
        println!("{page} is there.");
    }
    Ok(())
}

fn page(version: &Version) -> String {
    format!("docs/releases/{version}.md")
}

/// Whether the page is there, with more than headings and comments.
fn has_text(page: &str) -> Result<bool> {
    let text = fs::read_to_string(root().join(page)).unwrap_or_default();
    let frame = Regex::new(r"^\u{feff}?#.*|(?m)^#.*|(?s)<!--.*?-->")?;
    Ok(frame.replace_all(&text, "").chars().any(char::is_alphanumeric))
}

fn check_changes(crates: &[Crate], base: &str) -> Result<()> {
    let changed = git::changed_since(base)?;
    let mut sources = Vec::new();
    for file in changed.iter().filter(|file| is_source(crates, file.as_ref())) {
        let now = fs::read(root().join(file)).unwrap_or_default();
        let [old, new] = [git::text_at(base, file)?, String::from_utf8_lossy(&now).into_owned()];
        if code(file, old) != code(file, new) {
            sources.push(file.as_str());
        }
    }
    if sources.is_empty() {
        println!("No published crate's code has changed, so no note is needed.");
        return Ok(());
    }
    let messages = read(git("log --format=%B").arg(format!("{base}..HEAD")))?;
    if messages.lines().any(|line| line.trim().eq_ignore_ascii_case(WAIVER)) {
        println!("A commit says `{WAIVER}`.");
        return Ok(());
    }

    // A version that has its tag is out, and the coming one is a later one.
    let (current, tags) = (crates::version(crates)?, read(&mut git("tag --list"))?);
    let is_coming = |version: &Version| {
        version >= current && !tags.lines().any(|tag| tag == format!("v{version}"))
    };
    for file in &changed {
        let name = file.strip_prefix("docs/releases/").and_then(|name| name.strip_suffix(".md"));
        if name.and_then(|name| name.parse().ok()).is_some_and(|v| is_coming(&v)) && has_text(file)?
        {
            println!("{file} has changed with the code.");
            return Ok(());
        }
    }
    let wanted = match is_coming(current) {
        true => page(current),
        false => format!("a page under docs/releases/ for a version after {current}"),
    };
    anyhow::bail!(
        "code has changed with no release note:\n  {}\nSay in {wanted} what users gain and what \
         they must change. If that is nothing, put the line `{WAIVER}` in a commit's message.",
        sources.join("\n  ")
    )
}

fn is_source(crates: &[Crate], file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_test = name == "tests.rs" || name.ends_with("_tests.rs");
    !is_test && crates.iter().any(|one| file.starts_with(one.folder.join("src")))
}

/// What users would run of a file: for Rust, no comments, docs, layout or tests.
fn code(file: &str, text: String) -> String {
    let parsed = file.ends_with(".rs").then(|| syn::parse_file(&text).ok()).flatten();
    let Some(mut parsed) = parsed else { return text };
    parsed.items.retain(|item| {
        !without_docs(item.to_token_stream()).starts_with("# Bracket(cfg Parenthesis(test ) ) ")
    });
    without_docs(parsed.to_token_stream())
}

fn without_docs(tokens: TokenStream) -> String {
    let mut text = String::new();
    for token in tokens {
        let TokenTree::Group(group) = token else {
            text += &format!("{token} ");
            continue;
        };
        let inside = without_docs(group.stream());
        let is_doc = group.delimiter() == Delimiter::Bracket && inside.starts_with("doc ");
        match text.strip_suffix("# ").or(text.strip_suffix("# ! ")) {
            Some(before) if is_doc => text.truncate(before.len()),
            _ => text += &format!("{:?}({inside}) ", group.delimiter()),
        }
    }
    text
}
