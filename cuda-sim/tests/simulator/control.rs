//! Describing the machine, and steering it.

use std::ptr::null_mut;

use cuda_sim::Machine;
use cuda_sys::ErrorKind;

use crate::raw::*;
use crate::{assert_reports, on_each_schedule};

#[test]
fn a_machine_is_as_described() {
    let threads = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK;
    Machine::new().devices(3).memory(1 << 20).attribute(threads, 64).run(|_| {
        assert_eq!(code!(cuDeviceGetCount(&mut 0)), "NOT_INITIALIZED");
        open(2);
        assert_eq!([made!(cuDeviceGetCount()), made!(cuDeviceGetAttribute(threads, 1))], [3, 64]);
        let (x, kernel) = (allocate(1 << 20), Kernel::new(""));
        returns!(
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
        open(0);
        assert_eq!(made!(cuDriverGetVersion()), 12_040);
        // SAFETY: the driver lacks both, so nothing is called.
        let missing = unsafe { [cuMemAlloc_v2(&mut 0, 1), cuEventElapsedTime_v2(&mut 0.0, event(), event())] };
        for error in missing.map(Result::unwrap_err) {
            assert_eq!((error.kind(), error.code()), (ErrorKind::Unsupported, None));
        }
        let load = |version| format!(".version {version}\n.target sm_75\n.address_size 64\n\0");
        returns!(
            cuMemAllocManaged(&mut 0, 1, 1) => SUCCESS,
            cuModuleLoadData(&mut null_mut(), load("8.4").as_ptr().cast()) => SUCCESS,
            cuModuleLoadData(&mut null_mut(), load("9.0").as_ptr().cast()) => UNSUPPORTED_PTX_VERSION,
        );
    });
}

#[test]
#[should_panic = "no function `cuMemAloc`"]
fn a_misspelt_function_is_refused() {
    let _ = Machine::new().hide("cuMemAloc");
}

#[test]
fn the_nth_call_fails_and_all_are_counted() {
    on_each_schedule(|sim| {
        sim.take_calls();
        sim.fail("cuMemAlloc", 2, CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        sim.fail_any(5, CUresult::CUDA_ERROR_UNKNOWN);
        returns!(
            cuMemAlloc_v2(&mut 0, 1) => SUCCESS,
            cuCtxSynchronize() => SUCCESS,
            cuMemAlloc_v2(&mut 0, 1) => OUT_OF_MEMORY,
            cuMemAlloc_v2(&mut 0, 1) => SUCCESS,
            cuCtxSynchronize() => UNKNOWN,
        );
        let (allocate, wait) = ("cuMemAlloc_v2", "cuCtxSynchronize");
        assert_eq!(sim.take_calls(), [allocate, wait, allocate, allocate, wait]);
        assert_eq!((sim.take_calls().len(), sim.leaks().len()), (0, 2));
    });
}

#[test]
fn handles_come_back_only_if_asked() {
    for (machine, comes_back) in [(Machine::new(), false), (Machine::new().recycle_handles(), true)]
    {
        machine.run(|_| {
            open(0);
            let [first] = streams();
            ok!(cuStreamDestroy_v2(first));
            assert_eq!(streams() == [first], comes_back);
        });
    }
}

#[test]
fn a_held_stream_holds_up_those_that_wait_for_it_and_no_other() {
    on_each_schedule(|sim| {
        let ([a, b, c], [x, y]) = (streams(), [16; 2].map(allocate));
        let hold = sim.hold(a);
        fill(a, x, 1);
        order(a, b);
        fill(c, y, 2);
        assert_eq!(read(c, y), [2; 4]);
        (0..100).for_each(|_| assert_eq!(code!(cuStreamQuery(b)), "NOT_READY"));
        drop(hold);
        assert_eq!(read(b, x), [1; 4]);
    });
}

#[test]
fn waiting_for_a_held_stream_is_reported_and_ends() {
    Machine::new().run(|sim| {
        open(0);
        let _hold = sim.hold(CU_STREAM_LEGACY);
        ok!(cuCtxSynchronize());
        assert_reports(sim, Deadlock, &["the legacy default stream is held"]);
    });
}

#[test]
fn new_memory_is_not_zero() {
    on_each_schedule(|_| {
        let (x, kernel) =
            (allocate(1 << 30), Kernel::new("__shared__ volatile unsigned s; *p = s;"));
        kernel.launch(null_mut(), 1, x + (1 << 29));
        assert_eq!(read(null_mut(), x + (1 << 29)), [0xCDCD_CDCD; 4]);
    });
}
