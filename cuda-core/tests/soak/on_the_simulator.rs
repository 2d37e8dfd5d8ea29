//! Runs the soak under several of the simulator's schedules, and shows that it detects bugs that
//! are planted in the driver.
//!
//! These runs have one thread. Once any thread has waited for some work, the simulator treats that
//! work as finished for all threads, so more threads would hide races.

use cuda_sim::{CUresult, Machine};

use crate::assert_passes;
use crate::runner::{Length, Plan};

#[test]
fn programs_have_no_race_under_any_schedule() {
    for seed in 0..4 {
        Machine::new().seed(seed).recycle_handles().run(|sim| {
            let length = Length::Rounds(4);
            assert_passes(Plan { sim: Some(sim), threads: 1, length, ..Plan::new(10 + seed) });
        });
    }
}

#[test]
fn a_wait_that_does_nothing_is_reported_as_a_race() {
    Machine::new().seed(1).run(|sim| {
        let plan = Plan {
            sim: Some(sim),
            threads: 1,
            operations: 50,
            length: Length::Rounds(12),
            forgets: true,
            before_program: &|| sim.fail("cuStreamWaitEvent", 1, CUresult::CUDA_SUCCESS),
            ..Plan::new(3)
        };
        let failures = plan.run();
        assert!(failures.iter().any(|failure| failure.contains("Race: ")), "{failures:#?}");
    });
}

#[test]
fn a_fill_that_does_nothing_is_reported_as_a_wrong_value() {
    Machine::new().run(|sim| {
        let skip_fills = || {
            for nth in 1..20 {
                sim.fail("cuMemsetD32Async", nth, CUresult::CUDA_SUCCESS);
            }
        };
        let plan = Plan { threads: 1, length: Length::Rounds(1), ..Plan::new(4) };
        let failures = Plan { sim: Some(sim), before_program: &skip_fills, ..plan }.run();
        assert!(failures.iter().any(|failure| failure.contains("wrong value")), "{failures:#?}");
    });
}
