//! Files that a task makes and that are committed: writing them, or checking that they are fresh.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use anyhow::{Result, ensure};
use similar::TextDiff;

use super::files;
use crate::Check;
use crate::command::root;

/// `wanted` has the text for each path from the root. The `task` owns all that is in `folder`, so
/// any other file there goes.
pub(super) fn settle(
    task: &str,
    wanted: BTreeMap<String, String>,
    folder: Option<&str>,
    Check { check }: Check,
) -> Result<()> {
    let mut paths = BTreeSet::from_iter(wanted.keys().cloned());
    if let Some(folder) = folder {
        for file in files::under(&root().join(folder))? {
            paths.insert(file.strip_prefix(root())?.display().to_string());
        }
    }

    let mut stale = 0;
    for path in &paths {
        let file = root().join(path);
        let found = fs::read(&file).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let (found, wanted) = (found.as_ref(), wanted.get(path));
        if found == wanted {
            continue;
        }
        stale += 1;
        if check {
            let [old, new] = [found, wanted].map(|text| text.map_or("", String::as_str));
            let name = |text: Option<_>| text.map_or("/dev/null", |_| path);
            let diff = TextDiff::from_lines(old, new);
            print!("--- {}\n+++ {}\n{}", name(found), name(wanted), diff.unified_diff());
        } else if let Some(text) = wanted {
            files::write(&file, text)?;
        } else {
            fs::remove_file(&file)?;
        }
    }
    let all = paths.len();
    ensure!(!check || stale == 0, "{stale} of {all} files are stale: run `cargo xtask {task}`");
    println!("{task}: {stale} of {all} files were stale.");
    Ok(())
}
