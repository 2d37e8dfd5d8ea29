//! The README and `docs` as pages, with the files and folders of the repository that they link to.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use html_escape::encode_text;
use pulldown_cmark::{CowStr, Event, Options, Parser, Tag, TagEnd};

use super::{REFERENCE, links};
use crate::command::root;
use crate::upkeep::crates::Crate;
use crate::upkeep::{files, git};

const FRONT: &str = "README.md";

struct Guide {
    /// The repository's files and folders.
    paths: BTreeSet<String>,
    /// Those that the site has or is to have, and those of them that are still to be written.
    wanted: BTreeSet<String>,
    left: Vec<String>,
    faults: Vec<String>,
}

/// Writes the pages into `site`, and returns a line for each link to what the repository lacks.
pub(super) fn write(site: &Path, crates: &[Crate]) -> Result<Vec<String>> {
    let files = git::files()?;
    let is_page = |file: &&String| file.starts_with("docs/") && file.ends_with(".md");
    let left = Vec::from_iter(files.iter().filter(is_page).cloned().chain([FRONT.into()]));
    let paths = files.iter().flat_map(|file| Path::new(file).ancestors());
    let paths = paths.map(|path| path.display().to_string()).collect();
    let mut guide = Guide { paths, wanted: left.iter().cloned().collect(), left, faults: vec![] };

    while let Some(path) = guide.left.pop() {
        let (from, page) = (root().join(&path), page_of(&path));
        let body = if from.is_dir() {
            guide.folder(&path)?
        } else if path.ends_with(".md") {
            guide.markdown(&path, &page)?
        } else if page != path {
            let text = encode_text(&files::read(&from)?).into_owned();
            format!("<h1>{}</h1>\n<pre>{text}</pre>", encode_text(&path))
        } else {
            files::copy(&from, &site.join(page))?;
            continue;
        };
        files::write(&site.join(&page), frame(&path, &page, &body, crates))?;
    }
    files::write(&site.join("guide.css"), include_str!("guide.css"))?;
    Ok(guide.faults)
}

/// Where the site has what is at `path` in the repository. Pictures and binaries stay as they are.
fn page_of(path: &str) -> String {
    let from = root().join(path);
    match path.strip_suffix(".md") {
        _ if path == FRONT || path.is_empty() => "index.html".into(),
        _ if from.is_dir() => format!("{path}/index.html"),
        Some(name) => format!("{name}.html"),
        None if path.ends_with(".svg") || fs::read_to_string(from).is_err() => path.into(),
        None => format!("{path}.html"),
    }
}

/// The way from `page` to the top of the site.
fn to_top(page: &str) -> String {
    "../".repeat(page.matches('/').count())
}

fn frame(path: &str, page: &str, body: &str, crates: &[Crate]) -> String {
    let (top, title) = (to_top(page), encode_text(path.trim_end_matches(".md")));
    let reference = String::from_iter(crates.iter().rev().map(|Crate { library, .. }| {
        format!("<a href=\"{top}{REFERENCE}/{library}/index.html\">{library}</a>")
    }));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>{title}</title>\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <link rel=\"stylesheet\" href=\"{top}guide.css\">\n\
         <nav><a href=\"{top}index.html\">Guide</a>{reference}</nav>\n<main>\n{body}</main>\n"
    )
}

impl Guide {
    /// The URL on `page` for `path`, which the site is then to have.
    fn url(&mut self, page: &str, path: &str) -> String {
        if !path.is_empty() && self.wanted.insert(path.into()) {
            self.left.push(path.into());
        }
        format!("{}{}", to_top(page), page_of(path))
    }

    /// What is in it, and its README.
    fn folder(&mut self, path: &str) -> Result<String> {
        let (page, readme) = (page_of(path), format!("{path}/README.md"));
        let is_inside = |other: &&String| Path::new(other).parent() == Some(path.as_ref());
        let mut body = format!("<h1>{}</h1>\n<ul>\n", encode_text(path));
        for entry in Vec::from_iter(self.paths.iter().filter(is_inside).cloned()) {
            let name = encode_text(&entry[path.len() + 1..]);
            body += &format!("<li><a href=\"{}\">{name}</a></li>\n", self.url(&page, &entry));
        }
        body += "</ul>\n";
        if self.paths.contains(&readme) {
            body += &self.markdown(&readme, &page)?;
        }
        Ok(body)
    }

    fn markdown(&mut self, path: &str, page: &str) -> Result<String> {
        let text = files::read(&root().join(path))?;
        let parser = Parser::new_ext(text.trim_start_matches('\u{feff}'), Options::ENABLE_TABLES);
        let (mut events, mut anchors) = (Vec::from_iter(parser), BTreeSet::new());
        for index in 0..events.len() {
            let (event, after) = events[index..].split_first_mut().expect("it is in range");
            match event {
                Event::Start(Tag::Heading { id, .. }) => *id = Some(anchor(after, &mut anchors)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. })
                    if !links::is_external(dest_url) =>
                {
                    *dest_url = self.link(path, page, dest_url).into();
                }
                _ => {}
            }
        }
        let mut html = String::new();
        pulldown_cmark::html::push_html(&mut html, events.into_iter());
        Ok(html)
    }

    /// The URL on `page` for one that the file `from` has.
    fn link(&mut self, from: &str, page: &str, url: &str) -> String {
        let (path, anchor) = links::resolve(from, url);
        let Some(path) = path.filter(|path| self.paths.contains(path)) else {
            self.faults.push(format!("{from} links to {url}, which is missing"));
            return String::new();
        };
        self.url(page, &path) + if anchor.is_empty() { "" } else { "#" } + anchor
    }
}

/// The anchor that GitHub gives the heading whose words `events` start with.
fn anchor(events: &[Event], taken: &mut BTreeSet<String>) -> CowStr<'static> {
    let inside = events.iter().take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
    let words = String::from_iter(inside.filter_map(|event| match event {
        Event::Text(text) | Event::Code(text) => Some(text.to_lowercase()),
        _ => None,
    }));
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter);
    let plain = words.replace(' ', "-").replace(is_dropped, "");
    let mut names = [plain.clone()].into_iter().chain((1..).map(|n| format!("{plain}-{n}")));
    names.find(|name| taken.insert(name.clone())).expect("there is no last number").into()
}
