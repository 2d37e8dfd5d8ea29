//! Reads the report of cargo-semver-checks, to learn which public items have broken.
//!
//! The tool has no output for programs. For each check that fails it prints:
//!
//! ```text
//! --- failure function_missing: pub fn removed or renamed ---
//!
//! Description:
//! ...
//! Failed in:
//!   function lamp::watts, previously in file src/lib.rs:3
//! ```

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use regex::Regex;

/// The words that the tool puts before an item's path, to say what kind of item it is.
const KINDS: &str = "associated|constant|enum|feature|field|function|macro|method|mod|static|struct|trait|type|union|variant";

/// The names of the broken items, without their modules: `watts`, `Bulb` or `Bulb::dim`.
///
/// Fails if `report` names none for some failed check, so that a new format cannot hide a break.
pub(super) fn broken_items(report: &str) -> Result<BTreeSet<String>> {
    // As in "field watts of struct Bulb".
    let member_first = Regex::new(r"(\w+) (?:of|in) (?:struct|trait|variant) ([\w:]+)")?;
    // As in "trait method <lamp::Light>::dim".
    let whole_path = Regex::new(&format!(r"^(?:(?i-u:{KINDS}) )*([^\s,]+)"))?;

    let mut items = BTreeSet::new();
    for failure in report.split("--- failure ").skip(1) {
        let (_, places) = failure.split_once("Failed in:\n").unwrap_or_default();
        let places = Vec::from_iter(places.lines().map_while(|line| line.strip_prefix("  ")));
        ensure!(!places.is_empty(), "a failed check names no item");
        for place in places {
            if let Some(found) = member_first.captures(place) {
                items.insert(format!("{}::{}", without_modules(&found[2]), &found[1]));
            } else {
                let found = whole_path.captures(place).context("a failed check names no item")?;
                items.insert(without_modules(&found[1]));
            }
        }
    }
    ensure!(!items.is_empty(), "it names no failed check");
    Ok(items)
}

/// Turns a path such as `lamp::parts::Bulb.watts` into `Bulb::watts`, by dropping the leading
/// segments that have no capital letter. The last segment always stays.
pub(super) fn without_modules(path: &str) -> String {
    let segments = Vec::from_iter(path.split([':', '.', '<', '>']).filter(|part| !part.is_empty()));
    let first_type = segments.iter().position(|segment| segment.contains(char::is_uppercase));
    segments[first_type.unwrap_or(segments.len().saturating_sub(1))..].join("::")
}
