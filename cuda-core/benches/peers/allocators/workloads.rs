//! The sequences of allocations and frees that every allocator replays.

use std::ops::Range;
use std::{env, fs};

use fastrand::Rng;

use super::families;
use super::logs::{LOGS, Script};
use crate::setup::Result;

const MIB: usize = 1 << 20;
/// The most streams that another stream takes memory from in one workload.
const MAX_OWNERS: usize = 128;
/// The most streams that a workload uses.
pub(super) const MAX_STREAMS: usize = MAX_OWNERS + 1;
/// With more free blocks than this, RMM would take minutes.
const MAX_HOLES_FOR_RMM: usize = 10_000;

/// The members of each generated family that are compared.
const FAMILY_SEEDS: Range<u64> = 0..4;

pub(super) struct Workload {
    pub(super) name: String,
    /// The operations. By their end, every block has been freed.
    pub(super) script: Script,
    /// The operations that are timed. Those before them prepare, and those after them clean up.
    pub(super) timed: Range<usize>,
    /// How many threads replay the script at once, each on a stream of its own.
    pub(super) threads: usize,
    /// If this is set, each pass gets a new allocator with this initial size and limit. PyTorch has
    /// no such settings, so it is left out.
    pub(super) capacity: Option<usize>,
    /// Whether the streams have unfinished work throughout a pass.
    pub(super) has_busy_streams: bool,
    /// Whether our pool's time includes making the stream wait, as the peers' times always do.
    pub(super) includes_waits: bool,
    /// Whether RMM is left out because it would take minutes.
    pub(super) is_too_slow_for_rmm: bool,
}

impl Workload {
    /// Makes a workload that is timed from operation number `first_timed` to the end of `script`.
    /// The blocks that are still live then are freed outside the timing.
    fn new(name: impl Into<String>, mut script: Script, first_timed: usize) -> Self {
        let timed = first_timed..script.ops.len();
        script.free_all();
        Self {
            name: name.into(),
            script,
            timed,
            threads: 1,
            capacity: None,
            has_busy_streams: false,
            includes_waits: false,
            is_too_slow_for_rmm: false,
        }
    }

    fn on_eight_threads(self) -> Self {
        Self { name: format!("8 threads, {}", self.name), threads: 8, ..self }
    }
}

/// Returns a generator with a fixed seed, so that a workload is the same in every run.
fn seeded_rng() -> Rng {
    Rng::with_seed(1)
}

/// Appends 20,000 allocations to `script`, each of which is freed at once.
fn append_pairs(script: &mut Script, mut next_size: impl FnMut() -> usize) {
    for _ in 0..20_000 {
        let slot = script.allocate(0, next_size());
        script.free(slot);
    }
}

/// Replays an allocation log that is compressed with xz.
fn log(name: &str, compressed: &[u8]) -> Result<Workload> {
    Ok(Workload::new(format!("log {name}"), Script::from_log(compressed)?, 0))
}

/// Allocates and frees one block over and over.
fn pairs() -> Workload {
    let mut script = Script::default();
    append_pairs(&mut script, || MIB);
    Workload::new("pair of 1 MiB", script, 0)
}

/// Keeps `count` blocks of random sizes live, and replaces a random block 30,000 times.
fn churn(count: usize, max_size: usize, streams: usize) -> Workload {
    let allocate = |script: &mut Script, rng: &mut Rng| {
        script.allocate(rng.usize(..streams), rng.usize(1..=max_size))
    };
    let mut script = Script::default();
    let mut rng = seeded_rng();
    let mut live = Vec::from_iter((0..count).map(|_| allocate(&mut script, &mut rng)));

    let first_timed = script.ops.len();
    for _ in 0..30_000 {
        let index = rng.usize(..count);
        script.free(live[index]);
        live[index] = allocate(&mut script, &mut rng);
    }

    let mut name = format!("churn {count} x {} KiB", max_size >> 10);
    if streams > 1 {
        name += &format!(", {streams} streams");
    }
    Workload::new(name, script, first_timed)
}

/// Allocates and frees among `count` holes: free blocks that live blocks keep from merging.
fn among_holes(count: usize, max_size: usize) -> Workload {
    let mut script = Script::default();
    let mut rng = seeded_rng();
    let mut holes = Vec::new();
    for _ in 0..count {
        holes.push(script.allocate(0, rng.usize(1..=max_size)));
        // This block stays live, and separates two holes.
        script.allocate(0, 256);
    }
    for hole in holes {
        script.free(hole);
    }

    let first_timed = script.ops.len();
    append_pairs(&mut script, || rng.usize(1..=max_size));
    let workload = Workload::new(format!("holes {count} x {max_size} B"), script, first_timed);
    Workload { is_too_slow_for_rmm: count > MAX_HOLES_FOR_RMM, ..workload }
}

