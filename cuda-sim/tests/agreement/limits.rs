//! Tests of limits, occupancy, waits for values, and green contexts.

use std::ptr::null_mut;

use crate::on_either_driver;
use crate::raw::*;

#[test]
fn impossible_limits_and_peer_access_are_rejected() {
    on_either_driver(&[], || {
        assert_codes!(
            cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, 1 << 20) => INVALID_VALUE,
            cuCtxSetLimit(CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 256) => INVALID_VALUE,
            cuCtxSetLimit(CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 1 << 30) => INVALID_VALUE,
            cuCtxGetLimit(&mut 0, CUlimit::CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH) => UNSUPPORTED_LIMIT,
            cuCtxEnablePeerAccess(output_of!(cuCtxGetCurrent()), 0) => PEER_ACCESS_UNSUPPORTED,
        );
        assert_eq!(output_of!(cuCtxGetLimit(CUlimit::CU_LIMIT_STACK_SIZE)), 1024);
    });
}

#[test]
fn occupancy_is_limited_by_blocks_threads_and_shared_memory() {
    on_either_driver(&[], || {
        let kernel = Kernel::new("p[t] = t;").function;
        let blocks = |(threads, shared)| {
            output_of!(cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel, threads, shared))
        };
        let cases =
            [(1, 0), (65, 0), (1024, 0), (1025, 0), (32, 45_568), (32, 45_569), (32, 50_000)];
        assert_eq!(cases.map(blocks), [32, 21, 2, 0, 5, 4, 0]);
    });
}

#[test]
fn values_are_written_and_waited_for_at_aligned_addresses() {
    on_either_driver(&[], || {
        let [a] = streams();
        let x = allocate(16);
        fill(a, x, 0);
        assert_codes!(
            cuStreamWriteValue64_v2(a, x + 4, 1, 0) => INVALID_VALUE,
            cuStreamWaitValue64_v2(a, x, 1, 64) => INVALID_VALUE,
            cuStreamWriteValue64_v2(a, x + 8, 3 << 32 | 2, 0) => SUCCESS,
            cuStreamWaitValue64_v2(a, x + 8, u64::MAX, 0) => SUCCESS,
        );
        assert_eq!(read(a, x), [0, 0, 2, 3]);
    });
}

#[test]
fn split_sm_groups_add_up_and_their_green_context_runs_kernels() {
    on_either_driver(&[], || {
        // SAFETY: each resource is either of the SM type or all zeros.
        let sms = |group: &CUdevResource| unsafe { group.__bindgen_anon_1.sm.smCount };
        let mut all = CUdevResource::default();
        let mut rest = CUdevResource::default();
        let mut groups = [CUdevResource::default(); 2];
        ok!(cuDeviceGetDevResource(0, &mut all, CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM));
        let mut count = 2;
        assert_codes!(
            cuDevSmResourceSplitByCount(groups.as_mut_ptr(), &mut 2, &all, &mut rest, 0, 1000)
                => INVALID_RESOURCE_CONFIGURATION,
            cuDevSmResourceSplitByCount(groups.as_mut_ptr(), &mut count, &all, &mut rest, 0, 1)
                => SUCCESS,
        );
        assert_eq!((count, 2 * sms(&groups[1]) + sms(&rest)), (2, sms(&all)));
        let description = output_of!(cuDevResourceGenerateDesc(groups.as_mut_ptr(), 2));
        let green = output_of!(cuGreenCtxCreate(description, 0, 1));
        let stream = output_of!(cuGreenCtxStreamCreate(green, 1, 0));
        let x = allocate(16);
        Kernel::new("p[t] = t;").launch(stream, 4, x);
        assert_eq!(read(stream, x), [0, 1, 2, 3]);
        assert_codes!(
            cuGreenCtxStreamCreate(&mut null_mut(), green, 0, 0) => INVALID_VALUE,
            cuStreamDestroy_v2(stream) => SUCCESS,
            cuGreenCtxDestroy(green) => SUCCESS,
        );
    });
}
