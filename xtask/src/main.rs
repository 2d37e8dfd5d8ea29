//! The workspace's own tasks, one to a file.

mod bundle;
mod command;
mod demo;
mod peers;
#[cfg(feature = "regen")]
mod regen;
mod setup;
mod simulator;
mod test;
mod wheels;

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Tasks of the cuda-core workspace")]
enum Task {
    /// Run the demo, on the simulator if there is no GPU
    Demo,
    /// Run every test on the simulator, and on the GPU too if there is one
    Test,
    /// Fetch what the tests need, so that plain `cargo test` works
    Setup,
    /// Write target/bundle: tests, examples and benchmarks for a GPU machine with no Rust
    Bundle,
    /// Regenerate the bindings in cuda-sys from the pinned headers
    Regen,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test => test::run(),
        Task::Setup => setup::for_tests().map(drop),
        Task::Bundle => bundle::run(),
        #[cfg(feature = "regen")]
        Task::Regen => regen::run(),
        #[cfg(not(feature = "regen"))]
        Task::Regen => command::run(&mut command::cargo("run -p xtask --features regen -- regen")),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
