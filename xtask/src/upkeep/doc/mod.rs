//! `cargo xtask doc`.

mod aliases;
mod guide;
mod links;

use anyhow::{Result, ensure};

use super::{crates, files, rustdoc};
use crate::command::{self, root};

/// Where the crates' pages are in the site.
const REFERENCE: &str = "reference";

pub(super) fn run() -> Result<()> {
    let (crates, site) = (crates::published()?, root().join("target/site"));
    command::clear(&site)?;
    command::clear(&rustdoc::output())?;
    crates.iter().try_for_each(rustdoc::pages)?;
    for page in files::under(&rustdoc::output())? {
        files::copy(&page, &site.join(REFERENCE).join(page.strip_prefix(rustdoc::output())?))?;
    }

    let mut faults = guide::write(&site, &crates)?;
    faults.extend(links::broken(&site)?);
    faults.extend(aliases::missing(&crates)?);
    ensure!(faults.is_empty(), "the docs have faults:\n  {}", faults.join("\n  "));
    println!("Wrote {}", site.join("index.html").display());
    Ok(())
}
