//! The soak: seeded random programs that use the public API on many threads and streams, with every
//! value checked against a model on the CPU.
//!
//! It runs on the driver in `CUDA_CORE_DRIVER`, or else on the simulator. These variables change
//! the test `random_programs_match_the_model`:
//!
//! | variable | meaning |
//! |---|---|
//! | `SOAK_SECONDS` | runs for this long, with a new seed each time |
//! | `SOAK_SEED` | the seed of the run. It fixes the programs, but not their interleaving |
//! | `SOAK_PROGRAM` | runs only the program with this seed, which a failure prints |
//!
//! [`runner`] runs [`program`]s, which are made of [`operations`]. Many of those queue some
//! [`work`] on [`memory`], and apply the same work to the [`model`].

mod container;
mod dice;
mod failure;
mod journal;
mod kernels;
mod leaks;
mod memory;
mod model;
mod on_the_simulator;
mod operations;
mod program;
mod resources;
mod runner;
mod self_test;
mod waiting;
mod work;
mod world;

use std::env;
use std::time::Duration;

use cuda_sim::{Machine, Sim};

use crate::runner::{Length, Plan};

fn number_in(variable: &str) -> Option<u64> {
    let text = env::var(variable).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, but is {text:?}")))
}

/// Runs `test` in a process of its own, so that no other test changes what the process holds.
fn on_either_driver(test: impl FnOnce(Option<&Sim>)) {
    if env::var_os("CUDA_CORE_DRIVER").is_none_or(|driver| driver.is_empty()) {
        Machine::new().run(|sim| test(Some(sim)));
    } else if number_in("SOAK_SECONDS").is_some() {
        // An isolated process would show nothing of a long run until it had ended.
        test(None);
    } else {
        cuda_sim::isolate(&[], || test(None));
    }
}

#[track_caller]
fn assert_passes(plan: Plan) {
    let failures = plan.run();
    assert!(failures.is_empty(), "the soak failed: {failures:#?}");
}

#[test]
fn random_programs_match_the_model() {
    on_either_driver(|sim| {
        let seconds = number_in("SOAK_SECONDS");
        let default_seed = if seconds.is_some() { fastrand::u32(..).into() } else { 1 };
        let mut plan = Plan { sim, ..Plan::new(number_in("SOAK_SEED").unwrap_or(default_seed)) };
        if let Some(seed) = number_in("SOAK_PROGRAM") {
            plan = Plan { length: Length::Program(seed), threads: 1, ..plan };
        } else if let Some(seconds) = seconds {
            plan.length = Length::Time(Duration::from_secs(seconds));
        }
        assert_passes(plan);
    });
}

#[test]
fn forgetting_buffers_graphs_and_streams_changes_no_value() {
    on_either_driver(|sim| {
        assert_passes(Plan {
            sim,
            forgets: true,
            threads: 2,
            length: Length::Rounds(2),
            ..Plan::new(2)
        });
    });
}
