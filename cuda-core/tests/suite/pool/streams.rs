//! Which freed memory the pool gives to which stream, and what that stream then waits for.

use std::sync::atomic::Ordering::Release;

use cuda_core::sys::driver as sys;
use cuda_core::{ErrorKind, MemoryResource, Pending, Signal, Until};

use super::*;
use crate::errors::assert_fails;

#[test]
fn a_stream_reuses_its_own_memory_without_waiting() {
    for pool in both_backings().map(|options| options.build().unwrap()) {
        let [a] = streams();
        drop(allocate(&pool, &a, 1));
        let gate = Gate::close(&a);
        let addresses = [4000, 8000, 4000].map(|bytes| {
            let x = mark(&a, allocate(&pool, &a, bytes), 1);
            assert_eq!(pool.statistics().live_bytes, bytes.next_multiple_of(256));
            x.address()
        });
        gate.open();
        assert_eq!(addresses, [addresses[0]; 3]);
        assert_eq!((pool.statistics().live_bytes, held_bytes(&pool)), (0, 2 * MIB));
        pool.trim();
        assert_eq!((held_bytes(&pool), pool.statistics().peak_held_bytes), (0, 2 * MIB));
    }
}

#[test]
fn reused_memory_is_ordered_on_whichever_stream_uses_it_first() {
    let [a, b] = streams();
    let pool = pool();
    // A request for the same size takes a faster path than a request for a different size.
    for len in [64, 128] {
        let mut x = Buffer::uninit_in(&a, 64, pool.clone()).unwrap();
        fill_after(&a, &mut x, 1, SLOW);
        let address = x.address();
        drop(x);
        let mut y = Buffer::<u32>::uninit_in(&a, len, pool.clone()).unwrap();
        y.fill(&b, 2).unwrap();
        a.synchronize().unwrap();
        assert_eq!((y.address(), y.to_vec(&b).unwrap()), (address, vec![2; len]));
        drop(y);
        pool.trim();
    }
}

#[test]
fn the_next_owner_is_ordered_after_the_last_user() {
    for pool in fixed_size_pools(2 * MIB) {
        let [a, b] = streams();
        let gate = Gate::close(&b);
        drop(mark(&b, allocate(&pool, &a, 2 * MIB), 1));
        let y = mark(&a, allocate(&pool, &a, 2 * MIB), 2);
        assert!(!a.is_idle().unwrap());
        assert_eq!(pool.statistics().waits, 1);
        gate.open();
        b.synchronize().unwrap();
        assert_marked(&a, &y, 2);
    }
}

#[test]
fn the_pool_grows_rather_than_make_independent_streams_wait() {
    let [a, b] = streams();
    let pool = pool();
    let gate = Gate::close(&b);
    drop(mark(&b, allocate(&pool, &a, 2 * MIB), 1));
    drop(mark(&b, allocate(&pool, &b, 64 * MIB), 1));
    for bytes in [256, 2 * MIB, 64 * MIB] {
        assert_marked(&a, &mark(&a, allocate(&pool, &a, bytes), 2), 2);
    }
    gate.open();
}

#[test]
fn a_busy_stream_does_not_delay_the_reuse_of_memory_that_it_never_used() {
    for pool in fixed_size_pools(64 * MIB) {
        let [a, b] = streams();
        let gate = Gate::close(&a);
        drop(mark(&a, allocate(&pool, &a, MIB), 1));
        assert_marked(&b, &mark(&b, allocate(&pool, &b, 63 * MIB), 2), 2);
        gate.open();
    }
}

#[test]
fn memory_that_other_streams_are_done_with_is_reused() {
    for pool in both_backings().map(|options| options.build().unwrap()) {
        let [a, b, c] = streams();
        for (owner, user) in [(&a, &a), (&b, &c), (&c, &a), (&b, &b), (&a, &c), (&a, &b)] {
            drop(mark(user, allocate(&pool, owner, 8 * MIB), 1));
            device().synchronize().unwrap();
        }
        assert_eq!((held_bytes(&pool), pool.statistics().waits), (8 * MIB, 0));
    }
}

#[test]
fn memory_that_a_stream_has_finished_with_is_reused_while_that_stream_stays_busy() {
    let [a, b] = streams();
    let pool = pool();
    let mut other = Buffer::<u32>::zeros(&a, 64).unwrap();
    fill_after(&a, &mut other, 1, SLOW);
    drop(mark(&a, allocate(&pool, &a, 8 * MIB), 1));
    // This allocation finds `a` busy, and asks it to record an event before its next work.
    let _grown = allocate(&pool, &b, 8 * MIB);
    let passed = device().new_event().unwrap();
    fill_after(&a, &mut other, 2, 0);
    passed.record(&a).unwrap();
    fill_after(&a, &mut other, 3, 10 * SLOW);
    passed.synchronize().unwrap();
    let _reused = allocate(&pool, &b, 8 * MIB);
    assert_eq!(held_bytes(&pool), 16 * MIB);
}

