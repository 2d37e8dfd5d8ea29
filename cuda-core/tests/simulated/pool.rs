//! Checks the pool for races, for its behaviour when driver calls fail, and for how much it holds.

use std::iter;

use cuda_core::sys::driver::CUdevice_attribute as Attribute;
use cuda_core::{
    Buffer, DeviceMemory, ErrorKind, MemoryResource, Pool, PoolBuilder, PoolStatistics, Result,
};
use cuda_sim::{CUresult, Machine, Sim};

use crate::errors::assert_fails;
use crate::fixture::*;
use crate::helpers::{INJECTED, NO_CALLS, stream_on, use_up_injected_failure};
use crate::traffic::Traffic;

/// A pool's limit, which is deliberately not a whole number of pages.
const LIMIT: usize = 24 * MIB + 512;
const CONFIGURATIONS: usize = 5;

/// Returns the pools that are tested. A pool maps virtual memory, unless it has an upstream
/// resource, from which it takes slabs.
fn configurations() -> [PoolBuilder; CONFIGURATIONS] {
    let pool = || Pool::builder(&device());
    let device_memory = DeviceMemory::new(&device());
    [
        // These pools run into their own limit.
        pool().limit(LIMIT).initial_size(3 * MIB),
        pool().limit(LIMIT).initial_size(3 * MIB).upstream(device_memory.clone()),
        pool().limit(LIMIT).may_wait(false).release_threshold(8 * MIB),
        // These pools fill the device.
        pool(),
        pool().upstream(device_memory),
    ]
}

fn small_machine() -> Machine {
    Machine::new().memory(32 * MIB).recycle_handles()
}

/// Asserts that the pool has no live blocks and has kept to its limit, that it can still allocate
/// all of its memory as one block, and that it can then release everything.
fn assert_intact(pool: &Pool) {
    let [stream] = streams();
    let statistics = pool.statistics();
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
            let streams = streams::<4>();
            let mut statistics = Vec::new();
            for program in 0..10 {
                for builder in configurations() {
                    let pool = builder.build().unwrap();
                    let mut traffic = Traffic::new(&pool, &streams, 100 * seed + program, 3 * MIB);
                    for _ in 0..300 {
                        traffic.step().unwrap();
                    }
                    traffic.check_all().unwrap();
                    assert_intact(&pool);
                    statistics.push(pool.statistics());
                }
            }
            // The traffic must have reached each of the paths that could race.
            assert!(statistics.iter().any(|pool| pool.trades > 0), "no reuse across streams");
            assert!(statistics.iter().any(|pool| pool.waits > 0), "no pool has waited");
            assert!(statistics.iter().any(|pool| pool.remapped_bytes > 0), "no pool has remapped");
            assert_eq!(sim.take_reports(), []);
        });
    }
}

/// Shows that the simulator would notice a missing wait in the test above.
#[test]
fn reuse_across_streams_is_reported_as_a_race_if_waits_do_nothing() {
    small_machine().run(|sim| {
        let [builder, ..] = configurations();
        let pool = builder.build().unwrap();
        for nth in 1..100 {
            sim.fail("cuStreamWaitEvent", nth, CUresult::CUDA_SUCCESS);
        }
        for stream in streams::<2>() {
            let mut whole_pool =
                Buffer::<u32>::uninit_in(&stream, LIMIT / 4, pool.clone()).unwrap();
            fill_after(&stream, &mut whole_pool.slice_mut(..4).unwrap(), 1, SLOW);
        }
        drop(pool);
        assert!(sim.take_reports().iter().any(|report| report.to_string().contains("Race: ")));
    });
}

#[track_caller]
fn assert_ok_or_injected(outcome: Result<()>) {
    if let Err(error) = outcome {
        assert_eq!(error.code(), Some(INJECTED.0), "{error}");
    }
}

/// Builds a pool and runs a fixed sequence of traffic on it, with driver call number `nth` failing.
/// The traffic continues after an error.
///
/// Adds the pool's statistics to `runs`, and returns whether the traffic got as far as that call.
fn run_with_failure(
    sim: &Sim,
    builder: PoolBuilder,
    nth: usize,
    runs: &mut Vec<PoolStatistics>,
) -> bool {
    let streams = streams::<3>();
    sim.take_calls();
    sim.fail_any(nth, INJECTED);
    let pool = match builder.build() {
        Ok(pool) => pool,
        Err(error) => {
            assert_ok_or_injected(Err(error));
            return true;
        }
    };
    let mut traffic = Traffic::new(&pool, &streams, 2, 3 * MIB);
    for _ in 0..40 {
        assert_ok_or_injected(traffic.step());
    }
    assert_ok_or_injected(traffic.check_all());
    drop(traffic);

    let calls_made = sim.take_calls().len();
    runs.push(pool.statistics());
    use_up_injected_failure(nth, calls_made);
    assert_intact(&pool);
    calls_made >= nth
}

