//! Tests that plant a bug for each kind of report other than a race.

use std::ffi::c_void;
use std::ptr::null_mut;

use cuda_sim::{Machine, ReportKind};

use crate::raw::*;
use crate::{assert_reports, on_each_schedule};

/// Runs 64 threads of a kernel with this `body` on the address that `memory` returns. Asserts that
/// the kernel faults, with one report of this `kind` that contains `words`.
fn assert_kernel_faults(body: &str, memory: impl Fn() -> u64, kind: ReportKind, words: &[&str]) {
    Machine::new().devices(2).run(|sim| {
        make_current(0);
        let [a] = streams();
        let kernel = Kernel::new(body);
        kernel.launch(a, 64, memory());
        assert_ne!(code!(cuStreamSynchronize(a)), "SUCCESS");
        assert_reports(sim, kind, &[words, &["the kernel `k`", "of the PTX"]].concat());
    });
}

#[test]
fn an_access_just_outside_its_memory_is_reported() {
    let check = |body, len, words| assert_kernel_faults(body, || allocate(len), OutOfBounds, words);
    check(
        "p[t] = 0;",
        252,
        &["writes 4 bytes", "past the end of the 252 bytes", "thread [63, 0, 0]"],
    );
    check("p[t] = 0;", 255, &["past the end of the 255 bytes"]);
    check("p[t] = p[t - 1];", 256, &["reads 4 bytes", "before the start", "thread [0, 0, 0]"]);
    check(
        "__shared__ int s[63]; s[t] = 1; __syncthreads(); *p = s[t / 2];",
        4,
        &["shared memory, which has 252"],
    );
    check("volatile int l[8]; l[t] = 1; *p = l[t / 2];", 4, &["local memory"]);
    check("__constant__ static int c[63] = {1}; p[t] = c[t];", 256, &["252 bytes of a global"]);
}

#[test]
fn an_access_that_was_not_granted_is_reported() {
    let memory_with = |flags| {
        move || {
            let addresses = aliases();
            for address in addresses {
                grant(address, CHUNK, flags);
            }
            addresses[0]
        }
    };
    let none = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
    let read = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ;
    assert_kernel_faults(
        "p[t] += 1;",
        memory_with(none),
        OutOfBounds,
        &["reads", "not been granted"],
    );
    assert_kernel_faults(
        "p[t] += 1;",
        memory_with(read),
        OutOfBounds,
        &["writes", "not been granted"],
    );
    let pageable = || Box::into_raw(Box::new(0u32)).addr() as u64;
    assert_kernel_faults("*p = 1;", pageable, OutOfBounds, &["no memory that the driver knows"]);
}

#[test]
fn an_access_after_each_kind_of_release_is_reported() {
    let check = |call, memory: fn() -> u64, release: fn(u64)| {
        let released = || {
            let address = memory();
            release(address);
            address
        };
        assert_kernel_faults("*p = 1;", released, UseAfterFree, &[call]);
    };
    check("cuMemFree", || allocate(16), |x| ok!(cuMemFree_v2(x)));
    check("cuMemUnmap", || aliases()[0], |x| ok!(cuMemUnmap(x, CHUNK)));
    check(
        "cuMemFreeAsync",
        || output_of!(cuMemAllocAsync(16, null_mut())),
        |x| ok!(cuMemFreeAsync(x, null_mut()), cuCtxSynchronize()),
    );
    check(
        "cuMemFreeHost",
        || <*mut c_void>::addr(output_of!(cuMemHostAlloc(16, 0))) as u64,
        |x| ok!(cuMemFreeHost(x as *mut _)),
    );
}

