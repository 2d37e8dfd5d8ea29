//! Turns the README and `docs` into HTML pages. Each file or folder of the repository that they
//! link to gets a page too.
//!
//! In this file a "path" is relative to the repository, and a "page" is relative to the site.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use html_escape::encode_text;
use pulldown_cmark::{CodeBlockKind, CowStr, Event, Options, Parser, Tag, TagEnd, TextMergeStream};

use super::links;
use crate::command::root;
use crate::upkeep::crates::Crate;
use crate::upkeep::{files, git};

const FRONT_PAGE: &str = "README.md";

/// The folder of the site that holds rustdoc's pages.
pub(super) const REFERENCE_FOLDER: &str = "reference";

struct Guide {
    /// All of the repository's files and folders.
    paths: BTreeSet<String>,
    /// The paths that get a page, whether or not it is written yet.
    included: BTreeSet<String>,
    /// The included paths whose pages are still to be written.
    queue: Vec<String>,
    problems: Vec<String>,
}

/// Writes the pages into `site`. Returns a message for each link to a path that does not exist.
pub(super) fn write(site: &Path, crates: &[Crate]) -> Result<Vec<String>> {
    let files = git::files()?;
    let is_guide_page = |file: &&String| file.starts_with("docs/") && file.ends_with(".md");
    let mut queue = Vec::from_iter(files.iter().filter(is_guide_page).cloned());
    queue.push(FRONT_PAGE.into());
    let paths = files.iter().flat_map(|file| Path::new(file).ancestors());
    let mut guide = Guide {
        paths: paths.map(|path| path.display().to_string()).collect(),
        included: queue.iter().cloned().collect(),
        queue,
        problems: Vec::new(),
    };

    while let Some(path) = guide.queue.pop() {
        let source = root().join(&path);
        let page = page_of(&path);
        let body = if source.is_dir() {
            guide.folder(&path)?
        } else if path.ends_with(".md") {
            guide.markdown(&path, &page)?
        } else if page != path {
            let text = encode_text(&files::read(&source)?).into_owned();
            format!("<h1>{}</h1>\n<pre>{text}</pre>", encode_text(&path))
        } else {
            files::copy(&source, &site.join(page))?;
            continue;
        };
        files::write(&site.join(&page), whole_page(&path, &page, &body, crates))?;
    }
    files::write(&site.join("guide.css"), include_str!("guide.css"))?;
    Ok(guide.problems)
}

/// The page that shows `path`. Pictures and binary files are copied, and keep their names.
fn page_of(path: &str) -> String {
    let source = root().join(path);
    if path == FRONT_PAGE || path.is_empty() {
        "index.html".into()
    } else if source.is_dir() {
        format!("{path}/index.html")
    } else if let Some(name) = path.strip_suffix(".md") {
        format!("{name}.html")
    } else if path.ends_with(".svg") || fs::read_to_string(source).is_err() {
        path.into()
    } else {
        format!("{path}.html")
    }
}

/// The relative URL of the top of the site, as seen from `page`.
fn url_of_top(page: &str) -> String {
    "../".repeat(page.matches('/').count())
}

/// Puts the head and the navigation bar around `body`.
fn whole_page(path: &str, page: &str, body: &str, crates: &[Crate]) -> String {
    let top = url_of_top(page);
    let title = encode_text(path.trim_end_matches(".md"));
    let reference = String::from_iter(crates.iter().rev().map(|Crate { library, .. }| {
        format!("<a href=\"{top}{REFERENCE_FOLDER}/{library}/index.html\">{library}</a>")
    }));
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n<title>{title}</title>\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <link rel=\"stylesheet\" href=\"{top}guide.css\">\n\
         <nav><a href=\"{top}index.html\">Guide</a>{reference}</nav>\n<main>\n{body}</main>\n"
    )
}

