//! Tests of each kind of memory.

use std::ptr::null_mut;

use crate::on_either_driver;
use crate::raw::*;

#[test]
fn kernels_and_the_host_share_pinned_managed_and_registered_memory() {
    on_either_driver(&[], || {
        let [a] = streams();
        let double = Kernel::new("p[t] *= 2;");
        let mut pageable = Box::new([0u32; 5]);
        let pinned = output_of!(cuMemHostAlloc(16, 0));
        let managed = output_of!(cuMemAllocManaged(16, 1));
        let registered = pageable[1..].as_mut_ptr().cast();
        ok!(cuMemHostRegister_v2(registered, 16, 0));
        for first in [pinned, managed as *mut _, registered] {
            // SAFETY: each pointer is to four words, and the kernel has finished before they are
            // read.
            unsafe {
                first.cast::<[u32; 4]>().write([1, 2, 3, 4]);
                double.launch(a, 4, first.addr() as u64);
                cuStreamSynchronize(a).unwrap();
                assert_eq!(first.cast::<[u32; 4]>().read(), [2, 4, 6, 8]);
            }
        }
        assert_codes!(
            cuMemHostRegister_v2(registered, 16, 0) => HOST_MEMORY_ALREADY_REGISTERED,
            cuMemHostUnregister(registered) => SUCCESS,
            cuMemHostUnregister(registered) => HOST_MEMORY_NOT_REGISTERED,
            cuMemFree_v2(pinned.addr() as u64) => INVALID_VALUE,
            cuMemFreeHost(pinned) => SUCCESS,
            cuMemFree_v2(managed) => SUCCESS,
        );
    });
}

#[test]
fn an_upload_has_read_its_pageable_source_when_it_returns() {
    on_either_driver(&[], || {
        let [a] = streams();
        let x = allocate(16);
        let mut words = [1u32, 2, 3, 4];
        ok!(cuMemcpyHtoDAsync_v2(x, words.as_ptr().cast(), 16, a));
        words.fill(0);
        ok!(cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), x, 16, a));
        assert_eq!(words, [1, 2, 3, 4]);
    });
}

#[test]
fn a_peer_copy_accepts_mapped_memory() {
    on_either_driver(&[], || {
        let [a] = streams();
        let context = make_current(0);
        let [mapped, _] = aliases();
        let plain = allocate(16);
        fill(a, mapped, 7);
        ok!(cuMemcpyPeerAsync(plain, context, mapped, context, 16, a));
        assert_eq!(read(a, plain), [7; 4]);
    });
}

#[test]
fn invalid_ranges_and_frees_are_rejected() {
    on_either_driver(&[OutOfBounds, UseAfterFree], || {
        let [a] = streams();
        let x = allocate(CHUNK);
        let y = allocate(16);
        assert_codes!(
            cuMemAlloc_v2(&mut 0, 0) => INVALID_VALUE,
            cuMemAlloc_v2(&mut 0, 1 << 45) => OUT_OF_MEMORY,
            cuMemsetD32Async(x + 2, 0, 1, a) => INVALID_VALUE,
            cuMemsetD8Async(y, 0, 2 * CHUNK, a) => INVALID_VALUE,
            cuMemcpyAsync(y, x, CHUNK, a) => INVALID_VALUE,
            cuMemcpyAsync(0, 0, 0, a) => SUCCESS,
            cuMemFree_v2(0) => SUCCESS,
            cuMemFree_v2(x + 512) => INVALID_VALUE,
            cuMemFree_v2(x) => SUCCESS,
            cuMemFree_v2(x) => INVALID_VALUE,
        );
    });
}

#[test]
fn aliases_share_their_bytes_and_only_whole_chunks_map() {
    on_either_driver(&[], || {
        let [a] = streams();
        let [first, second] = aliases();
        // This fill runs from the end of one mapping into the next.
        fill(a, second - 8, 7);
        assert_eq!(read(a, first)[..2], [7, 7]);
        let large = output_of!(cuMemCreate(2 * CHUNK, &physical_properties(), 0));
        assert_eq!(
            output_of!(cuMemGetAllocationGranularity(
                &physical_properties(),
                CUmemAllocationGranularity_flags(0)
            )),
            CHUNK
        );
        assert_codes!(
            cuMemCreate(&mut 0, 4096, &physical_properties(), 0) => INVALID_VALUE,
            cuMemMap(first, 2 * CHUNK, 0, large, 0) => INVALID_VALUE,
            cuMemAddressFree(first, 2 * CHUNK) => INVALID_VALUE,
            cuMemUnmap(first, 2 * CHUNK) => SUCCESS,
            cuMemMap(first, CHUNK, 0, large, 0) => NOT_SUPPORTED,
            cuMemMap(first, 2 * CHUNK, 0, large, 0) => SUCCESS,
            cuMemUnmap(first, CHUNK) => INVALID_VALUE,
            cuMemUnmap(first, 2 * CHUNK) => SUCCESS,
            cuMemAddressFree(first, CHUNK) => INVALID_VALUE,
            cuMemAddressFree(first, 2 * CHUNK) => SUCCESS,
        );
    });
}

#[test]
fn a_pool_keeps_freed_memory_up_to_its_release_threshold() {
    use CUmemPool_attribute as Attribute;
    on_either_driver(&[], || {
        let [a] = streams();
        let pinned = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let pool = output_of!(cuMemPoolCreate(&CUmemPoolProps {
            allocType: pinned,
            location: on_device(0),
            ..Default::default()
        }));
        let get = |which| {
            let mut value = 0u64;
            ok!(cuMemPoolGetAttribute(pool, which, (&raw mut value).cast()));
            value as usize
        };
        for mut threshold in [0, u64::MAX] {
            ok!(cuMemPoolSetAttribute(
                pool,
                Attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut threshold).cast()
            ));
            let x = output_of!(cuMemAllocFromPoolAsync(CHUNK, pool, a));
            fill(a, x, 3);
            assert_eq!(
                (read(a, x), get(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)),
                ([3; 4], CHUNK)
            );
            ok!(cuMemFreeAsync(x, a), cuStreamSynchronize(a));
            assert_eq!(get(Attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
            assert_eq!(
                get(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) >= CHUNK,
                threshold > 0
            );
        }
        ok!(cuMemPoolTrimTo(pool, 0));
        assert_eq!(get(Attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
        assert_codes!(
            cuMemPoolDestroy(pool) => SUCCESS,
            cuMemPoolDestroy(output_of!(cuDeviceGetDefaultMemPool(0))) => INVALID_VALUE,
            cuMemAllocAsync(null_mut(), 16, a) => INVALID_VALUE,
        );
    });
}
