//! Measurements that are made on this library's pool alone, with no peer to compare it with.

use std::hint::black_box;
use std::iter;
use std::time::Instant;

use cuda_core::{Device, Pool, Stream};
use fastrand::Rng;

use super::contestants::OurPool;
use super::logs::{Allocator, LOGS, Script, complete, replay};
use super::report::Row;
use crate::contest::{OURS, median};
use crate::setup::Result;

/// Makes each measurement whose name `is_selected` accepts.
pub(super) fn run(
    device: &Device,
    streams: &[Stream],
    is_selected: &dyn Fn(&str) -> bool,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let name = "miss in a full pool";
    if is_selected(name) {
        rows.push(failed_allocation(name, device, &streams[0])?);
    }
    for (log_name, log) in LOGS {
        let name = format!("tightest limit, {log_name}");
        if is_selected(&name) {
            rows.push(tightest_limit(&name, device, streams, &Script::from_log(log)?)?);
        }
    }
    let name = "drift";
    if is_selected(name) {
        rows.push(drift(name, device, streams)?);
    }
    Ok(rows)
}

/// Times an allocation that fails although half of the pool is free, because each hole is too
/// small.
fn failed_allocation(name: &str, device: &Device, stream: &Stream) -> Result<Row> {
    const BLOCK_SIZE: usize = 4 << 10;
    const PASSES: usize = 21;
    const FAILURES_PER_PASS: u32 = 10_000;

    let pool = <OurPool>::new(device, Some(256 << 20))?;
    let blocks = Vec::from_iter(iter::from_fn(|| pool.allocate(stream, BLOCK_SIZE)));
    let mut live = Vec::new();
    for (index, block) in blocks.into_iter().enumerate() {
        if index % 2 == 0 {
            pool.free(stream, block, BLOCK_SIZE);
        } else {
            live.push(block);
        }
    }

    let mut times = Vec::new();
    for _ in 0..PASSES {
        let start = Instant::now();
        for _ in 0..FAILURES_PER_PASS {
            assert!(pool.allocate(stream, black_box(2 * BLOCK_SIZE)).is_none());
        }
        times.push(start.elapsed().as_secs_f64() * 1e9 / f64::from(FAILURES_PER_PASS));
    }

    for block in live {
        pool.free(stream, block, BLOCK_SIZE);
    }
    Ok(Row { nanoseconds: median(times), ..Row::new(name, OURS) })
}

/// Finds the lowest limit under which a pool completes `log`, in steps of 1% of its peak live
/// bytes.
fn tightest_limit(name: &str, device: &Device, streams: &[Stream], log: &Script) -> Result<Row> {
    for percent in 101..300 {
        let pool = Pool::builder(device).limit(log.peak_live / 100 * percent).build()?;
        if complete(&pool, streams, log, 1).is_ok() {
            let remapped = pool.statistics().remapped_bytes as f64 / log.peak_live as f64;
            return Ok(Row {
                footprint: Some(percent as f64 / 100.0),
                note: format!("remapped {remapped:.1} times peak live"),
                ..Row::new(name, OURS)
            });
        }
    }
    Err("the log does not complete under any limit below three times its peak".into())
}

/// Shows whether the pool gets slower or larger over ten million operations on four streams.
///
/// The row has the time and the footprint of the last million, and its note has those of each.
fn drift(name: &str, device: &Device, streams: &[Stream]) -> Result<Row> {
    let pool = <OurPool>::new(device, None)?;
    let mut rng = Rng::with_seed(1);
    let mut script = Script::default();
    // The script's slots that are in use, from the oldest block to the youngest.
    let mut live = Vec::new();
    let mut blocks = Vec::new();
    let mut row = Row::new(name, OURS);
    for _ in 0..10 {
        script.ops.clear();
        while script.ops.len() < 1_000_000 {
            // Allocations and frees are equally likely when 2,000 blocks are live.
            if rng.usize(..4000) >= live.len() {
                // Sizes go from 256 bytes to 32 MiB, and each power of two is equally likely.
                let size = (256.0 * (17.0 * rng.f64()).exp2()) as usize;
                live.push(script.allocate(rng.usize(..4), size));
            } else {
                // Most blocks are freed soon, and a few live very long.
                let age = (rng.f64().powi(8) * live.len() as f64) as usize;
                script.free(live.remove(live.len() - 1 - age));
            }
        }
        blocks.resize_with(script.slots.len(), || None);

        let start = Instant::now();
        replay(&pool, streams, &mut blocks, &script.ops)?;
        let nanoseconds = start.elapsed().as_secs_f64() * 1e9 / script.ops.len() as f64;
        let footprint = pool.0.statistics().held_bytes as f64 / script.peak_live as f64;
        row.nanoseconds = Some(nanoseconds);
        row.footprint = Some(footprint);
        row.note += &format!("{nanoseconds:.0}/{footprint:.2} ");
    }
    for block in blocks.into_iter().flatten() {
        pool.free(&streams[0], block, 0);
    }
    Ok(row)
}