#[test]
fn a_block_made_of_adjacent_free_blocks_waits_only_for_their_streams() {
    for pool in fixed_size_pools(8 * MIB) {
        let [a, b, c, d] = streams();
        // In address order, the blocks belong to `a`, `b`, `d` and `c`. The block of `d` stays
        // live.
        let blocks = [&a, &b, &d, &c].map(|stream| (stream, allocate(&pool, stream, 2 * MIB)));
        let first = blocks[0].1.address();
        let owners = hold_back(&[&a, &b, &c]);
        let bystander = Gate::close(&c);
        let [x, y, _stays, z] = blocks;
        for (stream, mut block) in [x, y, z] {
            block.fill(stream, 1).unwrap();
        }

        let mut merged = allocate(&pool, &d, 4 * MIB);
        merged.fill(&d, 2).unwrap();
        assert_eq!(merged.address(), first);
        assert!(!d.is_idle().unwrap());
        owners.open();
        for stream in [&a, &b] {
            stream.synchronize().unwrap();
        }
        assert!(merged.to_vec(&d).unwrap().iter().all(|&byte| byte == 2));
        bystander.open();
    }
}

#[test]
fn a_free_block_of_one_stream_is_preferred_to_merging_blocks_of_several() {
    for pool in fixed_size_pools(8 * MIB) {
        let [a, b, c, d] = streams();
        let sizes = [(&a, MIB), (&b, MIB), (&d, 2 * MIB), (&c, 4 * MIB)];
        let blocks = sizes.map(|(stream, bytes)| (stream, allocate(&pool, stream, bytes)));
        let single = blocks[3].1.address();
        let gate = hold_back(&[&a, &b, &c]);
        let [x, y, _stays, z] = blocks;
        for (stream, block) in [x, y, z] {
            drop(mark(stream, block, 1));
        }
        assert_eq!(allocate(&pool, &d, 2 * MIB).address(), single);
        gate.open();
    }
}

#[test]
fn a_failed_allocation_adds_no_wait_and_loses_none() {
    for pool in fixed_size_pools(8 * MIB) {
        let [a, b, c] = streams();
        let x = allocate(&pool, &a, 4 * MIB);
        let _stays = allocate(&pool, &a, 2 * MIB);
        let address = x.address();
        let gate = Gate::close(&a);
        drop(mark(&a, x, 1));

        assert_fails(try_allocate(&pool, &b, 7 * MIB), ErrorKind::OutOfMemory, &[]);
        assert_marked(&b, &mark(&b, allocate(&pool, &b, 2 * MIB), 3), 3);
        let y = mark(&c, allocate(&pool, &c, 4 * MIB), 2);
        assert_eq!(y.address(), address);
        assert!(!c.is_idle().unwrap());
        gate.open();
        a.synchronize().unwrap();
        assert_marked(&c, &y, 2);
    }
}

#[test]
fn a_pool_that_may_not_wait_fails_until_the_work_has_finished() {
    for options in both_backings() {
        let [a, b] = streams();
        let pool = options.limit(4 * MIB).may_wait(false).build().unwrap();
        let x = allocate(&pool, &a, 4 * MIB);
        let gate = Gate::close(&a);
        drop(mark(&a, x, 1));
        assert_fails(try_allocate(&pool, &b, 4 * MIB), ErrorKind::OutOfMemory, &[]);
        assert_eq!(allocate(&pool, &a, 4 * MIB).len(), 4 * MIB);
        gate.open();
        device().synchronize().unwrap();
        assert_eq!((allocate(&pool, &b, 4 * MIB).len(), pool.statistics().waits), (4 * MIB, 0));
    }
}

#[test]
fn two_hundred_streams_pass_memory_along() {
    let [pool, _] = fixed_size_pools(4 * MIB);
    let all = streams::<200>();
    let small = all.each_ref().map(|stream| mark(stream, allocate(&pool, stream, 4096), 1));
    drop(small);
    for (value, stream) in all.iter().enumerate() {
        assert_marked(
            stream,
            &mark(stream, allocate(&pool, stream, 4 * MIB), value as u8),
            value as u8,
        );
    }
}

/// Borrows the handle of `owner`, to get a stream that can be dropped while it is held back.
/// Dropping an owned stream destroys it, which blocks under compute-sanitizer.
fn borrowed_stream(owner: &Stream) -> Stream {
    // SAFETY: the clone of `owner` keeps the handle alive, and nothing captures the stream.
    unsafe { Stream::borrow_raw(&device(), owner.as_raw(), owner.clone()) }.unwrap()
}

#[test]
fn a_new_stream_does_not_inherit_the_busy_memory_of_a_dropped_stream() {
    let [owner] = streams();
    let pool = pool();
    let a = borrowed_stream(&owner);
    let gate = Gate::close(&a);
    let x = mark(&a, allocate(&pool, &a, 2 * MIB), 1);
    let address = x.address();
    drop((x, a));
    let [b] = streams();
    let y = mark(&b, allocate(&pool, &b, 2 * MIB), 2);
    assert_marked(&b, &y, 2);
    gate.open();
    device().synchronize().unwrap();
    assert_eq!(allocate(&pool, &b, 2 * MIB).address(), address);
}

