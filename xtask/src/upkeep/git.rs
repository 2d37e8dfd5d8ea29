//! Asks git about the checkout.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{self, read, root};

pub(super) fn git(arguments: &str) -> Command {
    command::program("git", arguments)
}

/// The commit that `revision` names.
pub(super) fn commit(revision: &str) -> Result<String> {
    let mut parse = git("rev-parse --verify --quiet --end-of-options");
    let commit = read(parse.arg(format!("{revision}^{{commit}}"))).ok();
    let missing = || {
        format!(
            "`{revision}` is not a commit of this repository. A shallow clone needs a fetch first"
        )
    };
    Ok(commit.with_context(missing)?.trim().into())
}

/// The commit at which `HEAD` branched off from `revision`. Comparing with it ignores what has been
/// committed to `revision` since.
pub(super) fn fork_point(revision: &str) -> Result<String> {
    let found = read(git("merge-base HEAD").arg(commit(revision)?));
    Ok(found.with_context(|| format!("HEAD shares no history with `{revision}`"))?.trim().into())
}

/// Runs a command that prints paths separated by NUL bytes.
fn paths(command: &mut Command) -> Result<BTreeSet<String>> {
    Ok(read(command)?.split_terminator('\0').map(String::from).collect())
}

/// The files of the working tree that are not ignored, committed or not.
pub(super) fn files() -> Result<BTreeSet<String>> {
    let mut files = paths(&mut git("ls-files -z --cached --others --exclude-standard"))?;
    files.retain(|file| root().join(file).is_file());
    Ok(files)
}

/// The files in which the working tree differs from `commit`.
pub(super) fn changed_since(commit: &str) -> Result<BTreeSet<String>> {
    let mut changed = paths(git("diff -z --name-only --no-renames --relative").arg(commit))?;
    changed.extend(paths(&mut git("ls-files -z --others --exclude-standard"))?);
    Ok(changed)
}

/// The text of `file` at `commit`, or an empty string if the file did not exist then.
pub(super) fn text_at(commit: &str, file: &str) -> Result<String> {
    let shown = git("show").arg(format!("{commit}:./{file}")).output()?;
    Ok(String::from_utf8_lossy(&shown.stdout).into_owned())
}
