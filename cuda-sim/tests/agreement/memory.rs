//! Each kind of memory.

use std::ptr::null_mut;

use crate::agree;
use crate::raw::*;

#[test]
fn kernels_and_the_host_share_pinned_managed_and_registered_memory() {
    agree(&[], || {
        let ([a], double, mut own) = (streams(), Kernel::new("p[t] *= 2;"), vec![0u32; 5]);
        let (pinned, managed) = (made!(cuMemHostAlloc(16, 0)), made!(cuMemAllocManaged(16, 1)));
        let registered = own[1..].as_mut_ptr().cast();
        ok!(cuMemHostRegister_v2(registered, 16, 0));
        for first in [pinned, managed as *mut _, registered] {
            // SAFETY: each has four words, and the kernel is done with them before they are read.
            unsafe {
                first.cast::<[u32; 4]>().write([1, 2, 3, 4]);
                double.launch(a, 4, first.addr() as u64);
                cuStreamSynchronize(a).unwrap();
                assert_eq!(first.cast::<[u32; 4]>().read(), [2, 4, 6, 8]);
            }
        }
        returns!(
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
fn an_upload_is_done_with_pageable_memory_when_it_returns() {
    agree(&[], || {
        let ([a], x, mut words) = (streams(), allocate(16), [1u32, 2, 3, 4]);
        ok!(cuMemcpyHtoDAsync_v2(x, words.as_ptr().cast(), 16, a));
        words.fill(0);
        ok!(cuMemcpyDtoHAsync_v2(words.as_mut_ptr().cast(), x, 16, a));
        assert_eq!(words, [1, 2, 3, 4]);
    });
}

#[test]
fn a_peer_copy_takes_mapped_memory() {
    agree(&[], || {
        let ([a], context, [mapped, _], plain) = (streams(), open(0), aliases(), allocate(16));
        fill(a, mapped, 7);
        ok!(cuMemcpyPeerAsync(plain, context, mapped, context, 16, a));
        assert_eq!(read(a, plain), [7; 4]);
    });
}

#[test]
fn ranges_and_frees_are_checked() {
    agree(&[OutOfBounds, UseAfterFree], || {
        let ([a], x, y) = (streams(), allocate(CHUNK), allocate(16));
        returns!(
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
    agree(&[], || {
        let ([a], [first, second]) = (streams(), aliases());
        // This runs from the end of one mapping into the next.
        fill(a, second - 8, 7);
        assert_eq!(read(a, first)[..2], [7, 7]);
        let large = made!(cuMemCreate(2 * CHUNK, &physical_properties(), 0));
        assert_eq!(
            made!(cuMemGetAllocationGranularity(
                &physical_properties(),
                CUmemAllocationGranularity_flags(0)
            )),
            CHUNK
        );
        returns!(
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
fn a_pool_keeps_what_its_threshold_says() {
    use CUmemPool_attribute as A;
    agree(&[], || {
        let ([a], pinned) = (streams(), CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED);
        let pool = made!(cuMemPoolCreate(&CUmemPoolProps {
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
                A::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut threshold).cast()
            ));
            let x = made!(cuMemAllocFromPoolAsync(CHUNK, pool, a));
            fill(a, x, 3);
            assert_eq!((read(a, x), get(A::CU_MEMPOOL_ATTR_USED_MEM_CURRENT)), ([3; 4], CHUNK));
            ok!(cuMemFreeAsync(x, a), cuStreamSynchronize(a));
            assert_eq!(get(A::CU_MEMPOOL_ATTR_USED_MEM_CURRENT), 0);
            assert_eq!(get(A::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT) >= CHUNK, threshold > 0);
        }
        ok!(cuMemPoolTrimTo(pool, 0));
        assert_eq!(get(A::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT), 0);
        returns!(
            cuMemPoolDestroy(pool) => SUCCESS,
            cuMemPoolDestroy(made!(cuDeviceGetDefaultMemPool(0))) => INVALID_VALUE,
            cuMemAllocAsync(null_mut(), 16, a) => INVALID_VALUE,
        );
    });
}
