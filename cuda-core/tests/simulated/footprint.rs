//! How much the pool holds on the recorded logs and on the generated families of workloads.

use cuda_core::{Buffer, Pool};
use cuda_sim::Machine;

use crate::families;
use crate::fixture::*;
use crate::logs::{LOGS, Script, complete};

/// The lowest peak of held bytes over live bytes that another allocator has on each family's first
/// members. They come from the benchmark, which `docs/performance.md` describes.
const BEST_PEER: [(&str, [f64; 4]); 7] = [
    ("growing temporaries", [1.069, 1.023, 1.008, 1.006]),
    ("shrinking temporaries", [1.085, 1.028, 1.047, 1.019]),
    ("concatenated cache", [1.101, 1.098, 1.060, 1.132]),
    ("mixed lifetimes", [1.233, 1.314, 1.272, 1.248]),
    ("sawteeth", [1.686, 1.143, 1.360, 1.577]),
    ("passing streams", [1.820, 1.387, 1.481, 1.434]),
    ("full schedule", [1.436, 1.453, 1.350, 1.469]),
];

fn on_a_large_device(test: impl FnOnce()) {
    Machine::new().memory(80 << 30).run(|_| test());
}

/// Returns the most that a pool with no limit holds during three passes of `script`.
fn peak_held(script: &Script) -> usize {
    let pool = pool();
    let streams = Vec::from_iter((0..script.streams).map(|_| device().new_stream().unwrap()));
    complete(&pool, &streams, script, 3).unwrap();
    pool.statistics().peak_held_bytes
}

/// Whether `script` completes under a limit of `percent` of its peak of live bytes.
fn fits(script: &Script, percent: usize) -> bool {
    let pool = Pool::builder(&device()).limit(script.peak_live / 100 * percent).build().unwrap();
    complete(&pool, &streams::<8>(), script, 1).is_ok()
}

#[test]
fn each_log_fits_in_little_more_than_its_peak_live_bytes() {
    // In percent: the most that a pool with no limit may hold, and a limit that must be enough.
    let bounds = [(108, 101), (101, 101), (112, 102), (165, 110)];
    on_a_large_device(|| {
        for ((name, log), (max_held, limit)) in LOGS.into_iter().zip(bounds) {
            let script = Script::from_log(log).unwrap();
            let (held, live) = (peak_held(&script), script.peak_live);
            assert!(held <= live * max_held / 100, "{name}: {held} of {live}");
            assert!(fits(&script, limit), "{name}");
        }
    });
}

#[test]
fn each_family_holds_at_most_a_tenth_or_64_mib_more_than_with_the_best_other_allocator() {
    on_a_large_device(|| {
        for seed in 0..4 {
            for ((name, script), (family, best)) in families::members(seed as u64).zip(BEST_PEER) {
                assert_eq!(name, family);
                let peer = (script.peak_live as f64 * best[seed]) as usize;
                let held = peak_held(&script);
                let bound = peer + (peer / 10).max(64 * MIB);
                assert!(held <= bound, "{name} {seed}: {held} against {peer}");
            }
        }
        let decoding = families::decoding_loop(64 * MIB, 64 << 10, 400);
        assert!(peak_held(&decoding) as f64 <= 1.147 * decoding.peak_live as f64);
    });
}

fn full_schedule(seed: u64) -> Script {
    families::members(seed).find(|(name, _)| *name == "full schedule").unwrap().1
}

#[test]
fn a_full_schedule_holds_at_most_a_quarter_more_than_is_live() {
    on_a_large_device(|| {
        for seed in 0..20 {
            let script = full_schedule(seed);
            let held = peak_held(&script);
            assert!(held <= script.peak_live / 4 * 5, "seed {seed}: {held}");
        }
    });
}

#[test]
fn what_fits_under_one_limit_fits_under_the_higher_ones() {
    on_a_large_device(|| {
        for seed in 0..6 {
            let script = full_schedule(seed);
            let outcomes = Vec::from_iter((101..=120).map(|percent| fits(&script, percent)));
            assert!(outcomes.is_sorted() && outcomes[4], "seed {seed}: {outcomes:?}");
        }
    });
}

#[test]
fn a_pool_that_has_been_given_enough_memory_does_not_remap() {
    on_a_large_device(|| {
        let script = full_schedule(0);
        let streams = streams::<1>();
        let enough = 2 * script.peak_live;
        let warmed_up = pool();
        drop(Buffer::<u8>::uninit_in(&streams[0], enough, warmed_up.clone()).unwrap());
        let presized = Pool::builder(&device()).initial_size(enough).build().unwrap();
        let has_remapped = [pool(), warmed_up, presized].map(|pool| {
            complete(&pool, &streams, &script, 3).unwrap();
            pool.statistics().remapped_bytes > 0
        });
        assert_eq!(has_remapped, [true, false, false]);
    });
}
