//! `cargo xtask package`.

use std::path::Path;

use anyhow::{Context, Result};

use super::crates::{self, Crate};
use super::files;
use super::first_program::{FirstProgram, new_project};
use super::git::{self, git};
use crate::command::{self, cargo, root};
use crate::{setup, simulator};

pub(super) fn run() -> Result<()> {
    let (crates, program) = (crates::published()?, FirstProgram::from_readme()?);
    program.crate_among(&crates)?;
    // Cargo's own check would take the siblings from its cache of an earlier packaging.
    let mut package = cargo("package --allow-dirty --no-verify --target-dir target");
    command::run(package.args(crates::package_arguments(&crates)))?;

    let outside = tempfile::tempdir()?;
    let outside = outside.path();
    let patches = unpack(&crates, &outside.join("packages"))?;
    let in_outside = |arguments, project: &str| {
        let mut command = cargo(arguments);
        command.current_dir(outside.join(project)).env("CARGO_TARGET_DIR", outside.join("target"));
        command
    };
    // One manifest depends on all, since only a workspace's root can patch.
    let everything = crates.iter().map(|one| format!("{} = \"={}\"\n", one.package, one.version));
    new_project(&outside.join("all"), &format!("{}{patches}", String::from_iter(everything)), "")?;
    command::run(in_outside("build", "all").args(crates::package_arguments(&crates)))
        .context("the packages do not build")?;

    let machine = setup::for_programs()?;
    let driver = if machine.has_gpu { None } else { Some(simulator::build()?) };
    let url = snapshot(&outside.join("repository"))?;
    for (project, dependencies) in [
        ("the packages", format!("{}\n{patches}", program.dependency)),
        ("git", format!("{} = {{ git = {url:?} }}", program.package)),
    ] {
        new_project(&outside.join(project), &dependencies, &program.source)?;
        let mut run = machine.with_nvrtc(in_outside("run", project));
        command::run(run.envs(driver.iter().map(|library| (simulator::DRIVER, library))))
            .with_context(|| format!("the README's first program fails from {project}"))?;
        println!("The README's first program runs from {project}.");
    }
    Ok(())
}

/// Unpacks the packages into `folder`, and returns the part of a manifest that puts them in the
/// registry's place.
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
        // A hook's variables would lead git back to the checkout.
        let mut git = git(step);
        git.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE").env_remove("GIT_WORK_TREE");
        command::run(git.current_dir(folder))?;
    }
    Ok(format!("file://{}", folder.display()))
}