#[test]
fn a_block_outlives_the_streams_that_had_its_memory() {
    let [old, user, owner] = streams();
    let pool = pool();
    let mut blocks = Vec::new();
    for round in 0..6 {
        // In odd rounds the stream is dropped with unfinished work, and its memory goes to an older
        // stream.
        let a = borrowed_stream(&owner);
        let gate = (round % 2 == 1).then(|| Gate::close(&a));
        drop(mark(&a, allocate(&pool, &a, 256), 1));
        drop(a);
        let [b] = streams();
        blocks.push(allocate(&pool, &b, 256));
        if let Some(gate) = gate {
            gate.open();
        }
        device().synchronize().unwrap();
    }
    blocks.push(allocate(&pool, &old, 256));
    drop(old);
    for block in blocks {
        assert_marked(&user, &mark(&user, block, 2), 2);
    }
}

#[test]
fn memory_of_a_default_stream_is_ordered_after_its_thread_has_gone() {
    // These are the values of `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
    let legacy = 1;
    let per_thread = 2;
    for (raw, pool) in [legacy, per_thread].into_iter().zip(fixed_size_pools(2 * MIB)) {
        let [b] = streams();
        let shared = pool.clone();
        let work = move || {
            let raw: sys::CUstream = std::ptr::without_provenance_mut(raw);
            // SAFETY: default streams always exist, and the borrowed stream stays on this thread.
            let default = unsafe { Stream::borrow_raw(&device(), raw, ()) }.unwrap();
            let mut x = Buffer::uninit_in(&default, MIB / 2, shared).unwrap();
            fill_after(&default, &mut x.slice_mut(..64).unwrap(), 1, SLOW);
        };
        std::thread::spawn(work).join().unwrap();
        let y = mark(&b, allocate(&pool, &b, 2 * MIB), 2);
        device().synchronize().unwrap();
        assert_marked(&b, &y, 2);
    }
}

#[test]
fn the_next_owner_of_a_block_waits_for_raw_work_that_was_added_to_it() {
    let [a, b] = streams();
    let [pool, _] = fixed_size_pools(2 * MIB);
    let mut block = pool.allocate(&a, std::alloc::Layout::new::<[u8; 2 * MIB]>()).unwrap();
    let gate = Gate::close(&a);
    device().make_current().unwrap();
    // SAFETY: the block is live during the fill, and is freed with the fill in its pending work.
    unsafe {
        sys::cuMemsetD8Async(block.address, 1, 4, a.as_raw()).unwrap();
        a.add_work_to(&mut block.pending).unwrap();
        pool.deallocate(block);
    }
    let y = mark(&b, allocate(&pool, &b, 2 * MIB), 2);
    assert!(!b.is_idle().unwrap());
    gate.open();
    a.synchronize().unwrap();
    assert_marked(&b, &y, 2);

    let captured = captured(&a, |stream| stream.add_work_to(&mut Pending::default()));
    assert_fails(captured.map(drop), ErrorKind::Capture, &["captured"]);
}

#[test]
fn a_stream_does_not_wait_for_memory_behind_a_signal_while_the_device_has_room() {
    cuda_sim::isolate(&[], || {
        let [a, b] = streams();
        let pool = pool();
        let signal = Signal::new(&device()).unwrap();
        // This is more than the pool would add only to avoid a wait.
        let bytes = device().properties().total_memory / 100 * 15;
        a.wait_value(&signal, Until::Equal(1)).unwrap();
        drop(mark(&a, allocate(&pool, &a, bytes), 1));

        let mut block = allocate(&pool, &b, bytes);
        let waits = pool.statistics().waits;
        if waits == 0 {
            block = mark(&b, block, 2);
            assert_marked(&b, &block, 2);
        }
        signal.on_host().unwrap().store(1, Release);
        assert_eq!(waits, 0);
    });
}

#[test]
fn a_full_pool_hands_out_memory_behind_a_signal_as_a_last_resort() {
    cuda_sim::isolate(&[], || {
        let [a, b] = streams();
        let [pool, _] = fixed_size_pools(12 * MIB);
        let signal = Signal::new(&device()).unwrap();
        let blocks = [2, 2, 2, 2, 4].map(|mib| allocate(&pool, &a, mib * MIB));
        let [first, _stays, second, _stays_too, large] = blocks;
        drop((first, second));
        a.wait_value(&signal, Until::Equal(1)).unwrap();
        drop(mark(&a, large, 1));

        // The first block is made of the two idle chunks, although the busy block would fit.
        let _idle = allocate(&pool, &b, 4 * MIB);
        let waits_for_first = pool.statistics().waits;
        let busy = mark(&b, allocate(&pool, &b, 4 * MIB), 2);
        signal.on_host().unwrap().store(1, Release);
        assert_eq!((waits_for_first, pool.statistics().waits), (0, 1));
        assert_marked(&b, &busy, 2);
    });
}
