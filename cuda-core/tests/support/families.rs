//! Generators of realistic allocation patterns that are hard on an allocator's footprint.
//!
//! Each generator is a *family*. A seed picks one member of it, with its own sizes and rates.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::logs::Script;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Appends one member's operations to a script.
type Generator = fn(&mut Script, &mut Rng);

const FAMILIES: [(&str, Generator); 7] = [
    ("growing temporaries", growing_temporaries),
    ("shrinking temporaries", shrinking_temporaries),
    ("concatenated cache", concatenated_cache),
    ("mixed lifetimes", mixed_lifetimes),
    ("sawteeth", sawteeth),
    ("passing streams", passing_streams),
    ("full schedule", full_schedule),
];

/// Returns the name of each family, and its member for `seed`. Each script frees all its blocks.
pub(crate) fn members(seed: u64) -> impl Iterator<Item = (&'static str, Script)> {
    FAMILIES.into_iter().zip(0..).map(move |((name, generate), family)| {
        let mut script = Script::default();
        generate(&mut script, &mut Rng::with_seed(seed << 8 | family));
        script.free_all();
        (name, script)
    })
}

/// Returns a size from `min` to `max`, for which each power of two is equally likely.
fn any_scale(rng: &mut Rng, min: usize, max: usize) -> usize {
    (min as f64 * (max as f64 / min as f64).powf(rng.f64())) as usize
}

/// A decoding loop: each round has a few temporaries that are larger than in the round before, and
/// keeps a small result.
fn growing_temporaries(script: &mut Script, rng: &mut Rng) {
    let growth = 1.1 + 2.0 * rng.f64();
    temporaries_with_survivors(script, rng, |progress| 1.0 + (growth - 1.0) * progress);
}

/// A loop whose batch dwindles and is refilled several times, and which keeps small results.
fn shrinking_temporaries(script: &mut Script, rng: &mut Rng) {
    let refills = rng.u8(1..6);
    temporaries_with_survivors(script, rng, |progress| {
        (1.0 + progress) * (1.0 - 0.9 * (progress * f64::from(refills)).fract())
    });
}

/// Runs rounds whose temporaries have their first size times `scale(progress)`, where `progress`
/// goes from 0 to 1.
fn temporaries_with_survivors(script: &mut Script, rng: &mut Rng, scale: impl Fn(f64) -> f64) {
    let rounds = rng.u32(300..1000);
    let sizes = Vec::from_iter((0..rng.u8(1..5)).map(|_| any_scale(rng, 4 * MIB, 512 * MIB)));
    let survivor_size = any_scale(rng, 4, 4 * MIB);
    for round in 0..rounds {
        let scale = scale(f64::from(round) / f64::from(rounds));
        let allocate = |&size| script.allocate(0, (size as f64 * scale) as usize);
        let temporaries = Vec::from_iter(sizes.iter().map(allocate));
        script.allocate(0, survivor_size);
        for temporary in temporaries {
            script.free(temporary);
        }
    }
}

/// A key-value cache that grows by copying: for each token, every layer's keys and values move to a
/// larger block. The attention scores grow too, and each token is kept.
fn concatenated_cache(script: &mut Script, rng: &mut Rng) {
    let token_size = any_scale(rng, 8 * KIB, 256 * KIB);
    let prompt_len = rng.usize(1..300);
    let allocate = |_| script.allocate(0, prompt_len * token_size);
    let mut cache = Vec::from_iter((0..2 * rng.u8(4..17)).map(allocate));
    for len in prompt_len + 1..prompt_len + rng.usize(200..400) {
        for tensor in &mut cache {
            let new_entry = script.allocate(0, token_size);
            let longer = script.allocate(0, len * token_size);
            script.free(new_entry);
            script.free(std::mem::replace(tensor, longer));
            let scores = script.allocate(0, len * token_size / 64);
            script.free(scores);
        }
        script.allocate(0, 8);
    }
}

