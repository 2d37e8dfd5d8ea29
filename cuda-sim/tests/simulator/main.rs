//! Tests of what only the simulator does: reporting planted bugs, and being controlled by a test.

#[macro_use]
#[path = "../support/raw.rs"]
mod raw;

#[path = "../support/images.rs"]
mod images;

mod control;
mod misuse;
mod process;
mod races;
mod textures;

use cuda_sim::{Machine, Report, ReportKind, Sim};

/// Runs `test` twice: with the schedule that runs work as late as possible, and with the one that
/// runs it earliest. The machine has two devices, and device 0 is current.
fn on_each_schedule(test: impl Fn(&Sim)) {
    for seed in [0, 1] {
        Machine::new().devices(2).seed(seed).run(|sim| {
            raw::make_current(0);
            test(sim);
        });
    }
}

/// Asserts that there is exactly one new report, which is of this `kind` and contains each of
/// `words`.
#[track_caller]
fn assert_reports(sim: &Sim, kind: ReportKind, words: &[&str]) {
    let reports = sim.take_reports();
    assert_eq!(Vec::from_iter(reports.iter().map(Report::kind)), [kind], "{reports:#?}");
    for word in words {
        assert!(reports[0].to_string().contains(word), "no `{word}` in: {}", reports[0]);
    }
}
