//! Contexts, default streams and events.

use std::ptr::null_mut;

use crate::agree;
use crate::raw::*;

#[test]
fn with_no_context_only_work_on_a_stream_goes_on() {
    agree(&[WrongContext], || {
        let ([a], x, event) = (streams(), allocate(16), event());
        returns!(
            cuCtxPopCurrent_v2(&mut null_mut()) => SUCCESS,
            cuCtxPopCurrent_v2(&mut null_mut()) => INVALID_CONTEXT,
            cuCtxGetDevice(&mut 0) => INVALID_CONTEXT,
            cuMemAlloc_v2(&mut 0, 16) => INVALID_CONTEXT,
            cuStreamCreate(&mut null_mut(), 0) => INVALID_CONTEXT,
            cuStreamSynchronize(CU_STREAM_LEGACY) => INVALID_CONTEXT,
            cuMemsetD8Async(x, 0, 16, a) => SUCCESS,
            cuEventRecord(event, a) => SUCCESS,
            cuStreamSynchronize(a) => SUCCESS,
        );
    });
}

#[test]
fn a_stream_takes_no_kernel_and_no_event_of_another_context() {
    agree(&[WrongContext], || {
        let ([own], kernel, event) = (streams(), Kernel::new(""), event());
        let other = made!(cuCtxCreate_v3(null_mut(), 0, 0, 0));
        let [foreign] = streams();
        returns!(
            kernel.try_launch(foreign, 1, 0) => INVALID_HANDLE,
            cuEventRecord(event, foreign) => INVALID_HANDLE,
            kernel.try_launch(own, 1, 0) => SUCCESS,
            cuEventRecord(event, own) => SUCCESS,
            cuStreamWaitEvent(foreign, event, 0) => SUCCESS,
            cuCtxDestroy_v2(other) => SUCCESS,
            cuCtxSynchronize() => SUCCESS,
        );
    });
}

#[test]
fn the_legacy_stream_takes_turns_with_blocking_streams() {
    agree(&[], || {
        let (blocking, x) = (made!(cuStreamCreate(0)), allocate(16));
        let add = Kernel::new("__nanosleep(1000000); p[t] = 10 * p[t] + 1;");
        fill(CU_STREAM_LEGACY, x, 0);
        for stream in [blocking, null_mut(), CU_STREAM_PER_THREAD, CU_STREAM_LEGACY, blocking] {
            add.launch(stream, 4, x);
        }
        assert_eq!(read(CU_STREAM_LEGACY, x), [11_111; 4]);
    });
}

#[test]
fn bad_arguments_get_the_drivers_codes() {
    agree(&[], || {
        let ([a], [plain, timed]) = (streams(), [made!(cuEventCreate(2)), event()]);
        let kernel = Kernel::new("");
        returns!(
            cuInit(1) => INVALID_VALUE,
            cuDeviceGet(&mut 0, 99) => INVALID_DEVICE,
            cuDeviceGetCount(null_mut()) => INVALID_VALUE,
            cuStreamCreate(&mut null_mut(), 8) => INVALID_VALUE,
            cuEventQuery(timed) => SUCCESS,
            cuEventElapsedTime(&mut 0.0, timed, timed) => INVALID_HANDLE,
            cuEventRecord(plain, a).and(cuStreamSynchronize(a)) => SUCCESS,
            cuEventElapsedTime(&mut 0.0, plain, plain) => INVALID_HANDLE,
            kernel.try_launch(a, 0, 0) => INVALID_VALUE,
            kernel.try_launch(a, 1025, 0) => INVALID_VALUE,
            cuModuleGetFunction(&mut null_mut(), kernel.module, c"absent".as_ptr()) => NOT_FOUND,
            cuModuleLoadData(&mut null_mut(), c".version 8.0\n.target sm_75\n.address_size 64\n.entry".as_ptr().cast()) => INVALID_PTX,
            cuDevicePrimaryCtxRelease_v2(0) => SUCCESS,
            cuDevicePrimaryCtxRelease_v2(0) => INVALID_CONTEXT,
        );
    });
}

#[test]
fn with_no_context_no_copy_crosses_from_one_mapping_into_the_next() {
    agree(&[], || {
        let ([a], [_, second], plain) = (streams(), aliases(), allocate(16));
        let (across, mut host) = (second - 8, [0u8; 16]);
        let host = host.as_mut_ptr().cast();
        let context = made!(cuCtxPopCurrent_v2());
        returns!(
            cuMemcpyHtoDAsync_v2(across, host, 16, a) => INVALID_VALUE,
            cuMemcpyDtoHAsync_v2(host, across, 16, a) => INVALID_VALUE,
            cuMemcpyAsync(plain, across, 16, a) => INVALID_VALUE,
            cuMemcpyHtoDAsync_v2(across, host, 8, a) => SUCCESS,
            cuMemsetD8Async(across, 0, 16, a) => SUCCESS,
            cuCtxPushCurrent_v2(context) => SUCCESS,
            cuMemcpyHtoDAsync_v2(across, host, 16, a) => SUCCESS,
            cuMemcpyDtoHAsync_v2(host, across, 16, a) => SUCCESS,
            cuMemcpyAsync(plain, across, 16, a) => SUCCESS,
            cuStreamSynchronize(a) => SUCCESS,
        );
    });
}

#[test]
fn a_capture_takes_a_plain_copy_between_contexts_and_no_peer_copy() {
    agree(&[IllegalInCapture], || {
        let other = made!(cuCtxCreate_v3(null_mut(), 0, 0, 0));
        let there = allocate(16);
        ok!(cuCtxPopCurrent_v2(&mut null_mut()));
        let (own, [a], here) = (made!(cuCtxGetCurrent()), streams(), allocate(16));
        fill(a, here, 7);
        let plain = capture(a, || ok!(cuMemcpyAsync(there, here, 16, a)));
        ok!(cuGraphLaunch(plain, a));
        assert_eq!(read(a, there), [7; 4]);

        let unified = CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        let mut pitched = CUDA_MEMCPY3D_PEER::default();
        (pitched.srcMemoryType, pitched.srcDevice, pitched.srcContext) = (unified, here, own);
        (pitched.dstMemoryType, pitched.dstDevice, pitched.dstContext) = (unified, there, other);
        (pitched.WidthInBytes, pitched.Height, pitched.Depth) = (16, 1, 1);
        returns!(
            cuStreamBeginCapture_v2(a, RELAXED) => SUCCESS,
            cuMemcpyPeerAsync(there, other, here, own, 16, a) => STREAM_CAPTURE_UNSUPPORTED,
            cuStreamEndCapture(a, &mut null_mut()) => STREAM_CAPTURE_INVALIDATED,
            cuStreamBeginCapture_v2(a, RELAXED) => SUCCESS,
            cuMemcpy3DPeerAsync(&pitched, a) => STREAM_CAPTURE_UNSUPPORTED,
            cuStreamEndCapture(a, &mut null_mut()) => STREAM_CAPTURE_INVALIDATED,
        );
    });
}
