//! Random programs have no race, and would if the library left out a wait.

use cuda_sim::{CUresult, Machine, Sim};

use crate::programs;

fn audit(sim: &Sim) -> Result<(), String> {
    sim.take_reports().first().map_or(Ok(()), |report| Err(report.to_string()))
}

#[test]
fn random_programs_have_no_race_under_any_schedule() {
    for seed in 0..4 {
        Machine::new()
            .seed(seed)
            .recycle_handles()
            .run(|sim| programs::run(true, || audit(sim)).unwrap());
    }
}

#[test]
fn they_fail_when_one_wait_in_each_does_nothing() {
    Machine::new().seed(1).run(|sim| {
        // Some of the shorter programs would kill the context.
        let failure = programs::run(false, || {
            sim.fail("cuStreamWaitEvent", 1, CUresult::CUDA_SUCCESS);
            audit(sim)
        });
        assert!(failure.unwrap_err().to_string().contains("Race: "));
    });
}
