//! How the pool behaves at its limit and on a full device, and when it gives memory back.

use std::sync::{Arc, Mutex, OnceLock};

use cuda_core::adaptors::Limited;
use cuda_core::{ErrorKind, MemoryResource, PinnedMemory, Shortage};
use cuda_sim::isolate;

use super::*;
use crate::errors::assert_fails;

#[test]
fn a_pool_that_starts_small_can_allocate_its_whole_limit_as_one_block() {
    for (initial, limit) in [(512, 1024), (1_000_448, 100_000_256), (0, 2 * MIB + 512)] {
        for options in both_backings() {
            let [a] = streams();
            let pool = options.initial_size(initial).limit(limit).build().unwrap();
            assert!((initial..=limit).contains(&held_bytes(&pool)));
            assert_marked(&a, &mark(&a, allocate(&pool, &a, limit), 1), 1);
            assert_fails(try_allocate(&pool, &a, limit + 1), ErrorKind::OutOfMemory, &[]);
            assert_eq!(pool.statistics().peak_held_bytes, limit);
        }
    }
}

#[test]
fn an_odd_sized_initial_slab_does_not_keep_the_pool_from_reaching_its_limit() {
    let options =
        Pool::builder(&device()).upstream(Limited::new(PinnedMemory::new(&device()), 64 * MIB));
    let [a] = streams();
    let pool = options.initial_size(1_000_448).limit(64 * MIB).build().unwrap();
    assert_eq!(held_bytes(&pool), 1_000_448);
    let _blocks = [(); 8].map(|()| allocate(&pool, &a, 8 * MIB));
    assert_eq!(pool.statistics().live_bytes, 64 * MIB);
}

#[test]
fn freed_memory_makes_room_for_a_larger_block() {
    for options in both_backings() {
        let [a] = streams();
        let pool = options.limit(1024 * MIB).build().unwrap();
        drop(mark(&a, allocate(&pool, &a, 512 * MIB), 1));
        assert_marked(&a, &mark(&a, allocate(&pool, &a, 768 * MIB), 2), 2);
    }
}

#[test]
fn scattered_free_chunks_are_remapped_into_one_block_while_work_still_uses_them() {
    let [a, b] = streams();
    let [pool, _] = fixed_size_pools(32 * MIB + 4096);
    let blocks =
        [0, 1, 2, 3, 4, 5, 6, 7].map(|value| mark(&a, allocate(&pool, &a, 4 * MIB), value));
    let gate = Gate::close(&a);
    let (kept, freed): (Vec<_>, Vec<_>) =
        blocks.into_iter().enumerate().partition(|(at, _)| at % 2 == 1);
    for (_, mut block) in freed {
        block.fill(&a, 9).unwrap();
    }

    let mut large = allocate(&pool, &b, 16 * MIB + 4096);
    large.fill(&b, 20).unwrap();
    assert!(!b.is_idle().unwrap());
    assert!(pool.statistics().remapped_bytes >= 16 << 20);
    gate.open();
    a.synchronize().unwrap();
    assert!(large.to_vec(&b).unwrap().iter().all(|&byte| byte == 20));
    for (value, block) in &kept {
        assert_marked(&b, block, *value as u8);
    }

    drop((kept, large));
    assert_marked(&a, &mark(&a, allocate(&pool, &a, 32 * MIB + 4096), 1), 1);
    pool.trim();
    assert_eq!((held_bytes(&pool), pool.statistics().peak_held_bytes), (0, 32 * MIB + 4096));
}

#[test]
fn a_full_device_hands_out_busy_memory_in_order_even_after_a_failure() {
    isolate(&[], || {
        for pool in both_backings().map(|options| options.build().unwrap()) {
            let [a, b, c] = streams();
            let tenth = device().free_memory().unwrap() / 10;
            let x = allocate(&pool, &a, 6 * tenth);
            let _stays = allocate(&pool, &a, 2 * tenth);
            let address = x.address();
            let gate = Gate::close(&a);
            drop(mark(&a, x, 1));

            for tenths in [9, 40] {
                assert_fails(try_allocate(&pool, &b, tenths * tenth), ErrorKind::OutOfMemory, &[]);
            }
            b.synchronize().unwrap();
            let y = mark(&c, allocate(&pool, &c, 6 * tenth), 2);
            assert_eq!(y.address(), address);
            assert!(!c.is_idle().unwrap());
            gate.open();
            a.synchronize().unwrap();
            assert_marked(&c, &y, 2);
        }
    });
}

#[test]
fn a_full_device_makes_one_block_of_freed_and_unused_memory() {
    isolate(&[], || {
        for pool in both_backings().map(|options| options.build().unwrap()) {
            let [a] = streams();
            let tenth = device().free_memory().unwrap() / 10;
            let [first, second] =
                [1, 2].map(|value| mark(&a, allocate(&pool, &a, 3 * tenth), value));
            drop(first);
            assert_marked(&a, &mark(&a, allocate(&pool, &a, 6 * tenth), 3), 3);
            assert_marked(&a, &second, 2);
        }
    });
}

#[test]
fn a_full_device_trims_the_other_pools() {
    isolate(&[], || {
        let [a] = streams();
        let [mapped, slabs] = both_backings().map(|options| options.build().unwrap());
        let bytes = device().free_memory().unwrap() / 10 * 6;
        for (pool, other) in [(&mapped, &slabs), (&slabs, &mapped), (&mapped, &slabs)] {
            drop(mark(&a, allocate(pool, &a, bytes), 1));
            assert_eq!(held_bytes(other), 0);
        }
        Buffer::<u8>::uninit_in(&a, bytes, DeviceMemory::new(&device())).unwrap();
        assert_eq!(held_bytes(&mapped), 0);
    });
}

