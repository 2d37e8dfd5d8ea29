//! Resources, and reuse of memory that is still in use.

use std::alloc::Layout;

use cuda_core::{Buffer, DeviceMemory, ErrorKind, MemoryResource, Pool, Stream};
use cuda_sim::isolate;

use crate::errors::assert_fails;
use crate::fixture::*;

/// Elements in the smallest slab.
const SLAB: usize = (2 << 20) / 4;

fn take(pool: &Pool, stream: &Stream, len: usize) -> Buffer<u32> {
    Buffer::uninit_in(stream, len, pool.clone()).unwrap()
}

#[test]
fn a_stream_reuses_its_own_memory_without_waiting() {
    let ([a], pool) = (streams(), Pool::new(&device()));
    drop(take(&pool, &a, 1));
    let gate = Gate::close(&a);
    let addresses = [1, 2, 3].map(|value| {
        let mut x = take(&pool, &a, 1000);
        x.fill(&a, value).unwrap();
        assert_eq!(pool.live_bytes(), 4096);
        x.address()
    });
    gate.open();
    assert_eq!(addresses, [addresses[0]; 3]);
    assert_eq!((pool.live_bytes(), pool.held_bytes()), (0, 2 << 20));
    pool.trim();
    assert_eq!(pool.held_bytes(), 0);
}

#[test]
fn reused_memory_is_ordered_on_whichever_stream_uses_it_first() {
    let ([a, b], pool) = (streams(), Pool::new(&device()));
    let mut x = take(&pool, &a, 64);
    fill_after(&a, &mut x, 1, SLOW);
    let address = x.address();
    drop(x);
    let mut y = take(&pool, &a, 64);
    y.fill(&b, 2).unwrap();
    a.synchronize().unwrap();
    assert_eq!((y.address(), y.to_vec(&b).unwrap()), (address, vec![2; 64]));
}

#[test]
fn the_next_owner_is_ordered_after_the_last_user() {
    let ([a, b], pool) = (streams(), Pool::new(&device()));
    // So large that the pool reuses it rather than grow.
    let mut x = take(&pool, &a, 64 * SLAB);
    fill_after(&b, &mut x.slice_mut(..64).unwrap(), 1, SLOW);
    let address = x.address();
    drop(x);
    let y = Buffer::<u32>::zeros_in(&a, 64, pool.clone()).unwrap();
    b.synchronize().unwrap();
    assert_eq!((y.address(), y.to_vec(&a).unwrap()), (address, vec![0; 64]));
}

#[test]
fn the_pool_grows_rather_than_make_independent_streams_wait() {
    let ([a, b], pool) = (streams(), Pool::new(&device()));
    let gate = Gate::close(&b);
    take(&pool, &a, SLAB).fill(&b, 1).unwrap();
    take(&pool, &b, SLAB).fill(&b, 1).unwrap();
    let x = Buffer::<u32>::zeros_in(&a, 64, pool.clone()).unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), [0; 64]);
    gate.open();
}

#[test]
fn memory_that_other_streams_are_done_with_is_reused() {
    let pool = Pool::new(&device());
    for _ in 0..50 {
        let [a, b] = streams();
        take(&pool, &a, SLAB).fill(&b, 1).unwrap();
        b.synchronize().unwrap();
    }
    assert_eq!(pool.held_bytes(), 2 << 20);
}

#[test]
fn a_full_device_hands_out_busy_memory_in_order_even_after_a_failure() {
    isolate(&[], || {
        let ([a, b, c], pool) = (streams(), Pool::new(&device()));
        let len = device().free_memory().unwrap() / 4 * 6 / 10;
        let mut x = take(&pool, &a, len);
        let (address, gate) = (x.address(), Gate::close(&a));
        x.slice_mut(..64).unwrap().fill(&a, 1).unwrap();
        drop(x);

        assert_fails(
            Buffer::<u32>::uninit_in(&b, 4 * len, pool.clone()),
            ErrorKind::OutOfMemory,
            &[],
        );
        b.synchronize().unwrap();
        let mut y = take(&pool, &c, len);
        assert_eq!(y.address(), address);
        let mut start = y.slice_mut(..64).unwrap();
        start.fill(&c, 2).unwrap();
        assert!(!c.is_idle().unwrap());
        gate.open();
        a.synchronize().unwrap();
        assert_eq!(start.to_vec(&c).unwrap(), [2; 64]);
    });
}

#[test]
fn free_slabs_are_returned_to_make_room() {
    isolate(&[], || {
        let ([a], pool) = (streams(), Pool::new(&device()));
        let tenth = device().free_memory().unwrap() / 4 / 10;
        let [first, _second] = [(); 2].map(|()| take(&pool, &a, 3 * tenth));
        drop(first);
        assert_eq!(take(&pool, &a, 6 * tenth).len(), 6 * tenth);
    });
}

#[test]
fn blocks_have_the_alignment_asked_for_and_stay_apart() {
    let [a] = streams();
    let resources: [&dyn MemoryResource; 2] =
        [&Pool::new(&device()), &DeviceMemory::new(&device())];
    for resource in resources {
        let layouts = (0..24).map(|power| Layout::from_size_align(300, 1 << power).unwrap());
        let mut blocks =
            Vec::from_iter(layouts.map(|layout| resource.allocate(&a, layout).unwrap()));
        blocks.sort_by_key(|block| block.address);
        assert!(blocks.windows(2).all(|pair| pair[0].address + 300 <= pair[1].address));
        for block in blocks {
            assert!(block.address.is_multiple_of(block.layout.align().max(256) as u64));
            // SAFETY: the block is unchanged and unused.
            unsafe { resource.deallocate(block) };
        }
    }
}

#[test]
fn an_unknown_default_resource_is_an_error() {
    isolate(&[("CUDA_CORE_MEMORY", "drect".as_ref())], || {
        let [a] = streams();
        assert_fails(
            Buffer::<u8>::zeros(&a, 1),
            ErrorKind::InvalidArgument,
            &["drect", "`direct`"],
        );
    });
}
