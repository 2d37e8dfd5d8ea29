//! `cargo xtask layers`: checks how the modules of each crate depend on each other.
//!
//! The check reads source code with `syn` and does not compile it. It therefore sees every path
//! that a file spells out, but not which file defines a method that the file calls. It skips
//! tests, generated code and the bodies of exported macros.

mod parse;
mod resolve;
mod rules;

use anyhow::{Result, ensure};

use super::crates;

/// Checks the library and the programs of every package, or only of the package `only`, which is
/// given by its name or its folder.
pub(super) fn run(only: Option<&str>) -> Result<()> {
    let mut packages = crates::all()?;
    if let Some(name) = only {
        packages.retain(|package| package.package == name || package.folder.ends_with(name));
        ensure!(!packages.is_empty(), "the workspace has no crate called `{name}`");
    }
    let mut count = 0;
    for root_file in packages.iter().flat_map(|package| &package.root_files) {
        for violation in rules::violations(&parse::Tree::read(root_file)?) {
            println!("{violation}");
            count += 1;
        }
    }
    ensure!(count == 0, "the module rules in docs/contributing.md are broken in {count} places");
    println!("Every module uses only the layers below it.");
    Ok(())
}
