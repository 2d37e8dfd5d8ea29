//! What only our pool is measured on.

use std::hint::black_box;
use std::time::Instant;

use cuda_core::{Device, Pool, Stream};
use fastrand::Rng;

use super::contestants::Ours;
use super::logs::{Allocator, LOGS, Script, complete, replay};
use super::{Row, median};
use crate::Result;
use crate::contest::OURS;

pub(super) fn run(
    device: &Device,
    streams: &[Stream],
    is_picked: &dyn Fn(&str) -> bool,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut enter = |work: String, measure: &dyn Fn(Row) -> Result<Row>| {
        if is_picked(&work) {
            rows.push(measure(Row::new(&work, OURS))?);
        }
        Result::Ok(())
    };
    enter("miss in a full pool".into(), &|row| miss(device, &streams[0], row))?;
    for (name, log) in LOGS {
        let search = |row| tightest_limit(device, streams, &Script::from_log(log)?, row);
        enter(format!("tightest limit, {name}"), &search)?;
    }
    enter("drift".into(), &|row| drift(device, streams, row))?;
    Ok(rows)
}

/// Half of the pool is free, in holes that are too small.
fn miss(device: &Device, stream: &Stream, row: Row) -> Result<Row> {
    const MISSES: u32 = 10_000;
    let (pool, size) = (Ours::new(device, Some(256 << 20))?, 4 << 10);
    let blocks = Vec::from_iter(std::iter::from_fn(|| pool.allocate(stream, size)));
    let (holes, live): (Vec<_>, Vec<_>) =
        blocks.into_iter().enumerate().partition(|(at, _)| at % 2 == 0);
    holes.into_iter().for_each(|(_, block)| pool.free(stream, block, size));
    let pass = |_| {
        let start = Instant::now();
        (0..MISSES).for_each(|_| assert!(pool.allocate(stream, black_box(2 * size)).is_none()));
        start.elapsed().as_secs_f64() * 1e9 / f64::from(MISSES)
    };
    let nanoseconds = median((0..21).map(pass).collect());
    live.into_iter().for_each(|(_, block)| pool.free(stream, block, size));
    Ok(Row { nanoseconds, ..row })
}

/// The lowest limit, in steps of 1% of peak live, under which the log completes.
fn tightest_limit(device: &Device, streams: &[Stream], log: &Script, row: Row) -> Result<Row> {
    for percent in 101..300 {
        let pool = Pool::builder(device).limit(log.peak_live / 100 * percent).build()?;
        if complete(&pool, streams, log, 1).is_ok() {
            let remapped = pool.statistics().remapped_bytes as f64 / log.peak_live as f64;
            let note = format!("remapped {remapped:.1} times peak live");
            return Ok(Row { footprint: Some(percent as f64 / 100.0), note, ..row });
        }
    }
    Err("no limit would do".into())
}

/// Ten million operations on four streams, with sizes from 256 bytes to 32 MiB, each power of two
/// as likely as any other. About 2,000 blocks are live. Most die young, and a few live very long.
fn drift(device: &Device, streams: &[Stream], row: Row) -> Result<Row> {
    let (pool, mut random) = (Ours::new(device, None)?, Rng::with_seed(1));
    let (mut script, mut live, mut slots) = (Script::default(), Vec::new(), Vec::new());
    let mut tenths = Vec::new();
    for _ in 0..10 {
        script.ops.clear();
        while script.ops.len() < 1_000_000 {
            if random.usize(..4000) >= live.len() {
                let size = (256.0 * (17.0 * random.f64()).exp2()) as usize;
                live.push(script.allocate(random.usize(..4), size));
            } else {
                let age = (random.f64().powi(8) * live.len() as f64) as usize;
                script.free(live.remove(live.len() - 1 - age));
            }
        }
        slots.resize_with(script.slots.len(), || None);
        let start = Instant::now();
        replay(&pool, streams, &mut slots, &script.ops)?;
        let nanoseconds = start.elapsed().as_secs_f64() * 1e9 / script.ops.len() as f64;
        tenths.push((nanoseconds, pool.0.statistics().held_bytes as f64 / script.peak_live as f64));
    }
    slots.into_iter().flatten().for_each(|block| pool.free(&streams[0], block, 0));
    let note = String::from_iter(tenths.iter().map(|(time, held)| format!("{time:.0}/{held:.2} ")));
    Ok(Row { nanoseconds: Some(tenths[9].0), footprint: Some(tenths[9].1), note, ..row })
}
