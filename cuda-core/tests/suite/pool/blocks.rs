//! The pool's alignment, empty blocks, upstream resources, and the choice of the default resource.

use std::alloc::Layout;
use std::sync::Arc;

use cuda_core::adaptors::Limited;
use cuda_core::{ErrorKind, ManagedMemory, MemoryResource, PageableMemory, PinnedMemory};
use cuda_sim::isolate;

use super::*;
use crate::errors::assert_fails;

#[test]
fn blocks_have_the_requested_alignment_and_do_not_overlap() {
    let [a] = streams();
    let [mapped, slabs] = both_backings().map(|options| options.build().unwrap());
    let resources: [&dyn MemoryResource; 3] = [&mapped, &slabs, &DeviceMemory::new(&device())];
    for resource in resources {
        let layouts = (0..28).map(|power| Layout::from_size_align(300, 1 << power).unwrap());
        let mut blocks =
            Vec::from_iter(layouts.map(|layout| resource.allocate(&a, layout).unwrap()));
        blocks.sort_by_key(|block| block.address);
        assert!(blocks.windows(2).all(|pair| pair[0].address + 300 <= pair[1].address));
        assert!([0, 28 * 512].contains(&mapped.statistics().live_bytes), "padding is given back");
        for block in blocks {
            assert!(block.address.is_multiple_of(block.layout.align().max(256) as u64));
            // SAFETY: the block is unchanged and unused.
            unsafe { resource.deallocate(block) };
        }
        resource.trim();
    }
    assert_eq!([held_bytes(&mapped), held_bytes(&slabs)], [0; 2]);
}

#[test]
fn aligned_blocks_can_fill_the_limit() {
    let [a] = streams();
    let [pool, _] = fixed_size_pools(8 * MIB);
    let layout = Layout::from_size_align(2 * MIB, 2 * MIB).unwrap();
    let blocks = [(); 4].map(|()| pool.allocate(&a, layout).unwrap());
    assert_eq!(pool.statistics().largest_free_bytes, 0);
    for block in blocks {
        // SAFETY: the block is unchanged and unused.
        unsafe { pool.deallocate(block) };
    }
}

#[test]
fn an_empty_block_takes_no_memory() {
    let [a] = streams();
    let [pool, _] = fixed_size_pools(0);
    let block = pool.allocate(&a, Layout::from_size_align(0, 4096).unwrap()).unwrap();
    assert_eq!((block.address % 4096, held_bytes(&pool)), (0, 0));
    // SAFETY: the block is unchanged.
    unsafe { pool.deallocate(block) };
    assert_fails(try_allocate(&pool, &a, 1), ErrorKind::OutOfMemory, &[]);
}

#[test]
fn a_kernel_writes_to_pinned_and_managed_pools() {
    let [a] = streams();
    let managed = ManagedMemory::new(&device()).unwrap();
    for upstream in
        [Limited::new(PinnedMemory::new(&device()), 64 * MIB), Limited::new(managed, 64 * MIB)]
    {
        let pool = Pool::builder(&device()).upstream(upstream.clone()).build().unwrap();
        let mut x = Buffer::zeros_in(&a, 1000, pool.clone()).unwrap();
        add(&a, &mut x, 7).unwrap();
        drop(pool);
        assert_eq!((x.to_vec(&a).unwrap(), upstream.live_bytes()), (vec![7; 1000], 2 * MIB));
        drop(x);
        assert_eq!(upstream.live_bytes(), 0);
    }
}

#[test]
fn a_pool_of_pageable_memory_fills_its_upstream_and_empties_it() {
    let [a] = streams();
    let upstream = Limited::new(PageableMemory::new(), 9 * MIB);
    let pool = Pool::builder(&device()).upstream(upstream.clone()).build().unwrap();
    let blocks = Vec::from_iter(std::iter::from_fn(|| try_allocate(&pool, &a, MIB).ok()));
    assert_eq!(blocks.len(), 9);
    drop(blocks);
    assert_eq!(allocate(&pool, &a, 9 * MIB).len(), upstream.live_bytes());
    pool.trim();
    assert_eq!(upstream.live_bytes(), 0);
}

#[test]
fn a_leaked_block_keeps_the_pools_upstream_alive() {
    let [a] = streams();
    let upstream = Arc::new(Limited::new(PageableMemory::new(), 2 * MIB));
    let pool = Pool::builder(&device()).upstream(upstream.clone()).build().unwrap();
    let _block = pool.allocate(&a, Layout::new::<u64>()).unwrap();
    drop(pool);
    assert_eq!((upstream.live_bytes(), Arc::strong_count(&upstream)), (2 * MIB, 2));
}

#[test]
fn the_direct_default_resource_frees_a_dropped_buffer_at_once() {
    isolate(&[("CUDA_CORE_MEMORY", "direct".as_ref())], || {
        let [a] = streams();
        let x = Buffer::<u8>::zeros(&a, 64 * MIB).unwrap();
        let before = device().free_memory().unwrap();
        drop(x);
        assert!(device().free_memory().unwrap() >= before + 64 * MIB);
    });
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
