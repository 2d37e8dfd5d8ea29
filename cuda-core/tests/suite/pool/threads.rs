//! Threads that share a pool which is too small for all of them.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use cuda_core::MemoryResource;
use cuda_core::adaptors::{Limited, OnFailure};

use super::*;
use crate::traffic::Traffic;

#[test]
fn contending_threads_keep_their_values_and_leak_no_pool_memory() {
    const LIMIT: usize = 96 * MIB;
    for options in both_backings() {
        let [shared] = streams();
        let pool = options.limit(LIMIT).build().unwrap();
        let swapped = Mutex::new(None);
        let work = |seed| {
            let [own] = streams();
            let mut traffic =
                Traffic::new(&pool, &[own.clone(), own, shared.clone()], seed, 3 * MIB);
            for _ in 0..400 {
                traffic.step().unwrap();
                // Swap a buffer with another thread, so that buffers are also checked and freed by
                // threads that did not allocate them.
                let given = traffic.live.pop_back();
                traffic.live.extend(std::mem::replace(&mut *swapped.lock().unwrap(), given));
            }
            traffic.check_all().unwrap();
        };
        thread::scope(|scope| (0..16).for_each(|seed| _ = scope.spawn(move || work(seed))));
        drop(swapped);

        let statistics = pool.statistics();
        assert!(statistics.trades > 0 && statistics.peak_held_bytes <= LIMIT, "{statistics:?}");
        assert_marked(&shared, &mark(&shared, allocate(&pool, &shared, LIMIT), 1), 1);
        pool.trim();
        assert_eq!(held_bytes(&pool), 0);
    }
}

#[test]
fn an_upstreams_callback_may_wait_for_a_thread_that_is_allocating() {
    let cache = Arc::new(Mutex::new(()));
    let (report_pressure, pressure) = mpsc::channel();
    let evictable = cache.clone();
    let upstream =
        OnFailure::new(Limited::new(DeviceMemory::new(&device()), 8 * MIB), move |_, _| {
            let _ = report_pressure.send(());
            drop(evictable.lock());
            false
        });
    let pool = Pool::builder(&device()).upstream(upstream).build().unwrap();
    let [a, b] = streams();

    let locked = cache.lock().unwrap();
    let failing = {
        let pool = pool.clone();
        thread::spawn(move || try_allocate(&pool, &a, 16 * MIB).is_err())
    };
    pressure.recv().unwrap();
    let (report_block, block) = mpsc::channel();
    thread::spawn(move || report_block.send(allocate(&pool, &b, 4 * MIB).len()));
    let allocated = block.recv_timeout(Duration::from_secs(20));
    drop(locked);
    assert_eq!(allocated, Ok(4 * MIB));
    assert!(failing.join().unwrap());
}
