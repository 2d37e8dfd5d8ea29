//! The workspace's own tasks, one to a file.

mod command;
#[cfg(feature = "regen")]
mod regen;
mod wheels;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tasks of the cuda-core workspace")]
enum Task {
    /// Regenerate the bindings in cuda-sys from the pinned headers
    Regen,
}

fn main() -> Result<()> {
    match Task::parse() {
        #[cfg(feature = "regen")]
        Task::Regen => regen::run(),
        #[cfg(not(feature = "regen"))]
        Task::Regen => command::run(&mut command::cargo("run -p xtask --features regen -- regen")),
    }
}
