//! Tests of contexts, default streams and events.

use std::ptr::null_mut;

use crate::on_either_driver;
use crate::raw::*;

#[test]
fn only_calls_on_a_created_stream_work_with_no_current_context() {
    on_either_driver(&[WrongContext], || {
        let [a] = streams();
        let x = allocate(16);
        let event = event();
        assert_codes!(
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
fn a_stream_rejects_kernels_and_event_records_of_another_context() {
    on_either_driver(&[WrongContext], || {
        let [own] = streams();
        let kernel = Kernel::new("");
        let event = event();
        let other = output_of!(cuCtxCreate_v3(null_mut(), 0, 0, 0));
        let [foreign] = streams();
        assert_codes!(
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
fn the_legacy_stream_synchronises_with_blocking_streams() {
    on_either_driver(&[], || {
        let blocking = output_of!(cuStreamCreate(0));
        let x = allocate(16);
        let add = Kernel::new("__nanosleep(1000000); p[t] = 10 * p[t] + 1;");
        fill(CU_STREAM_LEGACY, x, 0);
        for stream in [blocking, null_mut(), CU_STREAM_PER_THREAD, CU_STREAM_LEGACY, blocking] {
            add.launch(stream, 4, x);
        }
        assert_eq!(read(CU_STREAM_LEGACY, x), [11_111; 4]);
    });
}

#[test]
fn invalid_arguments_return_the_real_drivers_codes() {
    on_either_driver(&[], || {
        let [a] = streams();
        let [plain, timed] =
            [output_of!(cuEventCreate(CUevent_flags::CU_EVENT_DISABLE_TIMING.0)), event()];
        let kernel = Kernel::new("");
        assert_codes!(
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
            cuModuleLoadData(&mut null_mut(), c".version 8.0\n.target sm_75\n.address_size 64\n.entry".as_ptr().cast())
                => INVALID_PTX,
            cuDevicePrimaryCtxRelease_v2(0) => SUCCESS,
            cuDevicePrimaryCtxRelease_v2(0) => INVALID_CONTEXT,
        );
    });
}

#[test]
fn a_copy_across_two_mappings_needs_a_current_context() {
    on_either_driver(&[], || {
        let [a] = streams();
        let [_, second] = aliases();
        let plain = allocate(16);
        let across = second - 8;
        let mut host = [0u8; 16];
        let host = host.as_mut_ptr().cast();
        let context = output_of!(cuCtxPopCurrent_v2());
        assert_codes!(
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
fn a_plain_copy_between_contexts_can_be_captured_but_a_peer_copy_cannot() {
    on_either_driver(&[IllegalInCapture], || {
        let other = output_of!(cuCtxCreate_v3(null_mut(), 0, 0, 0));
        let there = allocate(16);
        ok!(cuCtxPopCurrent_v2(&mut null_mut()));
        let own = output_of!(cuCtxGetCurrent());
        let [a] = streams();
        let here = allocate(16);
        fill(a, here, 7);
        let plain = capture(a, || ok!(cuMemcpyAsync(there, here, 16, a)));
        ok!(cuGraphLaunch(plain, a));
        assert_eq!(read(a, there), [7; 4]);

        let unified = CUmemorytype::CU_MEMORYTYPE_UNIFIED;
        let pitched = CUDA_MEMCPY3D_PEER {
            srcMemoryType: unified,
            srcDevice: here,
            srcContext: own,
            dstMemoryType: unified,
            dstDevice: there,
            dstContext: other,
            WidthInBytes: 16,
            Height: 1,
            Depth: 1,
            ..Default::default()
        };
        assert_codes!(
            cuStreamBeginCapture_v2(a, RELAXED) => SUCCESS,
            cuMemcpyPeerAsync(there, other, here, own, 16, a) => STREAM_CAPTURE_UNSUPPORTED,
            cuStreamEndCapture(a, &mut null_mut()) => STREAM_CAPTURE_INVALIDATED,
            cuStreamBeginCapture_v2(a, RELAXED) => SUCCESS,
            cuMemcpy3DPeerAsync(&pitched, a) => STREAM_CAPTURE_UNSUPPORTED,
            cuStreamEndCapture(a, &mut null_mut()) => STREAM_CAPTURE_INVALIDATED,
        );
    });
}
