//! `cargo xtask package`: checks that the crates work outside the checkout, as users get them.

use std::path::Path;

use anyhow::{Context, Result};

use super::crates::{self, Crate};
use super::files;
use super::first_program::{FirstProgram, new_project};
use super::git::{self, git};
use crate::command::{self, cargo, root};
use crate::{setup, simulator};

pub(super) fn run() -> Result<()> {
    let crates = crates::published()?;
    let program = FirstProgram::from_readme(&crates)?;
    // The packages are built below. Cargo's own verification would take each crate's siblings from
    // its cache, which may hold an earlier package of the same version.
    let mut package = cargo("package --allow-dirty --no-verify --target-dir target");
    command::run(package.args(crates::package_arguments(&crates)))?;

    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    let patches = unpack(&crates, &scratch.join("packages"))?;
    let cargo_in = |project: &str, arguments| {
        let mut command = cargo(arguments);
        command.current_dir(scratch.join(project)).env("CARGO_TARGET_DIR", scratch.join("target"));
        command
    };
    // Only a workspace's root can have `[patch]`, so build all packages through one new project.
    let all_dependencies = String::from_iter(crates.iter().map(registry_dependency));
    new_project(&scratch.join("all"), &format!("{all_dependencies}{patches}"), "")?;
    command::run(cargo_in("all", "build").args(crates::package_arguments(&crates)))
        .context("the packages do not build")?;

    let machine = setup::for_programs()?;
    let simulator = if machine.has_gpu { None } else { Some(simulator::build(&machine)?) };
    let url = snapshot(&scratch.join("repository"))?;
    for (origin, dependencies) in [
        ("the packages", registry_dependency(program.dependency) + &patches),
        ("git", format!("{} = {{ git = {url:?} }}", program.dependency.package)),
    ] {
        new_project(&scratch.join(origin), &dependencies, &program.source)?;
        let mut run = machine.with_nvrtc(cargo_in(origin, "run"));
        if let Some(library) = &simulator {
            run.env(simulator::DRIVER_VARIABLE, library);
        }
        command::run(&mut run)
            .with_context(|| format!("the README's first program fails from {origin}"))?;
        println!("The README's first program runs from {origin}.");
    }
    Ok(())
}

/// The line of a manifest that asks the registry for exactly this version of the crate.
fn registry_dependency(krate: &Crate) -> String {
    format!("{} = \"={}\"\n", krate.package, krate.version)
}

/// Unpacks the packages into `folder`, and returns a `[patch]` table that makes cargo use them in
/// place of the registry.
fn unpack(crates: &[Crate], folder: &Path) -> Result<String> {
    std::fs::create_dir(folder)?;
    let mut patches = String::from("[patch.crates-io]\n");
    for Crate { package, version, .. } in crates {
        let archive = format!("-xzf target/package/{package}-{version}.crate -C");
        command::run(command::program("tar", &archive).arg(folder))?;
        let path = folder.join(format!("{package}-{version}"));
        patches += &format!("{package} = {{ path = {path:?} }}\n");
    }
    Ok(patches)
}

/// Commits the working tree to a new repository in `folder`, and returns its URL.
fn snapshot(folder: &Path) -> Result<String> {
    for file in git::files()? {
        files::copy(&root().join(&file), &folder.join(&file))?;
    }
    let commit = "-c user.name=xtask -c user.email= -c commit.gpgsign=false commit -qnm Snapshot";
    for step in ["init --quiet --initial-branch main", "add --all --force", commit] {
        // In a git hook these variables are set, and would point git back at the checkout.
        let mut git = git(step);
        git.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").env_remove("GIT_WORK_TREE");
        command::run(git.current_dir(folder))?;
    }
    Ok(format!("file://{}", folder.display()))
}
