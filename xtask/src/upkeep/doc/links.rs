//! Checks the links of a site.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use regex::Regex;

use crate::upkeep::files;

/// Whether `url` leaves the site. Such links are not followed.
pub(super) fn is_external(url: &str) -> bool {
    ["http://", "https://", "mailto:", "javascript:"].iter().any(|scheme| url.starts_with(scheme))
}

/// The path from the top that `url` on the page `from` leads to, and its anchor. There is no path
/// if it leads above the top.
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
    /// Rustdoc leaves such a page where a private module has a public item.
    redirect: Option<String>,
}

/// A line for each link to a file or an anchor that `site` lacks.
pub(super) fn broken(site: &Path) -> Result<Vec<String>> {
    let link = Regex::new(r#"<(?:a|img) [^>]*?\b(?:href|src)="([^"]*)""#)?;
    let anchor = Regex::new(r#" id="?([^" >]+)"#)?;
    let redirect = Regex::new(r#"<meta http-equiv="refresh" content="0;URL=([^"]*)""#)?;
    let mut pages = BTreeMap::new();
    for file in files::under(site)? {
        let is_page = file.extension().is_some_and(|extension| extension == "html");
        let text = if is_page { files::read(&file)? } else { String::new() };
        let all = |pattern: &Regex| {
            BTreeSet::from_iter(pattern.captures_iter(&text).map(|found| found[1].to_owned()))
        };
        let page =
            Page { links: all(&link), anchors: all(&anchor), redirect: all(&redirect).pop_first() };
        pages.insert(file.strip_prefix(site)?.display().to_string(), page);
    }
    let find = |from: &str, url: &str| pages.get_key_value(&resolve(from, url).0?);

    let mut faults = Vec::new();
    for (from, page) in &pages {
        for url in page.links.iter().filter(|url| !is_external(url)) {
            let target = find(from, url).and_then(|(path, target)| match &target.redirect {
                Some(onwards) => Some(find(path, onwards)?.1),
                None => Some(target),
            });
            let fault = match target {
                Some(target) if target.has(resolve(from, url).1) => continue,
                Some(_) => "has no such anchor",
                None => "is missing",
            };
            faults.push(format!("{from} links to {url}, which {fault}"));
        }
    }
    Ok(faults)
}

impl Page {
    fn has(&self, anchor: &str) -> bool {
        let has_line = |line: &str| line.parse::<u32>().is_ok() && self.anchors.contains(line);
        let has_lines = || anchor.split('-').all(has_line);
        anchor.is_empty() || self.anchors.contains(anchor) || has_lines()
    }
}
