//! Limits, occupancy, values that streams wait for, and green contexts.

use std::ptr::null_mut;

use crate::agree;
use crate::raw::*;

#[test]
fn limits_and_peers_refuse_what_cannot_be() {
    agree(&[], || {
        returns!(
            cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, 1 << 20) => INVALID_VALUE,
            cuCtxSetLimit(CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 256) => INVALID_VALUE,
            cuCtxSetLimit(CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 1 << 30) => INVALID_VALUE,
            cuCtxGetLimit(&mut 0, CUlimit::CU_LIMIT_DEV_RUNTIME_SYNC_DEPTH) => UNSUPPORTED_LIMIT,
            cuCtxEnablePeerAccess(made!(cuCtxGetCurrent()), 0) => PEER_ACCESS_UNSUPPORTED,
        );
        assert_eq!(made!(cuCtxGetLimit(CUlimit::CU_LIMIT_STACK_SIZE)), 1024);
    });
}

#[test]
fn occupancy_is_bound_by_blocks_threads_and_shared_memory() {
    agree(&[], || {
        let kernel = Kernel::new("p[t] = t;").function;
        let blocks = |(threads, shared)| {
            made!(cuOccupancyMaxActiveBlocksPerMultiprocessor(kernel, threads, shared))
        };
        let cases =
            [(1, 0), (65, 0), (1024, 0), (1025, 0), (32, 45_568), (32, 45_569), (32, 50_000)];
        assert_eq!(cases.map(blocks), [32, 21, 2, 0, 5, 4, 0]);
    });
}

#[test]
fn values_are_written_and_waited_for_at_aligned_addresses() {
    agree(&[], || {
        let ([a], x) = (streams(), allocate(16));
        fill(a, x, 0);
        returns!(
            cuStreamWriteValue64_v2(a, x + 4, 1, 0) => INVALID_VALUE,
            cuStreamWaitValue64_v2(a, x, 1, 64) => INVALID_VALUE,
            cuStreamWriteValue64_v2(a, x + 8, 3 << 32 | 2, 0) => SUCCESS,
            cuStreamWaitValue64_v2(a, x + 8, u64::MAX, 0) => SUCCESS,
        );
        assert_eq!(read(a, x), [0, 0, 2, 3]);
    });
}

#[test]
fn a_green_context_is_made_of_groups_that_add_up() {
    agree(&[], || {
        // SAFETY: each is of SMs, or all zeros.
        let sms = |group: &CUdevResource| unsafe { group.__bindgen_anon_1.sm.smCount };
        let (mut all, mut rest, mut groups) = <(_, _, [_; 2])>::default();
        ok!(cuDeviceGetDevResource(0, &mut all, CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM));
        let mut count = 2;
        returns!(
            cuDevSmResourceSplitByCount(groups.as_mut_ptr(), &mut 2, &all, &mut rest, 0, 1000) => INVALID_RESOURCE_CONFIGURATION,
            cuDevSmResourceSplitByCount(groups.as_mut_ptr(), &mut count, &all, &mut rest, 0, 1) => SUCCESS,
        );
        assert_eq!((count, 2 * sms(&groups[1]) + sms(&rest)), (2, sms(&all)));
        let description = made!(cuDevResourceGenerateDesc(groups.as_mut_ptr(), 2));
        let green = made!(cuGreenCtxCreate(description, 0, 1));
        let (stream, x) = (made!(cuGreenCtxStreamCreate(green, 1, 0)), allocate(16));
        Kernel::new("p[t] = t;").launch(stream, 4, x);
        assert_eq!(read(stream, x), [0, 1, 2, 3]);
        returns!(
            cuGreenCtxStreamCreate(&mut null_mut(), green, 0, 0) => INVALID_VALUE,
            cuStreamDestroy_v2(stream) => SUCCESS,
            cuGreenCtxDestroy(green) => SUCCESS,
        );
    });
}