#[test]
fn an_unordered_unmap_is_reported_whether_or_not_the_work_has_run() {
    for has_run in [true, false] {
        on_each_schedule(|sim| {
            let [a] = streams();
            let [first, second] = aliases();
            let hold = (!has_run).then(|| sim.hold(a));
            fill(a, first, 1);
            // No work uses the second address, so unmapping it is fine.
            ok!(cuMemUnmap(second, CHUNK));
            assert_eq!(sim.take_reports(), []);
            ok!(cuMemUnmap(first, CHUNK));
            // Mapping new memory at the same address does not hide the mistake.
            ok!(cuMemMap(
                first,
                CHUNK,
                0,
                output_of!(cuMemCreate(CHUNK, &physical_properties(), 0)),
                0
            ));
            grant(first, CHUNK, CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
            drop(hold);
            assert_reports(
                sim,
                UnmapUnderPendingWork,
                &["cuMemUnmap", "a fill of 16 bytes on stream"],
            );
        });
    }
}

#[test]
fn a_free_that_does_not_wait_for_a_use_on_another_stream_is_reported() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let x = output_of!(cuMemAllocAsync(16, a));
        order(a, b);
        fill(b, x, 1);
        assert_eq!(sim.take_reports(), []);
        ok!(cuMemFreeAsync(x, a));
        assert_reports(sim, UnmapUnderPendingWork, &["cuMemFreeAsync on stream", "a fill"]);
    });
}

#[test]
fn a_destroyed_handle_of_each_kind_is_reported() {
    on_each_schedule(|sim| {
        let [a, b] = streams();
        let event = event();
        let kernel = Kernel::new("");
        let graphs = [(); 2].map(|()| capture(a, || kernel.launch(a, 1, 0)));
        let context = output_of!(cuCtxCreate_v3(null_mut(), 0, 0, 0));
        ok!(cuCtxDestroy_v2(context), cuStreamDestroy_v2(b), cuEventDestroy_v2(event));
        ok!(cuModuleUnload(kernel.module), cuGraphExecDestroy(graphs[0]));
        let check = |code, words: &str| {
            assert_ne!(code, "SUCCESS");
            assert_reports(sim, DeadHandle, &[words]);
        };
        check(code!(cuStreamQuery(b)), "cuStreamQuery is given the stream");
        check(code!(cuEventRecord(event, a)), "the event");
        check(code!(kernel.try_launch(a, 1, 0)), "the function");
        check(code!(cuModuleUnload(kernel.module)), "the module");
        check(code!(cuCtxPushCurrent_v2(context)), "the context");
        check(code!(cuGraphLaunch(graphs[0], a)), "the executable graph");
        check(code!(cuGraphLaunch(graphs[1], a)), "whose module was unloaded");
        check(code!(cuStreamQuery(event.cast())), "which is not a valid stream");
    });
}

#[test]
fn a_kernel_that_uses_another_devices_memory_is_reported() {
    let foreign = || {
        make_current(1);
        let address = allocate(16);
        make_current(0);
        address
    };
    assert_kernel_faults("*p = 1;", foreign, WrongContext, &["another context"]);
}

#[test]
fn threads_that_can_never_synchronise_are_reported() {
    let check = |body, words| assert_kernel_faults(body, || 0, UndefinedInKernel, &[words]);
    check("if (t) __syncthreads(); else { __syncwarp(); *p = 0; }", "never arrive");
    check("__syncwarp(1);", "not in the mask");
}

#[test]
fn a_call_from_a_host_function_is_reported() {
    extern "C" fn call(_: *mut c_void) {
        assert_eq!(code!(cuCtxSynchronize()), "NOT_PERMITTED");
    }
    on_each_schedule(|sim| {
        ok!(cuLaunchHostFunc(null_mut(), Some(call), null_mut()), cuCtxSynchronize());
        assert_reports(sim, CallInCallback, &["cuCtxSynchronize"]);
    });
}