/// A server's requests. Each has large temporaries while its prompt is read, and then keeps its
/// state for anything from one to several hundred arrivals. Some leave a small record for good.
fn mixed_lifetimes(script: &mut Script, rng: &mut Rng) {
    let token_size = any_scale(rng, 4 * KIB, 128 * KIB);
    let max_lifetime = rng.usize(50..500);
    let mut blocks_by_end = BTreeMap::<usize, Vec<u32>>::new();
    for now in 0..2000 {
        for block in blocks_by_end.remove(&now).unwrap_or_default() {
            script.free(block);
        }
        let tokens = any_scale(rng, 16, 4096);
        let ids = script.allocate(0, 8 * tokens);
        let activations = script.allocate(0, 2 * tokens * token_size);
        let state = script.allocate(0, tokens * token_size);
        if rng.u8(..4) == 0 {
            script.allocate(0, any_scale(rng, 64, 64 * KIB));
        }
        script.free(activations);
        let end = now + any_scale(rng, 1, max_lifetime);
        blocks_by_end.entry(end).or_default().extend([ids, state]);
    }
}

/// Batches that each fill a budget with blocks of their own scale, and then free nearly all of
/// them. The few others outlive some of the following batches.
fn sawteeth(script: &mut Script, rng: &mut Rng) {
    let budget = any_scale(rng, 512 * MIB, 8192 * MIB);
    let mut survivors = VecDeque::new();
    for _ in 0..20 {
        let max_size = budget / any_scale(rng, 8, 1024);
        let mut blocks = Vec::new();
        while script.live < budget {
            blocks.push(script.allocate(0, any_scale(rng, max_size / 16, max_size)));
        }
        rng.shuffle(&mut blocks);
        survivors.push_back(blocks.split_off(blocks.len() - blocks.len() / 50));
        if survivors.len() > 3 {
            blocks.extend(survivors.pop_front().unwrap_or_default());
        }
        for block in blocks {
            script.free(block);
        }
    }
}

/// Jobs that each have a stream of their own, and of which only a few run at a time. Each works
/// through tables of its own scale, and leaves a small result.
fn passing_streams(script: &mut Script, rng: &mut Rng) {
    struct Job {
        stream: usize,
        max_size: usize,
        steps_left: u32,
        tables: Vec<u32>,
    }
    let concurrency = rng.usize(1..8);
    let largest = any_scale(rng, 16 * MIB, 512 * MIB);
    let mut new_streams = 0..100;
    let mut jobs = Vec::new();
    loop {
        if jobs.len() < concurrency
            && let Some(stream) = new_streams.next()
        {
            let max_size = any_scale(rng, largest / 16, largest);
            jobs.push(Job { stream, max_size, steps_left: rng.u32(20..200), tables: Vec::new() });
        }
        let Some(index) = rng.choice(0..jobs.len()) else { return };
        let job = &mut jobs[index];
        job.tables.push(script.allocate(job.stream, any_scale(rng, KIB, job.max_size)));
        if job.tables.len() > 16 {
            script.free(job.tables.swap_remove(rng.usize(..16)));
        }
        job.steps_left -= 1;
        if job.steps_left == 0 {
            script.allocate(job.stream, any_scale(rng, 256, 256 * KIB));
            for table in jobs.swap_remove(index).tables {
                script.free(table);
            }
        }
    }
}

/// A compiler's static schedule, which keeps about 1 GiB full from start to end with blocks of very
/// different sizes and lifetimes.
fn full_schedule(script: &mut Script, rng: &mut Rng) {
    const CAPACITY: usize = 1024 * MIB;
    let max_size = any_scale(rng, 64 * MIB, 512 * MIB);
    let mut blocks_by_end = BTreeMap::<usize, Vec<u32>>::new();
    for now in 0..200 {
        for block in blocks_by_end.remove(&now).unwrap_or_default() {
            script.free(block);
        }
        while CAPACITY - script.live >= MIB {
            let size = any_scale(rng, MIB, max_size).min(CAPACITY - script.live) / MIB * MIB;
            let end = now + any_scale(rng, 1, 100);
            blocks_by_end.entry(end).or_default().push(script.allocate(0, size));
        }
    }
}

/// The simplest loop that can make an allocator hoard. In each round, a temporary is `growth`
/// larger than the one before, and four bytes that are allocated after it are kept.
pub(crate) fn decoding_loop(first_size: usize, growth: usize, rounds: usize) -> Script {
    let mut script = Script::default();
    for round in 0..rounds {
        let temporary = script.allocate(0, first_size + round * growth);
        script.allocate(0, 4);
        script.free(temporary);
    }
    script.free_all();
    script
}
