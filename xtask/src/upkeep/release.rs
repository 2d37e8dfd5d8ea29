//! `cargo xtask release`.

use anyhow::{Result, ensure};

use super::git::{self, git};
use super::{crates, notes, package, semver};
use crate::command::{self, cargo, read};

pub(super) fn run(tag: &str, publishes: bool) -> Result<()> {
    let crates = crates::published()?;
    let version = crates::version(&crates)?;
    ensure!(tag == format!("v{version}"), "the tag is {tag}, but the crates are at {version}");
    ensure!(
        git::commit(tag)? == git::commit("HEAD")?,
        "{tag} is not the commit that is checked out"
    );
    let changed = Vec::from_iter(git::changed_since("HEAD")?);
    ensure!(changed.is_empty(), "these are not committed: {}", changed.join(", "));

    notes::run(None, true)?;
    let tags = read(&mut git("tag --merged HEAD"))?;
    let versions = tags.lines().filter_map(|tag| tag.strip_prefix('v')?.parse().ok());
    if let Some(last) = versions.filter(|other: &::semver::Version| other < version).max() {
        semver::run(&format!("v{last}"))?;
    }
    package::run()?;

    if publishes {
        return command::run(cargo("publish --locked").args(crates::package_arguments(&crates)));
    }
    println!("{tag} is ready. With --publish, this would have published it.");
    Ok(())
}
