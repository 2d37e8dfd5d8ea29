//! Checks that every link within the site leads to a file and an anchor that exist.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use regex::Regex;

use crate::upkeep::files;

/// Whether `url` leaves the site. Such links are not followed.
pub(super) fn is_external(url: &str) -> bool {
    ["http://", "https://", "mailto:", "javascript:"].iter().any(|scheme| url.starts_with(scheme))
}

/// Resolves a relative `url` on the page `from`. Returns the path from the top of the site, and the
/// anchor, which may be empty. The path is `None` if the URL leads above the top.
pub(super) fn resolve<'a>(from: &str, url: &'a str) -> (Option<String>, &'a str) {
    let (path, anchor) = url.split_once('#').unwrap_or((url, ""));
    let mut parts = Vec::from_iter(from.split('/'));
    if !path.is_empty() {
        parts.pop();
    }
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part != ".." {
            parts.push(part);
        } else if parts.pop().is_none() {
            return (None, anchor);
        }
    }
    (Some(parts.join("/")), anchor)
}

struct Page {
    links: BTreeSet<String>,
    anchors: BTreeSet<String>,
    /// The URL that the page redirects to. Rustdoc writes such a page under the private path of an
    /// item that is re-exported.
    redirect: Option<String>,
}

/// Returns a message for each link to a file or an anchor that `site` lacks.
pub(super) fn broken(site: &Path) -> Result<Vec<String>> {
    let link = Regex::new(r#"<(?:a|img) [^>]*?\b(?:href|src)="([^"]*)""#)?;
    let anchor = Regex::new(r#" id="?([^" >]+)"#)?;
    let redirect = Regex::new(r#"<meta http-equiv="refresh" content="0;URL=([^"]*)""#)?;
    let mut pages = BTreeMap::new();
    for file in files::under(site)? {
        let is_page = file.extension().is_some_and(|extension| extension == "html");
        let text = if is_page { files::read(&file)? } else { String::new() };
        let matches = |pattern: &Regex| {
            BTreeSet::from_iter(pattern.captures_iter(&text).map(|found| found[1].to_owned()))
        };
        let page = Page {
            links: matches(&link),
            anchors: matches(&anchor),
            redirect: matches(&redirect).pop_first(),
        };
        pages.insert(file.strip_prefix(site)?.display().to_string(), page);
    }

    // Finds the page that a link leads to, through at most one redirect.
    let follow = |from: &str, url: &str| {
        let path = resolve(from, url).0?;
        let page = pages.get(&path)?;
        match &page.redirect {
            Some(redirect) => pages.get(&resolve(&path, redirect).0?),
            None => Some(page),
        }
    };
    let mut problems = Vec::new();
    for (from, page) in &pages {
        for url in page.links.iter().filter(|url| !is_external(url)) {
            let (_, anchor) = resolve(from, url);
            let problem = match follow(from, url) {
                Some(target) if target.has_anchor(anchor) => continue,
                Some(_) => "has no such anchor",
                None => "is missing",
            };
            problems.push(format!("{from} links to {url}, which {problem}"));
        }
    }
    Ok(problems)
}

impl Page {
    fn has_anchor(&self, anchor: &str) -> bool {
        // Rustdoc links to a range of source lines as `#10-20`, and has an anchor for each line.
        let has_line = |line: &str| line.parse::<u32>().is_ok() && self.anchors.contains(line);
        anchor.is_empty() || self.anchors.contains(anchor) || anchor.split('-').all(has_line)
    }
}
