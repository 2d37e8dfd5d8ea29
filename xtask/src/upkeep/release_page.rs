//! The pages in `docs/releases`, which tell users what each version changes.

use std::collections::BTreeSet;
use std::fs;

use anyhow::Result;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use regex::Regex;
use semver::Version;

use super::git::{self, git};
use crate::command::{read, root};

/// The heading of the table that lists breaks of the public API.
pub(super) const API_HEADING: &str = "API changes";

/// The page of `version`, relative to the workspace.
pub(super) fn path(version: &Version) -> String {
    format!("docs/releases/{version}.md")
}

fn version_of(path: &str) -> Option<Version> {
    path.strip_prefix("docs/releases/")?.strip_suffix(".md")?.parse().ok()
}

/// The text of a page, or an empty string if it does not exist.
fn text(page: &str) -> String {
    fs::read_to_string(root().join(page)).unwrap_or_default()
}

/// The versions that have a tag, among the tags that `git tag` lists when given `filter`.
pub(super) fn tagged_versions(filter: &str) -> Result<BTreeSet<Version>> {
    let tags = read(&mut git(&format!("tag --list {filter}")))?;
    Ok(tags.lines().filter_map(|tag| tag.strip_prefix('v')?.parse().ok()).collect())
}

/// The pages on which a change can be described.
pub(super) struct Pages {
    /// The pages that exist, relative to the workspace.
    pub(super) paths: Vec<String>,
    /// Tells a contributor which page to edit.
    pub(super) description: String,
}

impl Pages {
    pub(super) fn only(version: &Version) -> Self {
        Self { paths: vec![path(version)], description: path(version) }
    }

    /// The pages of the versions from `current` on that have no tag, and so are not released yet.
    pub(super) fn unreleased(current: &Version) -> Result<Self> {
        let released = tagged_versions("")?;
        let is_unreleased = |version: &Version| version >= current && !released.contains(version);
        let versions = git::files()?.into_iter().filter_map(|file| version_of(&file));
        let versions = BTreeSet::from_iter(versions.filter(is_unreleased));
        let description = match versions.last() {
            Some(latest) => path(latest),
            None if is_unreleased(current) => path(current),
            None => format!("a page under docs/releases/ for a version after {current}"),
        };
        Ok(Self { paths: versions.iter().map(path).collect(), description })
    }
}

/// Whether `page` exists, and has more than headings and comments.
pub(super) fn has_text(page: &str) -> Result<bool> {
    let heading_or_comment = Regex::new(r"^\u{feff}?#.*|(?m)^#.*|(?s)<!--.*?-->")?;
    Ok(heading_or_comment.replace_all(&text(page), "").chars().any(char::is_alphanumeric))
}

/// The items that `page` lists as broken, with an upgrade step.
///
/// These are the code spans in the first column of a table under [`API_HEADING`], in the rows whose
/// other columns are not empty.
pub(super) fn listed_breaks(page: &str) -> Vec<String> {
    let text = text(page);
    let mut events = Parser::new_ext(&text, Options::ENABLE_TABLES);
    let mut is_under_heading = false;
    let mut listed = Vec::new();
    while let Some(event) = events.next() {
        match event {
            Event::Start(Tag::Heading { .. }) => {
                is_under_heading = events.next() == Some(Event::Text(API_HEADING.into()));
            }
            Event::Start(Tag::TableRow) if is_under_heading => {
                let items = Vec::from_iter(until(&mut events, TagEnd::TableCell));
                let mut step = until(&mut events, TagEnd::TableRow);
                if step.any(|event| matches!(event, Event::Text(_) | Event::Code(_))) {
                    listed.extend(items.into_iter().filter_map(|event| match event {
                        Event::Code(item) => Some(item.into_string()),
                        _ => None,
                    }));
                }
            }
            _ => {}
        }
    }
    listed
}

fn until<'a>(events: &mut Parser<'a>, end: TagEnd) -> impl Iterator<Item = Event<'a>> {
    events.take_while(move |event| *event != Event::End(end))
}