#[test]
fn a_failure_at_any_call_leaves_the_pool_intact() {
    small_machine().run(|sim| {
        // Events are not counted, because the kernels' module keeps those of the last few streams
        // that launched its kernels.
        let count_leaks =
            || sim.leaks().iter().filter(|leak| !leak.to_string().contains("event")).count();
        // This loads the kernels, which stay loaded.
        let [] = streams();
        let leaks_before = count_leaks();

        // Fails each call in turn, and returns the statistics of all runs.
        let fail_each_call = |configuration: usize| {
            let mut runs = Vec::new();
            for nth in 1.. {
                let builder = configurations().into_iter().nth(configuration).unwrap();
                let has_failed = run_with_failure(sim, builder, nth, &mut runs);
                assert_eq!(sim.take_reports(), [], "pool {configuration}, call {nth}");
                assert_eq!(count_leaks(), leaks_before, "pool {configuration}, call {nth}");
                if !has_failed {
                    break;
                }
            }
            runs
        };
        let runs = Vec::from_iter((0..CONFIGURATIONS).map(fail_each_call));
        // The traffic must have reached the pool's rarer paths. Whether one run does depends on the
        // schedule.
        let thorough =
            runs[0].iter().filter(|run| run.trades > 0 && run.waits > 0 && run.remapped_bytes > 0);
        assert!(thorough.count() >= runs[0].len() / 10, "{:?}", runs[0]);
    });
}

#[test]
fn growing_or_remapping_is_rolled_back_if_one_of_its_calls_fails() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let failures = [
            ("cuMemAddressReserve", 1),
            ("cuMemCreate", 2),
            ("cuMemMap", 1),
            ("cuMemMap", 4),
            ("cuMemSetAccess", 1),
        ];
        for (function, nth) in failures {
            let pool = Pool::builder(&device()).limit(16 * MIB).build().unwrap();
            let allocate = |mib| Buffer::<u8>::zeros_in(&stream, mib * MIB, pool.clone());
            let mut blocks = Vec::new();
            // Only an empty pool reserves addresses. For the other calls, leave two holes of 4 MiB,
            // so that a request for 12 MiB has to both remap and grow.
            if function != "cuMemAddressReserve" {
                blocks.extend([4, 2, 4, 2].map(|mib| allocate(mib).unwrap()));
                blocks.retain(|block| block.len() == 2 * MIB);
            }
            let statistics_before = pool.statistics();
            let free_before = device().free_memory().unwrap();

            sim.fail(function, nth, INJECTED);
            assert_eq!(allocate(12).unwrap_err().call(), Some(function));
            assert_eq!(pool.statistics(), statistics_before);
            assert_eq!(device().free_memory().unwrap(), free_before);
            allocate(12).unwrap();
        }
    });
}

#[test]
fn the_pool_uses_slabs_on_a_device_without_virtual_memory() {
    let attribute = Attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    Machine::new().attribute(attribute, 0).hide("cuMemCreate").run(|sim| {
        let [stream] = streams();
        assert_eq!(Buffer::from_slice(&stream, &[1, 2]).unwrap().to_vec(&stream).unwrap(), [1, 2]);
        assert!(sim.take_calls().contains(&"cuMemAlloc_v2"));
    });
}

#[test]
fn a_stream_of_another_device_is_rejected() {
    Machine::new().devices(2).run(|_| {
        let pool = pool();
        let other_stream = stream_on(1);
        let buffer = Buffer::<u8>::uninit_in(&other_stream, 1, pool);
        assert_fails(buffer, ErrorKind::InvalidArgument, &["device 0", "device 1"]);
    });
}

#[test]
fn the_pool_grows_by_at_most_an_eighth_of_the_device_to_avoid_waiting_for_another_stream() {
    Machine::new().memory(1024 * MIB).run(|sim| {
        let [allocating, held] = streams();
        let pool = pool();
        let _hold = sim.hold(held.as_raw());
        for _ in 0..100 {
            let mut x = Buffer::<u8>::uninit_in(&allocating, 32 * MIB, pool.clone()).unwrap();
            x.slice_mut(..4).unwrap().fill(&held, 1).unwrap();
        }
        assert_eq!(pool.statistics().held_bytes, (32 + 1024 / 8) * MIB);
    });
}

#[test]
fn a_failed_allocation_in_a_full_pool_makes_no_calls() {
    const BLOCK_SIZE: usize = 4096;
    Machine::new().run(|sim| {
        let [a, b] = streams();
        let pool = Pool::builder(&device()).limit(4 * MIB).build().unwrap();
        // Fill the pool and free every other block, so that no hole has room for two blocks.
        let allocate = || Buffer::<u8>::zeros_in(&a, BLOCK_SIZE, pool.clone()).ok();
        let mut blocks = Vec::from_iter(iter::from_fn(allocate));
        blocks.retain(|block| (block.address() as usize).is_multiple_of(2 * BLOCK_SIZE));
        sim.take_calls();
        for stream in [&a, &b, &a] {
            assert!(Buffer::<u8>::uninit_in(stream, 2 * BLOCK_SIZE, pool.clone()).is_err());
        }
        assert_eq!(sim.take_calls(), NO_CALLS);
    });
}