#[test]
fn an_out_of_memory_error_reports_the_pools_state() {
    for pool in fixed_size_pools(4096) {
        let [a] = streams();
        let [first, _second, _third] = [1024, 256, 2048].map(|bytes| allocate(&pool, &a, bytes));
        drop(first);
        // The pool remembers the first failure, and answers the second request without a search.
        for bytes in [1500, 3000] {
            let error = try_allocate(&pool, &a, bytes).unwrap_err();
            let Shortage { requested, live, held, largest_free, limit, .. } =
                *error.shortage().unwrap();
            assert_eq!(
                [requested, live, held, largest_free, limit],
                [bytes, 2560, 4096, 1024, 4096]
            );
            let words =
                [&*bytes.to_string(), "2560 are live of 4096", "block is 1024", "limit is 4096"];
            assert_fails(Err::<(), _>(error), ErrorKind::OutOfMemory, &words);
        }
        assert_eq!(allocate(&pool, &a, 1024).len(), 1024);
    }
}

#[test]
fn the_pressure_callback_may_free_allocate_and_trim() {
    let spillable = Arc::new(Mutex::new(Vec::new()));
    let shared_pool = Arc::new(OnceLock::<(Pool, Stream)>::new());
    let victims = spillable.clone();
    let weak_pool = Arc::downgrade(&shared_pool);
    let callback = move |shortage: &Shortage| {
        let shared_pool = weak_pool.upgrade().unwrap();
        let (pool, stream) = shared_pool.get().unwrap();
        assert!(try_allocate(pool, stream, shortage.requested).is_err());
        pool.trim();
        victims.lock().unwrap().pop().is_some()
    };
    let [a] = streams();
    let options = Pool::builder(&device()).limit(8 * MIB).on_pressure(callback);
    let (pool, _) = shared_pool.get_or_init(|| (options.build().unwrap(), a.clone()));
    *spillable.lock().unwrap() = Vec::from([(); 4].map(|()| allocate(pool, &a, 2 * MIB)));

    let large = allocate(pool, &a, 4 * MIB);
    assert_eq!(spillable.lock().unwrap().len(), 2);
    assert_fails(try_allocate(pool, &a, 6 * MIB), ErrorKind::OutOfMemory, &[]);
    assert_eq!((spillable.lock().unwrap().len(), large.len()), (0, 4 * MIB));
}

#[test]
fn an_upstream_may_call_back_into_its_pool() {
    let shared_pool = Arc::new(OnceLock::<(Pool, Stream)>::new());
    let weak_pool = Arc::downgrade(&shared_pool);
    let upstream = Pool::builder(&device()).limit(4 * MIB).on_pressure(move |_| {
        let shared_pool = weak_pool.upgrade().unwrap();
        let (pool, stream) = shared_pool.get().unwrap();
        pool.trim();
        try_allocate(pool, stream, 8 * MIB).is_ok()
    });
    let [a] = streams();
    let options = Pool::builder(&device()).upstream(upstream.build().unwrap());
    let (pool, _) = shared_pool.get_or_init(|| (options.build().unwrap(), a.clone()));
    drop(allocate(pool, &a, 2 * MIB));
    assert_fails(try_allocate(pool, &a, 6 * MIB), ErrorKind::OutOfMemory, &[]);
    assert_eq!(allocate(pool, &a, 4 * MIB).len(), 4 * MIB);
}

#[test]
fn idle_memory_above_the_release_threshold_is_freed_by_synchronize() {
    for options in both_backings() {
        let [a, b] = streams();
        let pool = options.release_threshold(32 * MIB).build().unwrap();
        let blocks = [(); 2].map(|()| allocate(&pool, &a, 32 * MIB));
        let gate = Gate::close(&a);
        drop(blocks.map(|block| mark(&a, block, 1)));
        b.synchronize().unwrap();
        assert_eq!(held_bytes(&pool), 64 * MIB);
        gate.open();
        a.synchronize().unwrap();
        assert_eq!(held_bytes(&pool), 32 * MIB);
    }
}

#[test]
fn trimming_keeps_live_blocks_and_the_requested_amount() {
    for pool in both_backings().map(|options| options.build().unwrap()) {
        let [a] = streams();
        let [first, kept, last] =
            [32, 32, 64].map(|size| mark(&a, allocate(&pool, &a, size * MIB), 1));
        drop((first, last));
        pool.trim_to(64 * MIB);
        assert_eq!(held_bytes(&pool), 64 * MIB);
        pool.trim();
        assert_eq!(held_bytes(&pool), 32 * MIB);
        assert_marked(&a, &kept, 1);
    }
}

#[test]
fn invalid_options_are_errors() {
    let initial = |bytes| both_backings().map(|options| options.initial_size(bytes));
    for options in initial(2048) {
        assert_fails(options.limit(1024).build(), ErrorKind::InvalidArgument, &["2048", "1024"]);
    }
    for options in initial(1 << 50).into_iter().chain(initial(usize::MAX)) {
        assert_fails(options.build(), ErrorKind::OutOfMemory, &[]);
    }
}