#[test]
fn each_object_is_a_leak_until_it_is_released() {
    on_each_schedule(|sim| {
        assert_eq!(sim.leaks(), []);
        let [a] = streams();
        let x = allocate(100);
        let event = event();
        let kernel = Kernel::new("");
        let [first, _] = aliases();
        let graph = capture(a, || {});
        let pooled = output_of!(cuMemAllocAsync(8, a));
        let leaks = format!("{:?}", sim.leaks());
        for what in [
            "stream",
            "100 bytes of device",
            "event",
            "module",
            "mapped",
            "reservation",
            "graph",
            "pooled",
        ] {
            assert!(leaks.contains(what), "no `{what}` in {leaks}");
        }
        ok!(
            cuMemFreeAsync(pooled, a),
            cuStreamDestroy_v2(a),
            cuMemFree_v2(x),
            cuEventDestroy_v2(event)
        );
        ok!(cuModuleUnload(kernel.module), cuGraphExecDestroy(graph));
        ok!(cuMemUnmap(first, 2 * CHUNK), cuMemAddressFree(first, 2 * CHUNK));
        assert_eq!(sim.leaks(), []);
    });
}

#[test]
fn what_is_not_modelled_fails_and_says_so() {
    on_each_schedule(|sim| {
        assert_eq!(code!(cuLinkDestroy(null_mut())), "NOT_SUPPORTED");
        assert_reports(sim, NotModelled, &["cuLinkDestroy is not modelled"]);

        let which = CUpointer_attribute::CU_POINTER_ATTRIBUTE_P2P_TOKENS;
        let mut value = [0u64; 2];
        assert_codes!(
            cuPointerGetAttribute(value.as_mut_ptr().cast(), which, allocate(16)) => NOT_SUPPORTED,
        );
        assert_reports(sim, NotModelled, &["CU_POINTER_ATTRIBUTE_P2P_TOKENS"]);

        let [a] = streams();
        let kernel = Kernel::new(r#"if (t == 1) asm volatile("pmevent 1;");"#);
        kernel.launch(a, 1, 0);
        ok!(cuStreamSynchronize(a));
        assert_eq!(sim.take_reports(), []);
        kernel.launch(a, 2, 0);
        assert_eq!(code!(cuStreamSynchronize(a)), "NOT_SUPPORTED");
        assert_reports(sim, NotModelled, &["the kernel `k`", "`pmevent`"]);
    });
}

#[test]
fn a_change_to_a_fill_that_a_real_driver_gets_wrong_is_reported() {
    Machine::new().run(|sim| {
        make_current(0);
        let [a] = streams();
        let x = allocate(64);
        let [graph, other] = [0x102, 0x304].map(|value| {
            let mut graph = null_mut();
            ok!(cuStreamBeginCapture_v2(a, RELAXED), cuMemsetD16Async(x, value, 3, a));
            ok!(cuStreamEndCapture(a, &mut graph));
            graph
        });
        let executable = output_of!(cuGraphInstantiateWithFlags(graph, 0));
        ok!(cuGraphExecUpdate_v2(executable, graph, &mut Default::default()));
        assert_eq!(sim.take_reports(), []);
        ok!(cuGraphExecUpdate_v2(executable, other, &mut Default::default()));
        assert_reports(sim, ReportKind::DriverDefect, &["2-byte fill"]);

        let mut node = null_mut();
        ok!(cuGraphGetNodes(graph, &mut node, &mut 1), cuGraphNodeSetEnabled(executable, node, 0));
        assert_reports(sim, ReportKind::DriverDefect, &["a fill is disabled"]);
    });
}

#[test]
fn reports_name_the_device_only_where_there_are_several() {
    for (devices, words) in [(1, ""), (3, " on device 2")] {
        cuda_sim::Machine::new().devices(devices).run(|sim| {
            make_current(devices as i32 - 1);
            let x = allocate(16);
            assert_codes!(cuMemsetD8_v2(x, 0, 17) => INVALID_VALUE);
            let report = sim.take_reports()[0].to_string();
            assert!(report.ends_with(&format!("device memory at {x:#x}{words}")), "{report}");
        });
    }
}
