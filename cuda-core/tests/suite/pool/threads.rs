//! Many threads that share a pool which is too small for all of them.

use std::sync::Mutex;
use std::thread;

use cuda_core::MemoryResource;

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
