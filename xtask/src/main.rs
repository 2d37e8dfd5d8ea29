//! The workspace's own tasks, one to a file.

mod bundle;
mod command;
mod demo;
mod peers;
mod setup;
mod simulator;
mod test;
#[cfg(feature = "upkeep")]
mod upkeep;
mod wheels;

use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tasks of the cuda-core workspace")]
enum Task {
    /// Run the demo, on the simulator if there is no GPU
    Demo,
    /// Run every test on the simulator, and on the GPU too if there is one
    Test,
    /// Fetch what the tests need, so that plain `cargo test` works
    Setup,
    /// Run .ci/run: every check that needs no GPU and no base revision
    Ci,
    /// Write target/bundle: tests, examples and benchmarks for a GPU machine with no Rust
    Bundle {
        /// Then run all of it here, saving the figures in target/bench.json
        #[arg(long)]
        run: bool,
    },
    #[command(flatten)]
    Upkeep(Upkeep),
}

#[derive(Subcommand)]
enum Upkeep {
    /// Regenerate the bindings in cuda-sys from the pinned headers
    Regen(Check),
    /// List each crate's public API under api/
    Stubs(Check),
    /// Draw docs/performance.svg from docs/performance.json
    Chart(Check),
    /// Build the guide and the reference as target/site, and check its links
    Doc,
    /// Check that modules use only lower layers, and that no files form a cycle
    Layers {
        /// Check only this crate, given by its name or its folder
        #[arg(value_name = "CRATE")]
        only: Option<String>,
    },
    /// Check that changes have a release note
    #[group(required = true)]
    Notes {
        /// Fail if a published crate's source has changed since REV, and the coming page has not
        #[arg(long, value_name = "REV")]
        base: Option<String>,
        /// Fail unless the current version has a page
        #[arg(long)]
        release: bool,
    },
    /// Check with cargo-semver-checks that no public API has broken
    Semver {
        /// The revision to compare with
        #[arg(long, value_name = "REV")]
        base: String,
    },
    /// Package every crate, and run the first program from the packages and from git
    Package,
    /// Check that the tagged commit can be released
    Release {
        /// Such as v0.1.0
        tag: String,
        /// Then publish every crate
        #[arg(long)]
        publish: bool,
    },
    /// Time cold builds of a new project on the facade, and of one on cudarc
    BuildTime,
}

#[derive(clap::Args, Clone, Copy)]
struct Check {
    /// Write nothing, and fail with the difference if the files are stale
    #[arg(long)]
    check: bool,
}

fn run(task: Task) -> Result<()> {
    command::find_root()?;
    match task {
        Task::Demo => demo::run(),
        Task::Test => test::run(),
        Task::Setup => setup::for_tests().map(drop),
        Task::Ci => command::run(&mut Command::new(command::root().join(".ci/run"))),
        Task::Bundle { run } => bundle::run(run),
        #[cfg(feature = "upkeep")]
        Task::Upkeep(task) => upkeep::run(task),
        #[cfg(not(feature = "upkeep"))]
        Task::Upkeep(_) => {
            use std::os::unix::process::CommandExt;
            let mut again = command::cargo("run --quiet --package xtask --features upkeep --");
            Err(again.args(std::env::args_os().skip(1)).exec().into())
        }
    }
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
