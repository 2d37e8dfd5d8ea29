//! Each driver call of the demo fails in turn.

use std::ptr;

use cuda_core::sys::driver as sys;
use cuda_core::{Device, Result, default_resource};
use cuda_sim::{CUresult, Machine, Sim};

use crate::demo;

const INJECTED: CUresult = CUresult::CUDA_ERROR_UNKNOWN;

/// Runs the demo and gives its memory back. Returns its result, the calls up to its last check, and
/// those of its destructors.
fn run_demo(sim: &Sim, device: &Device) -> (Result<()>, Vec<&'static str>, Vec<&'static str>) {
    let mut working = Vec::new();
    sim.take_calls();
    let result = demo::run(device, 64, &mut |_| working.extend(sim.take_calls()));
    default_resource(device).unwrap().trim();
    (result, working, sim.take_calls())
}

#[track_caller]
fn assert_undamaged(sim: &Sim, failed: &str) {
    assert_eq!((sim.take_reports(), sim.leaks()), (vec![], vec![]), "after {failed}");
    let global = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    let (mut context, mut mode) = (ptr::null_mut(), global);
    // SAFETY: the pointers are valid.
    unsafe {
        sys::cuCtxGetCurrent(&mut context).and(sys::cuThreadExchangeStreamCaptureMode(&mut mode))
    }
    .unwrap();
    assert_eq!((context, mode), (ptr::null_mut(), global), "the thread after {failed}");
}

/// Whether call number `at` is one that the library tries again, so that the demo goes on: one that
/// restores the thread, one on the way to destroying the captured graph, or a warm launch.
fn is_made_good(calls: &[&str], at: usize) -> bool {
    let (exchange, pop) = ("cuThreadExchangeStreamCaptureMode", "cuCtxPopCurrent_v2");
    let mut work =
        calls[at..].iter().filter(|call| !call.starts_with("cuCtx") && **call != exchange);
    calls[at..].starts_with(&[pop, pop])
        || calls[at..].starts_with(&[exchange, exchange, pop])
        || calls[at..].starts_with(&["cuLaunchKernel", "cuCtxGetCurrent", "cuLaunchKernel"])
        || work.next() == Some(&"cuGraphDestroy")
}

#[test]
fn opening_a_device_fails_at_each_call_and_then_works() {
    Machine::new().run(|sim| {
        let open = || Device::open(0).and_then(|device| default_resource(&device));
        let calls = (1..).take_while(|&nth| {
            sim.fail_any(nth, INJECTED);
            Device::open(0).inspect_err(|error| assert_eq!(error.code(), Some(INJECTED.0))).is_err()
        });
        assert!(calls.count() > 10);
        // The failure that was left over lands on the default resource.
        assert_eq!(open().err().and_then(|error| error.code()), Some(INJECTED.0));
        run_demo(sim, &Device::open(0).unwrap()).0.unwrap();
        assert_undamaged(sim, "opening");
    });
}

#[test]
fn any_failed_call_is_an_error_or_made_good_and_leaves_no_trace() {
    Machine::new().run(|sim| {
        let device = Device::open(0).unwrap();
        default_resource(&device).unwrap();
        let (mut errors, mut made_good, mut in_destructors) = (0, 0, 0);
        for at in 0.. {
            sim.fail_any(at + 1, INJECTED);
            let (result, working, dropping) = run_demo(sim, &device);
            let calls = [&working[..], &dropping].concat();
            let Some(call) = calls.get(at) else {
                result.unwrap();
                break;
            };
            let failed = format!("call {at}, {call}");
            match result {
                Err(error) if error.code() == Some(INJECTED.0) => errors += 1,
                Ok(()) if at >= working.len() => in_destructors += 1,
                Ok(()) if is_made_good(&calls, at) => made_good += 1,
                other => panic!("{failed} gave {other:?}; next came {:?}", &calls[at..][..6]),
            }
            assert_undamaged(sim, &failed);
        }
        println!("{errors} errors, {made_good} made good, {in_destructors} in destructors");
        assert!(errors > made_good);
    });
}

#[test]
fn a_device_that_dies_during_a_download_is_reported_as_dead() {
    fn check(sim: &Sim, code: CUresult) {
        let device = Device::open(0).unwrap();
        let stream = device.new_stream().unwrap();
        let x = cuda_core::Buffer::<u32>::zeros(&stream, 64).unwrap();
        let hold = sim.hold(stream.as_raw());
        sim.take_calls();
        let downloaded = std::thread::scope(|threads| {
            let download = threads.spawn(|| x.to_vec(&stream).map(drop));
            while !sim.take_calls().contains(&"cuMemcpyDtoHAsync_v2") {
                std::thread::yield_now();
            }
            sim.kill_device(0, code);
            drop(hold);
            download.join().unwrap()
        });
        let mut values = [0; 64];
        let lent = cuda_core::scope(|scope| scope.lend_mut(&mut values).copy_from(&stream, &x));
        for outcome in [downloaded, lent, stream.synchronize(), device.check_alive()] {
            let error = outcome.unwrap_err();
            let dead = (cuda_core::ErrorKind::ContextDead, Some(code.0));
            assert_eq!((error.kind(), error.code()), dead, "{error}");
        }
    }
    Machine::new().run(|sim| check(sim, CUresult::CUDA_ERROR_NVLINK_UNCORRECTABLE));
    Machine::new().run(|sim| check(sim, CUresult::CUDA_ERROR_UNKNOWN));
}

#[test]
fn a_wait_that_fails_once_does_not_make_the_device_count_as_dead() {
    Machine::new().run(|sim| {
        let stream = Device::open(0).unwrap().new_stream().unwrap();
        let x = cuda_core::Buffer::from_slice(&stream, &[7]).unwrap();
        sim.fail("cuStreamSynchronize", 1, INJECTED);
        assert_eq!(x.to_vec(&stream).unwrap_err().kind(), cuda_core::ErrorKind::Other);
        assert_eq!(x.to_vec(&stream).unwrap(), [7]);
    });
}
