//! Tests of device attributes, and of the settings of contexts, kernels and memory.

use std::ptr::null_mut;

use crate::on_either_driver;
use crate::raw::*;

#[test]
fn every_device_attribute_has_a_value() {
    on_either_driver(&[], || {
        let code = |number| code!(cuDeviceGetAttribute(&mut 0, CUdevice_attribute(number), 0));
        let missing = (0..CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX.0).chain([1000]);
        assert_eq!(Vec::from_iter(missing.filter(|&number| code(number) != "SUCCESS")), [0, 1000]);
    });
}

#[test]
fn a_context_keeps_its_flags_and_its_cache_preference() {
    on_either_driver(&[], || {
        let blocking = CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC.0;
        let shared = CUfunc_cache::CU_FUNC_CACHE_PREFER_SHARED;
        let mut config = CUfunc_cache(9);
        assert_codes!(
            cuCtxSetFlags(blocking) => SUCCESS,
            cuCtxSetFlags(1 << 20) => INVALID_VALUE,
            cuCtxSetCacheConfig(shared) => SUCCESS,
            cuCtxGetCacheConfig(&mut config) => SUCCESS,
            cuFuncSetCacheConfig(Kernel::new("").function, shared) => SUCCESS,
        );
        let waiting = output_of!(cuCtxGetFlags()) & CUctx_flags::CU_CTX_SCHED_MASK.0;
        assert_eq!((waiting, config), (blocking, shared));
    });
}

#[test]
fn a_context_can_be_named_without_being_current() {
    on_either_driver(&[], || {
        let [a] = streams();
        let x = allocate(16);
        fill(a, x, 1);
        let context = output_of!(cuCtxPopCurrent_v2());
        ok!(cuCtxSynchronize_v2(context));
        assert_eq!(output_of!(cuCtxGetDevice_v2(context)), 0);
        ok!(cuCtxPushCurrent_v2(context), cuStreamQuery(a));
    });
}

#[test]
fn a_reset_frees_the_memory_of_a_primary_context() {
    on_either_driver(&[], || {
        let x = allocate(1024);
        let mut len = 0;
        assert_eq!((output_of!(cuMemGetAddressRange_v2(&mut len, x + 9)), len), (x, 1024));
        ok!(cuDevicePrimaryCtxReset_v2(0));
        make_current(0);
        assert_codes!(cuMemGetAddressRange_v2(&mut 0, &mut len, x) => NOT_FOUND);
    });
}

#[test]
fn a_devices_current_pool_is_its_default_again_once_destroyed() {
    on_either_driver(&[], || {
        let [a] = streams();
        let pool = output_of!(cuMemPoolCreate(&CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            location: on_device(0),
            ..Default::default()
        }));
        ok!(cuDeviceSetMemPool(0, pool));
        let x = output_of!(cuMemAllocAsync(1024, a));
        let mut used = 0u64;
        let which = CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT;
        ok!(cuMemPoolGetAttribute(pool, which, (&raw mut used).cast()));
        assert_eq!((output_of!(cuDeviceGetMemPool(0)), used), (pool, 1024));
        ok!(cuMemFreeAsync(x, a), cuStreamSynchronize(a), cuMemPoolDestroy(pool));
        assert_eq!(output_of!(cuDeviceGetMemPool(0)), output_of!(cuDeviceGetDefaultMemPool(0)));
    });
}

#[test]
fn only_a_whole_managed_allocation_is_attached_to_a_stream() {
    on_either_driver(&[], || {
        let [a] = streams();
        let single = CUmemAttach_flags::CU_MEM_ATTACH_SINGLE.0;
        let x = output_of!(cuMemAllocManaged(4096, CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL.0));
        assert_codes!(
            cuStreamAttachMemAsync(a, x, 0, single) => SUCCESS,
            cuStreamAttachMemAsync(a, x, 4096, single) => SUCCESS,
            cuStreamAttachMemAsync(a, x, 16, single) => INVALID_VALUE,
            cuStreamAttachMemAsync(a, allocate(16), 0, single) => INVALID_VALUE,
            cuStreamAttachMemAsync(null_mut(), x, 0, single) => INVALID_VALUE,
        );
    });
}

#[test]
fn the_suggested_block_size_is_the_largest_that_fills_an_sm_best() {
    extern "C" fn bytes_for(threads: i32) -> usize {
        100 * threads as usize
    }
    on_either_driver(&[], || {
        let kernel = Kernel::new("p[t] = t;").function;
        let sms = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        let sms = output_of!(cuDeviceGetAttribute(sms, 0));
        let suggest = |bytes_for, bytes, max| {
            let mut threads = 0;
            let blocks = output_of!(cuOccupancyMaxPotentialBlockSize(
                &mut threads,
                kernel,
                bytes_for,
                bytes,
                max
            ));
            [blocks / sms, threads]
        };
        assert_eq!(suggest(None, 0, 0), [2, 1024]);
        assert_eq!(suggest(None, 0, 100), [32, 64]);
        assert_eq!(suggest(None, 40_000, 300), [5, 300]);
        assert_eq!(suggest(Some(bytes_for), 0, 0), [8, 256]);
    });
}
