//! The pool under the simulator's eye: races, failed calls, footprints and bookkeeping.

use cuda_core::sys::driver::CUdevice_attribute as Attribute;
use cuda_core::{
    Buffer, Device, DeviceMemory, ErrorKind, MemoryResource, Pool, PoolBuilder, PoolStatistics,
    Result,
};
use cuda_sim::{CUresult, Machine, Sim};

use crate::errors::assert_fails;
use crate::fixture::*;
use crate::logs::{LOGS, Script, complete};
use crate::traffic::Traffic;

const INJECTED: CUresult = CUresult::CUDA_ERROR_UNKNOWN;
/// Not whole pages.
const LIMIT: usize = 24 * MIB + 512;

/// At a limit and on a full device, mapped and in slabs, and with no waits.
fn options() -> [PoolBuilder; 5] {
    let (mapped, plain) = (|| Pool::builder(&device()), DeviceMemory::new(&device()));
    [
        mapped().limit(LIMIT).initial_size(3 * MIB),
        mapped().limit(LIMIT).initial_size(3 * MIB).upstream(plain.clone()),
        mapped().limit(LIMIT).may_wait(false).release_threshold(8 * MIB),
        mapped(),
        mapped().upstream(plain),
    ]
}

fn small_machine() -> Machine {
    Machine::new().memory(32 * MIB).recycle_handles()
}

/// Whatever happened before, the pool can still give all that it may, and then let go of it.
fn assert_whole(pool: &Pool) {
    let ([stream], statistics) = (streams(), pool.statistics());
    assert_eq!(statistics.live_bytes, 0);
    assert!(statistics.peak_held_bytes <= statistics.limit.unwrap_or(usize::MAX));
    device().synchronize().unwrap();
    Buffer::<u8>::uninit_in(&stream, statistics.limit.unwrap_or(30 * MIB), pool.clone()).unwrap();
    pool.trim();
    assert_eq!(pool.statistics().held_bytes, 0);
}

#[test]
fn random_traffic_has_no_race_under_any_schedule() {
    for seed in 0..4 {
        small_machine().seed(seed).run(|sim| {
            let (streams, mut totals) = (streams::<4>(), [0; 3]);
            for (options, program) in (0..10).flat_map(|program| options().map(|o| (o, program))) {
                let pool = options.build().unwrap();
                let mut traffic = Traffic::new(&pool, &streams, 100 * seed + program, 3 * MIB);
                (0..300).try_for_each(|_| traffic.step()).and(traffic.check_all()).unwrap();
                assert_whole(&pool);
                let s = pool.statistics();
                totals = [totals[0] + s.trades, totals[1] + s.waits, totals[2] + s.remapped_bytes];
            }
            assert!(totals.iter().all(|&total| total > 0), "a path was not taken: {totals:?}");
            assert_eq!(sim.take_reports(), []);
        });
    }
}

#[test]
fn reuse_has_a_race_if_waits_do_nothing() {
    small_machine().run(|sim| {
        let [options, ..] = options();
        let pool = options.build().unwrap();
        (1..100).for_each(|nth| sim.fail("cuStreamWaitEvent", nth, CUresult::CUDA_SUCCESS));
        for stream in streams::<2>() {
            let mut all = Buffer::<u32>::uninit_in(&stream, LIMIT / 4, pool.clone()).unwrap();
            fill_after(&stream, &mut all.slice_mut(..4).unwrap(), 1, SLOW);
        }
        drop(pool);
        assert!(sim.take_reports().iter().any(|report| report.to_string().contains("Race: ")));
    });
}

/// Runs one program, which goes on after an error, with call number `nth` failing. Returns the
/// pool's figures if the program ended before that call.
fn run_with_failure(sim: &Sim, options: PoolBuilder, nth: usize) -> Option<PoolStatistics> {
    let streams = streams::<3>();
    let expect = |outcome: Result<()>| {
        assert!(outcome.as_ref().err().is_none_or(|e| e.code() == Some(INJECTED.0)), "{outcome:?}");
    };
    sim.take_calls();
    sim.fail_any(nth, INJECTED);
    let pool = options.build().map_err(|error| expect(Err(error))).ok()?;
    let mut traffic = Traffic::new(&pool, &streams, 18, 3 * MIB);
    (0..40).for_each(|_| expect(traffic.step()));
    expect(traffic.check_all());
    drop(traffic);
    let (calls, statistics) = (sim.take_calls().len(), pool.statistics());
    // Uses up a failure that was not reached.
    (calls..nth).for_each(|_| _ = cuda_core::driver_version());
    assert_whole(&pool);
    (calls < nth).then_some(statistics)
}

