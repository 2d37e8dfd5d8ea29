//! What only the simulator does: catching planted bugs, and being controlled by a test.

#[macro_use]
#[path = "../support/raw.rs"]
mod raw;

mod control;
mod misuse;
mod races;
mod verdicts;

use cuda_sim::{Machine, Report, ReportKind, Sim};

/// Runs `test` with device 0 of two current, under the laziest and the most eager schedule.
fn on_each_schedule(test: impl Fn(&Sim)) {
    for seed in [0, 1] {
        Machine::new().devices(2).seed(seed).run(|sim| {
            raw::open(0);
            test(sim);
        });
    }
}

/// Asserts that there is one new report, which is of this `kind` and has each of `words`.
#[track_caller]
fn assert_reports(sim: &Sim, kind: ReportKind, words: &[&str]) {
    let reports = sim.take_reports();
    assert_eq!(Vec::from_iter(reports.iter().map(Report::kind)), [kind], "{reports:#?}");
    for word in words {
        assert!(reports[0].to_string().contains(word), "no `{word}` in: {}", reports[0]);
    }
}
