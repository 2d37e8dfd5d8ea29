//! The soak under the simulator's different schedules, and with faults planted in its driver.
//!
//! These runs have one thread. The simulator takes what one thread has waited for as known to all,
//! so more threads would hide races.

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
fn programs_have_a_race_when_one_wait_in_each_does_nothing() {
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
        let skip_fills =
            || (1..20).for_each(|nth| sim.fail("cuMemsetD32Async", nth, CUresult::CUDA_SUCCESS));
        let plan = Plan { threads: 1, length: Length::Rounds(1), ..Plan::new(4) };
        let failures = Plan { sim: Some(sim), before_program: &skip_fills, ..plan }.run();
        assert!(failures.iter().any(|failure| failure.contains("wrong value")), "{failures:#?}");
    });
}
