//! Compares this library's pool with RMM's allocators, PyTorch's and the driver's pool, by
//! replaying the same allocations and frees on each.

mod comparison;
mod contestants;
mod device_time;
#[path = "../../../tests/support/families.rs"]
mod families;
#[path = "../../../tests/support/logs.rs"]
mod logs;
mod pool_only;
mod report;
mod workloads;

pub(crate) use device_time::{copy_speed, independent_streams};
pub(crate) use report::{Row, print};

use crate::setup::{Result, Setup};

/// Runs each workload whose name `is_selected` accepts.
pub(crate) fn run(setup: &Setup, is_selected: &dyn Fn(&str) -> bool) -> Result<Vec<Row>> {
    // The streams outlive every allocator, because some peers use a stream until they are
    // destroyed.
    let mut streams = Vec::new();
    for _ in 0..workloads::MAX_STREAMS {
        streams.push(setup.device.new_stream()?);
    }

    let mut rows = Vec::new();
    let mut shims = None;
    for workload in &workloads::all()? {
        if is_selected(&workload.name) {
            let shims = shims.get_or_insert_with(contestants::Shims::load);
            let run = if workload.includes_waits {
                comparison::run::<true>
            } else {
                comparison::run::<false>
            };
            rows.extend(run(setup, shims, &streams, workload)?);
        }
    }
    rows.extend(pool_only::run(&setup.device, &streams, is_selected)?);
    Ok(rows)
}
