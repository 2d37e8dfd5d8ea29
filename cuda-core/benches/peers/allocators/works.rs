//! The operations that all contestants run.

use std::ops::Range;
use std::{env, fs};

use fastrand::Rng;

use super::logs::{LOGS, Script};
use crate::Result;

pub(super) const MOST_STREAMS: usize = 128;
const MIB: usize = 1 << 20;

pub(super) struct Work {
    pub(super) name: String,
    /// It leaves nothing live.
    pub(super) script: Script,
    /// The operations that count. The others set the scene and clear it.
    pub(super) timed: Range<usize>,
    /// How many threads run it at once, each on a stream of its own.
    pub(super) threads: usize,
    /// If so, each pass gets a new allocator with this initial size and limit. PyTorch sits out.
    pub(super) capacity: Option<usize>,
    /// Whether the streams have unfinished work throughout.
    pub(super) is_busy: bool,
    /// Whether RMM sits out, because it would take minutes.
    pub(super) is_too_long_for_rmm: bool,
}

/// `write` gets a script, and returns the range that is timed.
fn work(
    name: impl Into<String>,
    write: impl FnOnce(&mut Script, &mut Rng) -> Range<usize>,
) -> Work {
    let mut script = Script::default();
    let timed = write(&mut script, &mut Rng::with_seed(1));
    script.free_all();
    let (threads, capacity, is_busy, is_too_long_for_rmm) = (1, None, false, false);
    Work { name: name.into(), script, timed, threads, capacity, is_busy, is_too_long_for_rmm }
}

fn timed(script: &mut Script, write: impl FnOnce(&mut Script)) -> Range<usize> {
    let start = script.ops.len();
    write(script);
    start..script.ops.len()
}

fn log(name: &str, compressed: &[u8]) -> Result<Work> {
    let log = Script::from_log(compressed)?;
    Ok(work(format!("log {name}"), |script, _| timed(script, |script| *script = log)))
}

fn pairs(script: &mut Script, mut size: impl FnMut() -> usize) -> Range<usize> {
    timed(script, |script| {
        for _ in 0..20_000 {
            let slot = script.allocate(0, size());
            script.free(slot);
        }
    })
}

fn pair() -> Work {
    work("pair of 1 MiB", |script, _| pairs(script, || MIB))
}

/// Keeps `count` blocks live, and replaces a random one 30,000 times.
fn churn(count: usize, largest: usize, streams: usize) -> Work {
    let on = if streams > 1 { format!(", {streams} streams") } else { String::new() };
    work(format!("churn {count} x {} KiB{on}", largest >> 10), |script, random| {
        let add = |script: &mut Script, random: &mut Rng| {
            script.allocate(random.usize(..streams), random.usize(1..=largest))
        };
        let mut live = Vec::from_iter((0..count).map(|_| add(script, random)));
        timed(script, |script| {
            for _ in 0..30_000 {
                let victim = random.usize(..count);
                script.free(live[victim]);
                live[victim] = add(script, random);
            }
        })
    })
}

fn on_threads(work: Work) -> Work {
    Work { name: format!("8 threads, {}", work.name), threads: 8, ..work }
}

/// Allocates and frees among `count` free blocks that live ones keep apart.
fn holes(count: usize, largest: usize) -> Work {
    let work = work(format!("holes {count} x {largest} B"), |script, random| {
        let holes = Vec::from_iter((0..count).map(|_| {
            let hole = script.allocate(0, random.usize(1..=largest));
            script.allocate(0, 256);
            hole
        }));
        holes.into_iter().for_each(|hole| script.free(hole));
        pairs(script, || random.usize(1..=largest))
    });
    Work { is_too_long_for_rmm: count > 10_000, ..work }
}

/// Frees every other block of one size in random order, and takes the holes again.
fn making_holes(count: usize) -> Work {
    let work = work(format!("make and fill {count} holes"), |script, random| {
        let mut holes = Vec::from_iter((0..2 * count).map(|_| script.allocate(0, 512)));
        holes.retain(|slot| slot % 2 == 0);
        random.shuffle(&mut holes);
        timed(script, |script| {
            holes.into_iter().for_each(|hole| script.free(hole));
            (0..count).for_each(|_| _ = script.allocate(0, 512));
        })
    });
    Work { is_too_long_for_rmm: count > 10_000, ..work }
}

/// 73% of the steps allocate, unless that would pass the budget. The others free a random block.
fn random_sizes(largest: usize) -> Work {
    work(format!("random up to {} MiB", largest / MIB), |script, random| {
        timed(script, |script| {
            let mut live = Vec::new();
            for _ in 0..20_000 {
                let size = random.usize(1..=largest);
                if live.is_empty() || (random.u8(..100) < 73 && script.live + size <= 16_000 * MIB)
                {
                    live.push(script.allocate(0, size));
                } else {
                    script.free(live.swap_remove(random.usize(..live.len())));
                }
            }
            script.free_all();
        })
    })
}

/// In a full pool, stream 0 takes `count` runs of `length` free blocks each, which `owners` other
/// streams have freed in turn.
fn take(name: String, count: usize, length: usize, owners: usize) -> Work {
    let work = work(name, |script, _| {
        let mut blocks = Vec::new();
        for _ in 0..count {
            for _ in 0..length {
                blocks.push(script.allocate(1 + blocks.len() % owners, 2 * MIB));
            }
            script.allocate(1 + (blocks.len() - 1) % owners, 2 * MIB);
        }
        blocks.into_iter().for_each(|block| script.free(block));
        timed(script, |script| (0..count).for_each(|_| _ = script.allocate(0, length * 2 * MIB)))
    });
    Work { capacity: Some(work.script.peak_live), ..work }
}

pub(super) fn all() -> Result<Vec<Work>> {
    let mut works =
        LOGS.iter().map(|(name, bytes)| log(name, bytes)).collect::<Result<Vec<_>>>()?;
    if let Some(file) = env::var_os("BENCH_LOG") {
        works.push(log("from BENCH_LOG", &fs::read(file)?)?);
    }
    works.extend([churn(1000, 4 * MIB, 1), churn(30_000, MIB / 4, 1), churn(1000, 4 * MIB, 8)]);
    works.extend([pair(), on_threads(pair()), on_threads(churn(100, 4 * MIB, 1))]);
    works.extend([1, 64, 1024].map(|largest| random_sizes(largest * MIB)));
    works.extend([1000, 65_536, 100_000].map(|count| holes(count, 64 << 10)));
    works.extend([holes(65_536, 256), making_holes(1000), making_holes(100_000)]);
    for (is_busy, state) in [(false, "idle"), (true, "busy")] {
        let blocks =
            [1, 16, MOST_STREAMS].map(|n| take(format!("take from {n} {state}"), 128, 1, n));
        let runs = [2, 16].map(|n| take(format!("take a run of {n} {state}"), 32, n, n));
        works.extend(blocks.into_iter().chain(runs).map(|work| Work { is_busy, ..work }));
    }
    Ok(works)
}
