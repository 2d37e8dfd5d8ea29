//! Tests of the settings of `Machine` and the controls of `Sim`.

use std::ptr::null_mut;

use cuda_sim::Machine;
use cuda_sys::ErrorKind;

use crate::raw::*;
use crate::{assert_reports, on_each_schedule};

#[test]
fn a_machine_has_the_devices_memory_and_limits_that_were_set() {
    let threads = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    Machine::new().devices(3).memory(1 << 20).attribute(threads, 64).run(|_| {
        assert_eq!(code!(cuDeviceGetCount(&mut 0)), "NOT_INITIALIZED");
        make_current(2);
        assert_eq!(
            [output_of!(cuDeviceGetCount()), output_of!(cuDeviceGetAttribute(threads, 1))],
            [3, 64]
        );
        let x = allocate(1 << 20);
        let kernel = Kernel::new("");
        assert_codes!(
            cuMemAlloc_v2(&mut 0, 1) => OUT_OF_MEMORY,
            cuMemFree_v2(x).and(cuMemAlloc_v2(&mut 0, 1 << 20)) => SUCCESS,
            kernel.try_launch(null_mut(), 64, 0) => SUCCESS,
            kernel.try_launch(null_mut(), 65, 0) => INVALID_VALUE,
        );
    });
    Machine::new().devices(0).run(|_| assert_eq!(code!(cuInit(0)), "NO_DEVICE"));
}

#[test]
fn hidden_and_newer_functions_are_missing() {
    Machine::new().driver_version(12, 4).hide("cuMemAlloc").run(|_| {
        make_current(0);
        assert_eq!(output_of!(cuDriverGetVersion()), 12_040);
        let event = event();
        // SAFETY: the driver lacks both functions, so nothing is called.
        let missing =
            unsafe { [cuMemAlloc_v2(&mut 0, 1), cuEventElapsedTime_v2(&mut 0.0, event, event)] };
        for error in missing.map(Result::unwrap_err) {
            assert_eq!((error.kind(), error.code()), (ErrorKind::Unsupported, None));
        }
        let ptx = |version| format!(".version {version}\n.target sm_75\n.address_size 64\n\0");
        assert_codes!(
            cuMemAllocManaged(&mut 0, 1, 1) => SUCCESS,
            cuModuleLoadData(&mut null_mut(), ptx("8.4").as_ptr().cast()) => SUCCESS,
            cuModuleLoadData(&mut null_mut(), ptx("9.0").as_ptr().cast())
                => UNSUPPORTED_PTX_VERSION,
        );
    });
}

#[test]
#[should_panic = "no function `cuMemAloc`"]
fn hiding_a_misspelt_function_panics() {
    let _ = Machine::new().hide("cuMemAloc");
}

#[test]
fn the_chosen_calls_fail_and_all_calls_are_logged() {
    on_each_schedule(|sim| {
        sim.take_calls();
        sim.fail("cuMemAlloc", 2, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        sim.fail_any(5, CUresult::CUDA_ERROR_UNKNOWN);
        assert_codes!(
            cuMemAlloc_v2(&mut 0, 1) => SUCCESS,
            cuCtxSynchronize() => SUCCESS,
            cuMemAlloc_v2(&mut 0, 1) => OUT_OF_MEMORY,
            cuMemAlloc_v2(&mut 0, 1) => SUCCESS,
            cuCtxSynchronize() => UNKNOWN,
        );
        let allocate = "cuMemAlloc_v2";
        let wait = "cuCtxSynchronize";
        assert_eq!(sim.take_calls(), [allocate, wait, allocate, allocate, wait]);
        assert_eq!((sim.take_calls().len(), sim.leaks().len()), (0, 2));
    });
}

#[test]
fn handles_are_reused_only_on_request() {
    for (machine, is_reused) in [(Machine::new(), false), (Machine::new().recycle_handles(), true)]
    {
        machine.run(|_| {
            make_current(0);
            let [first] = streams();
            ok!(cuStreamDestroy_v2(first));
            assert_eq!(streams() == [first], is_reused);
        });
    }
}

#[test]
fn a_hold_delays_only_its_stream_and_the_streams_that_wait_for_it() {
    on_each_schedule(|sim| {
        let [a, b, c] = streams();
        let [x, y] = [16; 2].map(allocate);
        let hold = sim.hold(a);
        fill(a, x, 1);
        order(a, b);
        fill(c, y, 2);
        assert_eq!(read(c, y), [2; 4]);
        for _ in 0..100 {
            assert_eq!(code!(cuStreamQuery(b)), "NOT_READY");
        }
        drop(hold);
        assert_eq!(read(b, x), [1; 4]);
    });
}

#[test]
fn waiting_for_a_held_stream_is_reported_and_does_not_hang() {
    Machine::new().run(|sim| {
        make_current(0);
        let _hold = sim.hold(CU_STREAM_LEGACY);
        ok!(cuCtxSynchronize());
        assert_reports(sim, Deadlock, &["the legacy default stream is held"]);
    });
}

#[test]
fn new_memory_is_poisoned() {
    on_each_schedule(|sim| {
        let x = allocate(1 << 30);
        let kernel = Kernel::new("__shared__ volatile unsigned s; *p = s;");
        kernel.launch(null_mut(), 1, x + (1 << 29));
        assert_eq!(read(null_mut(), x + (1 << 29)), [0xCDCD_CDCD; 4]);
        assert_reports(sim, cuda_sim::ReportKind::UninitialisedRead, &["never written"]);
    });
}
