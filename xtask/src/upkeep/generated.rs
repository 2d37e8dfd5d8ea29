//! Writes the generated files that are committed, or checks that they are up to date.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, ensure};
use similar::TextDiff;

use super::files;
use crate::command::root;
use crate::options::Check;

/// Brings the files of `task` up to date. With `check`, prints the difference and fails instead.
///
/// `wanted` maps each path, relative to the workspace, to its text. Any other file in
/// `owned_folder` is stale, and is removed.
pub(super) fn update_or_check(
    task: &str,
    wanted: BTreeMap<String, String>,
    owned_folder: Option<&str>,
    Check { check }: Check,
) -> Result<()> {
    let mut paths = BTreeSet::from_iter(wanted.keys().cloned());
    if let Some(folder) = owned_folder {
        for file in files::under(&root().join(folder))? {
            paths.insert(file.strip_prefix(root())?.display().to_string());
        }
    }

    let mut stale = 0;
    for path in &paths {
        let file = root().join(path);
        let old = fs::read(&file).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let new = wanted.get(path).map(String::as_str);
        if old.as_deref() == new {
            continue;
        }
        stale += 1;
        if check {
            print_difference(path, old.as_deref(), new);
        } else if let Some(text) = new {
            files::write(&file, text)?;
        } else {
            fs::remove_file(&file)?;
        }
    }
    let total = paths.len();
    ensure!(!check || stale == 0, "{stale} of {total} files are stale: run `cargo xtask {task}`");
    println!("{task}: {stale} of {total} files were stale.");
    Ok(())
}

/// Prints a unified diff. `None` stands for a file that does not exist.
fn print_difference(path: &str, old: Option<&str>, new: Option<&str>) {
    let name = |text: Option<&str>| if text.is_some() { path } else { "/dev/null" };
    let diff = TextDiff::from_lines(old.unwrap_or(""), new.unwrap_or(""));
    print!("--- {}\n+++ {}\n{}", name(old), name(new), diff.unified_diff());
}
