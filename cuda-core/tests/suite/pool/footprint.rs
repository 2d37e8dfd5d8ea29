//! Programs that could make the pool hold far more than they use.

use cuda_core::{ErrorKind, MemoryResource, PinnedMemory};
use cuda_sim::isolate;

use super::*;
use crate::errors::assert_fails;

const KIB: usize = 1 << 10;

/// Allocates a temporary of `bytes`, and after it four bytes that are added to `kept`.
fn decode(
    pool: &Pool,
    stream: &Stream,
    bytes: usize,
    kept: &mut Vec<Buffer<u8>>,
) -> cuda_core::Result<()> {
    let _temporary = try_allocate(pool, stream, bytes)?;
    kept.push(try_allocate(pool, stream, 4)?);
    Ok(())
}

#[test]
fn small_blocks_that_are_kept_do_not_pin_the_memory_of_growing_temporaries() {
    // Other tests' work would keep the pool of slabs from giving them back.
    isolate(&[], || {
        for pool in both_backings().map(|options| options.build().unwrap()) {
            let [a] = streams();
            let mut kept = Vec::new();
            for round in 0..400 {
                decode(&pool, &a, 64 * MIB + round * 64 * KIB, &mut kept).unwrap();
            }
            // The last temporary has 89 MiB. The best of the other allocators holds 102.
            assert!(pool.statistics().peak_held_bytes <= 102 * MIB, "{:?}", pool.statistics());
            pool.trim();
            assert_eq!(held_bytes(&pool), 2 * MIB);
        }
    });
}

#[test]
fn under_a_limit_a_growing_temporary_fails_only_when_it_no_longer_fits() {
    let [mapped, slabs] = both_backings();
    for options in [mapped, slabs, Pool::builder(&device()).initial_size(32 * MIB)] {
        let [a] = streams();
        let pool = options.limit(32 * MIB).build().unwrap();
        let mut kept = Vec::new();
        // By the end, the kept blocks take two pages of 2 MiB.
        for bytes in (4 * MIB..=28 * MIB).step_by(4 * KIB) {
            decode(&pool, &a, bytes, &mut kept).unwrap();
        }
        assert_fails(try_allocate(&pool, &a, 30 * MIB), ErrorKind::OutOfMemory, &[]);
    }
}

#[test]
fn a_pinned_pool_exchanges_slabs_that_have_become_too_small() {
    // Other tests' work would keep the device from becoming idle.
    isolate(&[], || {
        // On a device that is busy at each allocation, the pool may hold twice its ceiling.
        for (waits, max_held) in [(true, 290 * MIB), (false, 290 * MIB * 13 / 4)] {
            let [a] = streams();
            let pinned = PinnedMemory::new(&device());
            let pool = Pool::builder(&device()).upstream(pinned).build().unwrap();
            for mib in (260..=290).step_by(3) {
                drop(mark(&a, allocate(&pool, &a, mib * MIB), 1));
                if waits {
                    a.synchronize().unwrap();
                }
            }
            assert!(pool.statistics().peak_held_bytes <= max_held, "{:?}", pool.statistics());
        }
    });
}

#[test]
fn small_and_larger_blocks_in_turn_do_not_take_one_page_from_each_other() {
    for pool in both_backings().map(|options| options.build().unwrap()) {
        let [a] = streams();
        let [small, larger] = [MIB / 2, MIB].map(|bytes| allocate(&pool, &a, bytes).address());
        assert_ne!(small, larger);
        for _ in 0..3 {
            let again = [MIB / 2, MIB].map(|bytes| allocate(&pool, &a, bytes).address());
            assert_eq!(again, [small, larger]);
        }
    }
}
