//! `cargo xtask doc`: builds the guide and the API reference as one site, and checks it.

mod aliases;
mod guide;
mod links;

use anyhow::{Result, ensure};

use self::guide::REFERENCE_FOLDER;
use super::{crates, files, rustdoc};
use crate::command::{self, root};

pub(super) fn run() -> Result<()> {
    let crates = crates::published()?;
    let site = root().join("target/site");
    command::remove_folder(&site)?;
    command::remove_folder(&rustdoc::output())?;
    for krate in &crates {
        rustdoc::pages(krate)?;
    }
    for page in files::under(&rustdoc::output())? {
        files::copy(
            &page,
            &site.join(REFERENCE_FOLDER).join(page.strip_prefix(rustdoc::output())?),
        )?;
    }

    let mut problems = guide::write(&site, &crates)?;
    problems.extend(links::broken(&site)?);
    problems.extend(aliases::missing(&crates)?);
    ensure!(problems.is_empty(), "the docs have problems:\n  {}", problems.join("\n  "));
    println!("Wrote {}", site.join("index.html").display());
    Ok(())
}