#[test]
fn a_failure_at_any_call_leaves_the_pool_whole() {
    small_machine().run(|sim| {
        // The kernels' module keeps the events of the last few streams that launched them.
        let leaks =
            || sim.leaks().iter().filter(|leak| !leak.to_string().contains("event")).count();
        let (_loaded, before) = (streams::<0>(), leaks());
        let sweep = |kind| {
            (1..).find_map(|nth| {
                let end = run_with_failure(sim, options().into_iter().nth(kind).unwrap(), nth);
                assert_eq!(
                    (sim.take_reports(), leaks()),
                    (vec![], before),
                    "pool {kind}, call {nth}"
                );
                end
            })
        };
        let ends = [0, 1, 2, 3, 4].map(|kind| sweep(kind).unwrap());
        assert!(ends[0].trades > 0 && ends[0].waits > 0 && ends[0].remapped_bytes > 0, "{ends:?}");
    });
}

#[test]
fn a_failed_step_of_growing_or_remapping_is_rolled_back() {
    Machine::new().run(|sim| {
        let [a] = streams();
        let steps = [
            ("cuMemAddressReserve", 1),
            ("cuMemCreate", 2),
            ("cuMemMap", 1),
            ("cuMemMap", 4),
            ("cuMemSetAccess", 1),
        ];
        for (function, nth) in steps {
            let pool = Pool::builder(&device()).limit(16 * MIB).build().unwrap();
            let take = |size| Buffer::<u8>::zeros_in(&a, size * MIB, pool.clone());
            let mut blocks = Vec::new();
            if function != "cuMemAddressReserve" {
                blocks.extend([4, 2, 4, 2].map(|size| take(size).unwrap()));
                blocks.retain(|block| block.len() == 2 * MIB);
            }
            let (before, free) = (pool.statistics(), device().free_memory().unwrap());
            sim.fail(function, nth, INJECTED);
            assert_eq!(take(12).unwrap_err().call(), Some(function));
            assert_eq!((pool.statistics(), device().free_memory().unwrap()), (before, free));
            take(12).unwrap();
        }
    });
}

#[test]
fn a_device_without_virtual_memory_gets_slabs() {
    let attribute = Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    Machine::new().attribute(attribute, 0).hide("cuMemCreate").run(|sim| {
        let [a] = streams();
        assert_eq!(Buffer::from_slice(&a, &[1, 2]).unwrap().to_vec(&a).unwrap(), [1, 2]);
        assert!(sim.take_calls().contains(&"cuMemAlloc_v2"));
    });
}

#[test]
fn another_devices_stream_is_refused() {
    Machine::new().devices(2).run(|_| {
        let (pool, other) = (pool(), Device::open(1).unwrap().new_stream().unwrap());
        let buffer = Buffer::<u8>::uninit_in(&other, 1, pool);
        assert_fails(buffer, ErrorKind::InvalidArgument, &["device 0", "device 1"]);
    });
}

#[test]
fn growth_for_independence_ends_at_an_eighth_of_the_device() {
    Machine::new().memory(1024 * MIB).run(|sim| {
        let ([a, b], pool) = (streams(), pool());
        let _hold = sim.hold(b.as_raw());
        for _ in 0..100 {
            let mut x = Buffer::<u8>::uninit_in(&a, 32 * MIB, pool.clone()).unwrap();
            x.slice_mut(..4).unwrap().fill(&b, 1).unwrap();
        }
        assert_eq!(pool.statistics().held_bytes, (32 + 128) * MIB);
    });
}

#[test]
fn a_miss_in_a_full_pool_makes_no_call() {
    Machine::new().run(|sim| {
        let ([a, b], pool) = (streams(), Pool::builder(&device()).limit(4 * MIB).build().unwrap());
        let mut blocks = Vec::from_iter(std::iter::from_fn(|| {
            Buffer::<u8>::zeros_in(&a, 4096, pool.clone()).ok()
        }));
        blocks.retain(|block| block.address() % 8192 == 0);
        sim.take_calls();
        for stream in [&a, &b, &a] {
            assert!(Buffer::<u8>::uninit_in(stream, 8192, pool.clone()).is_err());
        }
        assert_eq!(sim.take_calls(), [""; 0]);
    });
}

/// By log: what it may hold with no limit, and the limit that must do, in percent of its peak.
const FOOTPRINTS: [(usize, usize); 4] = [(108, 105), (101, 105), (110, 105), (148, 125)];

#[test]
fn the_logs_fit_in_little_more_than_they_have_live() {
    Machine::new().memory(80 << 30).run(|_| {
        let streams = streams::<8>();
        for ((name, log), (unlimited, limit)) in LOGS.into_iter().zip(FOOTPRINTS) {
            let (log, pool) = (Script::from_log(log).unwrap(), pool());
            complete(&pool, &streams, &log, 3).unwrap();
            let held = pool.statistics().peak_held_bytes;
            assert!(held <= log.peak_live * unlimited / 100, "{name}: {held} of {}", log.peak_live);
            drop(pool);
            let pool = Pool::builder(&device()).limit(log.peak_live * limit / 100).build().unwrap();
            assert_eq!(complete(&pool, &streams, &log, 3), Ok(()), "{name}");
        }
    });
}