impl Guide {
    /// Includes `path` in the site, and returns its URL as seen from `page`.
    fn include(&mut self, page: &str, path: &str) -> String {
        if !path.is_empty() && self.included.insert(path.into()) {
            self.queue.push(path.into());
        }
        format!("{}{}", url_of_top(page), page_of(path))
    }

    /// Renders a folder as a list of its entries, followed by its README if it has one.
    fn folder(&mut self, path: &str) -> Result<String> {
        let page = page_of(path);
        let is_inside = |other: &&String| Path::new(other).parent() == Some(path.as_ref());
        let mut body = format!("<h1>{}</h1>\n<ul>\n", encode_text(path));
        for entry in Vec::from_iter(self.paths.iter().filter(is_inside).cloned()) {
            let name = encode_text(&entry[path.len() + 1..]);
            body += &format!("<li><a href=\"{}\">{name}</a></li>\n", self.include(&page, &entry));
        }
        body += "</ul>\n";
        let readme = format!("{path}/README.md");
        if self.paths.contains(&readme) {
            body += &self.markdown(&readme, &page)?;
        }
        Ok(body)
    }

    /// Renders the Markdown file `path` for `page`, with anchors on its headings.
    fn markdown(&mut self, path: &str, page: &str) -> Result<String> {
        let text = files::read(&root().join(path))?;
        let parser = Parser::new_ext(text.trim_start_matches('\u{feff}'), Options::ENABLE_TABLES);
        let mut events = Vec::from_iter(TextMergeStream::new(parser));
        let mut anchors = BTreeSet::new();
        for index in 0..events.len() {
            let (event, after) = events[index..].split_first_mut().expect("the index is in range");
            match event {
                Event::Start(Tag::Heading { id, .. }) => *id = Some(anchor(after, &mut anchors)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. })
                    if !links::is_external(dest_url) =>
                {
                    *dest_url = self.translate_link(path, page, dest_url).into();
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(tags)))
                    if tags.starts_with("rust") =>
                {
                    if let Some(Event::Text(code)) = after.first_mut() {
                        *code = without_hidden_lines(code).into();
                    }
                }
                _ => {}
            }
        }
        let mut html = String::new();
        pulldown_cmark::html::push_html(&mut html, events.into_iter());
        Ok(html)
    }

    /// Translates a link in the file `from` into a URL that works on `page`.
    fn translate_link(&mut self, from: &str, page: &str, url: &str) -> String {
        let (path, anchor) = links::resolve(from, url);
        let Some(path) = path.filter(|path| self.paths.contains(path)) else {
            self.problems.push(format!("{from} links to {url}, which is missing"));
            return String::new();
        };
        let target = self.include(page, &path);
        if anchor.is_empty() { target } else { format!("{target}#{anchor}") }
    }
}

/// Leaves out the lines that rustdoc hides, which are there only to make an example run as a test.
fn without_hidden_lines(code: &str) -> String {
    let is_hidden = |line: &str| line.trim() == "#" || line.trim_start().starts_with("# ");
    code.split_inclusive('\n').filter(|line| !is_hidden(line)).collect()
}

/// The anchor that GitHub gives a heading. `events` starts with the heading's text, and `taken`
/// holds the anchors of the earlier headings.
fn anchor(events: &[Event], taken: &mut BTreeSet<String>) -> CowStr<'static> {
    let inside = events.iter().take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
    let words = String::from_iter(inside.filter_map(|event| match event {
        Event::Text(text) | Event::Code(text) => Some(text.to_lowercase()),
        _ => None,
    }));
    let is_dropped = |letter: char| !letter.is_alphanumeric() && !"-_".contains(letter);
    let plain = words.replace(' ', "-").replace(is_dropped, "");
    let mut anchor = plain.clone();
    let mut repeats = 0;
    while !taken.insert(anchor.clone()) {
        repeats += 1;
        anchor = format!("{plain}-{repeats}");
    }
    anchor.into()
}