/// Frees every other block of one size in a random order, and then fills the `count` holes again.
fn make_and_fill_holes(count: usize) -> Workload {
    const BLOCK_SIZE: usize = 512;
    let mut script = Script::default();
    let mut holes = Vec::from_iter((0..2 * count).map(|_| script.allocate(0, BLOCK_SIZE)));
    holes.retain(|slot| slot % 2 == 0);
    seeded_rng().shuffle(&mut holes);

    let first_timed = script.ops.len();
    for hole in holes {
        script.free(hole);
    }
    for _ in 0..count {
        script.allocate(0, BLOCK_SIZE);
    }
    let workload = Workload::new(format!("make and fill {count} holes"), script, first_timed);
    Workload { is_too_slow_for_rmm: count > MAX_HOLES_FOR_RMM, ..workload }
}

/// Takes 20,000 steps, of which 73% allocate a block of a random size if it fits in a budget. The
/// other steps free a random block.
fn random_sizes(max_size: usize) -> Workload {
    const BUDGET: usize = 16_000 * MIB;
    let mut script = Script::default();
    let mut rng = seeded_rng();
    let mut live = Vec::new();
    for _ in 0..20_000 {
        let size = rng.usize(1..=max_size);
        if live.is_empty() || (rng.u8(..100) < 73 && script.live + size <= BUDGET) {
            live.push(script.allocate(0, size));
        } else {
            script.free(live.swap_remove(rng.usize(..live.len())));
        }
    }
    // These last frees are timed as well.
    script.free_all();
    Workload::new(format!("random up to {} MiB", max_size / MIB), script, 0)
}

/// In a full pool, stream 0 makes `count` allocations from memory that other streams have freed.
///
/// Each allocation needs a run of `run_len` neighbouring blocks. The blocks belong to `owners`
/// streams in rotation.
fn take_from_other_streams(name: String, count: usize, run_len: usize, owners: usize) -> Workload {
    const BLOCK_SIZE: usize = 2 * MIB;
    let owner_of = |block_index: usize| 1 + block_index % owners;
    let mut script = Script::default();
    let mut blocks = Vec::new();
    for _ in 0..count {
        for _ in 0..run_len {
            blocks.push(script.allocate(owner_of(blocks.len()), BLOCK_SIZE));
        }
        // This block stays live, and separates two runs.
        script.allocate(owner_of(blocks.len() - 1), BLOCK_SIZE);
    }
    for block in blocks {
        script.free(block);
    }

    let first_timed = script.ops.len();
    for _ in 0..count {
        script.allocate(0, run_len * BLOCK_SIZE);
    }
    Workload { capacity: Some(script.peak_live), ..Workload::new(name, script, first_timed) }
}

/// Returns every workload, including the log that `BENCH_LOG` names, if it is set.
pub(super) fn all() -> Result<Vec<Workload>> {
    let mut workloads = Vec::new();
    for (name, compressed) in LOGS {
        workloads.push(log(name, compressed)?);
    }
    if let Some(file) = env::var_os("BENCH_LOG") {
        workloads.push(log("from BENCH_LOG", &fs::read(file)?)?);
    }
    let decoding_loop = families::decoding_loop(64 * MIB, 64 << 10, 400);
    workloads.push(Workload::new("family decoding loop", decoding_loop, 0));
    for seed in FAMILY_SEEDS {
        for (name, script) in families::members(seed) {
            workloads.push(Workload::new(format!("family {name} {seed}"), script, 0));
        }
    }
    workloads.extend([
        churn(1000, 4 * MIB, 1),
        churn(30_000, MIB / 4, 1),
        churn(1000, 4 * MIB, 8),
        pairs(),
        pairs().on_eight_threads(),
        churn(100, 4 * MIB, 1).on_eight_threads(),
        random_sizes(MIB),
        random_sizes(64 * MIB),
        random_sizes(1024 * MIB),
        among_holes(1000, 64 << 10),
        among_holes(65_536, 64 << 10),
        among_holes(100_000, 64 << 10),
        among_holes(65_536, 256),
        make_and_fill_holes(1000),
        make_and_fill_holes(100_000),
    ]);
    let states = [(false, false, "idle"), (true, false, "busy"), (true, true, "busy, and wait")];
    for (has_busy_streams, includes_waits, state) in states {
        for owners in [1, 16, MAX_OWNERS] {
            let name = format!("take from {owners} {state}");
            let workload = take_from_other_streams(name, 128, 1, owners);
            workloads.push(Workload { has_busy_streams, includes_waits, ..workload });
        }
        for owners in [2, 16] {
            let name = format!("take a run of {owners} {state}");
            let workload = take_from_other_streams(name, 32, owners, owners);
            workloads.push(Workload { has_busy_streams, includes_waits, ..workload });
        }
    }
    Ok(workloads)
}
