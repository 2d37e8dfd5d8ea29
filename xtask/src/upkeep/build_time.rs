//! `cargo xtask build-time`: compares the time of a first build with that of cudarc.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;

use super::crates;
use super::first_program::{FirstProgram, new_project};
use crate::command::{self, cargo, root};

const CUDARC: &str = r#"cudarc = { version = "=0.19.10", default-features = false, features = [
    "std", "driver", "nvrtc", "dynamic-loading", "cuda-13000"] }"#;

const ROUNDS: usize = 3;

pub(super) fn run() -> Result<()> {
    let crates = crates::published()?;
    let program = FirstProgram::from_readme(&crates)?;
    let scratch = tempfile::tempdir()?;
    let our_project = scratch.path().join("ours");
    let peer_project = scratch.path().join("cudarc");
    let folder = root().join(&program.dependency.folder);
    let package = &program.dependency.package;
    let our_dependency = format!("{package} = {{ path = {folder:?} }}");
    for (project, dependency) in [(&our_project, our_dependency.as_str()), (&peer_project, CUDARC)]
    {
        new_project(project, dependency, "fn main() {}")?;
        command::run(cargo("fetch --quiet").current_dir(project))?;
    }

    println!("{:24}{package:>12}{:>12}{:>8}", "median seconds", "cudarc", "ratio");
    for build in ["build", "build --release"] {
        let mut our_times = Vec::new();
        let mut peer_times = Vec::new();
        for _ in 0..ROUNDS {
            our_times.push(time_cold_build(build, &our_project)?);
            peer_times.push(time_cold_build(build, &peer_project)?);
        }
        let ours = median(our_times);
        let peer = median(peer_times);
        println!("cargo {build:18}{ours:12.1}{peer:12.1}{:8.2}", ours / peer);
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The seconds that the cargo command `build` takes in `project`, from an empty target folder.
fn time_cold_build(build: &str, project: &Path) -> Result<f64> {
    let target = project.join("target");
    command::remove_folder(&target)?;
    let mut build = cargo(&format!("{build} --quiet --offline"));
    // Cargo builds path dependencies incrementally, but not those from a registry, so turn that off
    // for a fair comparison. Turn off compiler caches such as sccache too.
    build.env("CARGO_INCREMENTAL", "0").env("RUSTC_WRAPPER", "").env("CARGO_TARGET_DIR", target);
    let start = Instant::now();
    command::run(build.current_dir(project))?;
    Ok(start.elapsed().as_secs_f64())
}
