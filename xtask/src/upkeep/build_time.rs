//! `cargo xtask build-time`.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use super::crates;
use super::first_program::{FirstProgram, new_project};
use crate::command::{self, cargo, root};

const PEER: &str = r#"cudarc = { version = "=0.19.10", default-features = false, features = [
    "std", "driver", "nvrtc", "dynamic-loading", "cuda-13000"] }"#;

const ROUNDS: usize = 3;

pub(super) fn run() -> Result<()> {
    let (program, crates) = (FirstProgram::from_readme()?, crates::published()?);
    let facade = root().join(&program.crate_among(&crates)?.folder);
    let outside = tempfile::tempdir()?;
    let projects = ["ours", "cudarc"].map(|name| outside.path().join(name));
    let ours = format!("{} = {{ path = {facade:?} }}", program.package);
    for (project, dependency) in projects.iter().zip([&ours, PEER]) {
        new_project(project, dependency, "fn main() {}")?;
        command::run(cargo("fetch --quiet").current_dir(project))?;
    }

    println!("{:24}{:>12}{:>12}{:>8}", "median seconds", program.package, "cudarc", "ratio");
    for build in ["build", "build --release"] {
        let mut times = [[0.0; ROUNDS]; 2];
        for round in 0..ROUNDS {
            for (times, project) in times.iter_mut().zip(&projects) {
                times[round] = time_from_cold(build, project)?;
            }
        }
        let [ours, peer] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("cargo {build:18}{ours:12.1}{peer:12.1}{:8.2}", ours / peer);
    }
    Ok(())
}

fn time_from_cold(build: &str, project: &Path) -> Result<f64> {
    let target = project.join("target");
    command::clear(&target)?;
    let mut build = cargo(&format!("{build} --quiet --offline"));
    // A dependency from a registry is not built incrementally, and no cache may serve either.
    build.env("CARGO_INCREMENTAL", "0").env("RUSTC_WRAPPER", "").env("CARGO_TARGET_DIR", target);
    let start = Instant::now();
    command::run(build.current_dir(project))?;
    Ok(start.elapsed().as_secs_f64())
}
