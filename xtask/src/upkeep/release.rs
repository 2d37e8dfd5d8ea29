//! `cargo xtask release`: checks that a tagged commit can be released, and can publish it.

use anyhow::{Result, ensure};

use super::release_page::{self, Pages};
use super::{crates, git, notes, package, semver};
use crate::command::{self, cargo};

pub(super) fn run(tag: &str, publish: bool) -> Result<()> {
    let crates = crates::published()?;
    let version = crates::version(&crates)?;
    ensure!(tag == format!("v{version}"), "the tag is {tag}, but the crates are at {version}");
    ensure!(
        git::commit(tag)? == git::commit("HEAD")?,
        "{tag} is not the commit that is checked out"
    );
    let changed = Vec::from_iter(git::changed_since("HEAD")?);
    ensure!(changed.is_empty(), "these are not committed: {}", changed.join(", "));

    notes::check_current_page(&crates)?;
    let released = release_page::tagged_versions("--merged HEAD")?;
    if let Some(previous) = released.range(..version).next_back() {
        semver::check(&format!("v{previous}"), &Pages::only(version))?;
    }
    package::run()?;

    if publish {
        return command::run(cargo("publish --locked").args(crates::package_arguments(&crates)));
    }
    println!("{tag} is ready. With --publish, this would have published it.");
    Ok(())
}
