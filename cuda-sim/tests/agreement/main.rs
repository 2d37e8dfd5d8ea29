//! Raw calls to which the simulator and a real driver give the same answers. They run on the driver
//! in `CUDA_CORE_DRIVER`, or else on the simulator, where its reports are checked too.

#[macro_use]
#[path = "../support/raw.rs"]
mod raw;

mod capture;
mod contexts;
mod controls;
mod graphs;
mod host_and_shared;
mod kernels;
mod memory;

use cuda_sim::{Machine, ReportKind};

/// Runs `test` in a process of its own, with device 0 current. `reported` has each kind of report
/// that the simulator must make of it, in the order of their first ones.
fn agree(reported: &[ReportKind], test: impl FnOnce()) {
    let test = || {
        raw::open(0);
        test();
    };
    let driver = std::env::var("CUDA_CORE_DRIVER").unwrap_or_default();
    if !driver.is_empty() && !driver.ends_with("libcuda_sim.so") {
        return cuda_sim::isolate(&[], test);
    }
    Machine::new().strict(false).run(|sim| {
        test();
        let mut kinds = Vec::from_iter(sim.take_reports().iter().map(|report| report.kind()));
        kinds.dedup();
        assert_eq!(kinds, reported);
    });
}
