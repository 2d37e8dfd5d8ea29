//! Tests of stream captures, and of the calls that invalidate them.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::thread;

use crate::on_either_driver;
use crate::raw::*;

/// Makes each call in a new capture on `$stream`. The call must return the first code after its
/// `=>`, and ending the capture must return the second.
macro_rules! in_capture {
    ($stream:ident, $mode:expr; $($call:expr => $code:ident, $end:ident;)+) => {
        assert_codes!($(
            cuStreamBeginCapture_v2($stream, $mode) => SUCCESS,
            $call => $code,
            cuStreamEndCapture($stream, &mut null_mut()) => $end
        ),+)
    };
}

extern "C" fn empty_callback(_: CUstream, _: CUresult, _: *mut c_void) {}

#[test]
fn branches_and_host_functions_run_at_each_launch() {
    unsafe extern "C" fn double(word: *mut c_void) {
        // SAFETY: the pointer is to a word of pinned memory that only this graph uses.
        unsafe { *word.cast::<u32>() *= 2 };
    }
    on_either_driver(&[], || {
        let [a, b] = streams();
        let x = allocate(16);
        let add = Kernel::new("p[t] += 1;");
        let pinned = output_of!(cuMemHostAlloc(16, 0));
        fill(a, x, 0);
        let graph = capture(a, || {
            order(a, b);
            add.launch(a, 2, x);
            add.launch(b, 2, x + 8);
            add.launch(b, 2, x + 8);
            order(b, a);
            ok!(cuMemcpyDtoHAsync_v2(pinned, x, 16, a), cuLaunchHostFunc(a, Some(double), pinned));
            ok!(cuMemcpyHtoDAsync_v2(x, pinned, 16, a));
        });
        assert_eq!(read(a, x), [0; 4]);
        // Launches of one graph run one after the other, even on two streams.
        ok!(cuGraphLaunch(graph, a), cuGraphLaunch(graph, b));
        assert_eq!(read(b, x), [6, 2, 4, 4]);
    });
}

#[test]
fn waiting_for_a_captured_stream_invalidates_even_a_relaxed_capture() {
    on_either_driver(&[IllegalInCapture], || {
        let [a] = streams();
        let event = event();
        let graph = capture(a, || {});
        in_capture! { a, RELAXED;
            cuStreamSynchronize(a) => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuStreamQuery(a) => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuCtxSynchronize() => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuStreamAddCallback(a, Some(empty_callback), null_mut(), 0)
                => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuGraphLaunch(graph, a) => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuEventRecord(event, a).and(cuEventQuery(event))
                => CAPTURED_EVENT, STREAM_CAPTURE_INVALIDATED;
            cuStreamBeginCapture_v2(a, RELAXED) => ILLEGAL_STATE, SUCCESS;
        }
        assert_codes!(
            cuEventQuery(event) => INVALID_VALUE,
            cuStreamWaitEvent(a, event, 0) => INVALID_VALUE,
            cuStreamEndCapture(a, &mut null_mut()) => ILLEGAL_STATE,
            cuStreamBeginCapture_v2(CU_STREAM_LEGACY, RELAXED) => STREAM_CAPTURE_UNSUPPORTED,
        );
    });
}

#[test]
fn an_invalidated_capture_takes_no_more_work() {
    on_either_driver(&[IllegalInCapture], || {
        let [a] = streams();
        let x = allocate(16);
        let mut status = CUstreamCaptureStatus(0);
        in_capture! { a, RELAXED;
            cuStreamQuery(a).or(cuMemsetD8Async(x, 0, 1, a))
                => STREAM_CAPTURE_INVALIDATED, STREAM_CAPTURE_INVALIDATED;
            cuStreamQuery(a).or(cuStreamIsCapturing(a, &mut status))
                => SUCCESS, STREAM_CAPTURE_INVALIDATED;
        }
        assert_eq!(status, CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED);
    });
}

#[test]
fn unsafe_calls_invalidate_a_capture_unless_it_is_relaxed() {
    on_either_driver(&[IllegalInCapture], || {
        let [a, b] = streams();
        let x = allocate(16);
        let event = event();
        ok!(cuEventRecord(event, b));
        in_capture! { a, GLOBAL;
            cuMemAlloc_v2(&mut 0, 16) => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuMemFree_v2(x) => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuMemHostAlloc(&mut null_mut(), 16, 0)
                => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuStreamSynchronize(b) => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuEventSynchronize(event) => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
            cuMemsetD8Async(x, 0, 1, b) => SUCCESS, SUCCESS;
            cuMemCreate(&mut 0, CHUNK, &physical_properties(), 0) => SUCCESS, SUCCESS;
        }
        in_capture! { a, RELAXED;
            cuMemAlloc_v2(&mut 0, 16).and(cuStreamSynchronize(b)).and(cuMemFree_v2(x))
                => SUCCESS, SUCCESS;
        }
    });
}

#[test]
fn a_capture_cannot_wait_for_work_outside_it() {
    on_either_driver(&[IllegalInCapture], || {
        let [a, b] = streams();
        let [event, finished, never] = [(); 3].map(|()| event());
        ok!(cuEventRecord(finished, b), cuEventSynchronize(finished), cuEventRecord(event, b));
        in_capture! { a, RELAXED;
            cuStreamWaitEvent(a, event, 0) => STREAM_CAPTURE_ISOLATION, STREAM_CAPTURE_INVALIDATED;
            cuStreamWaitEvent(a, finished, 0)
                => STREAM_CAPTURE_ISOLATION, STREAM_CAPTURE_INVALIDATED;
            cuStreamWaitEvent(a, never, 0) => SUCCESS, SUCCESS;
            cuEventRecord(event, a).and(cuStreamWaitEvent(b, event, 0)) => SUCCESS, SUCCESS;
        }
    });
}

#[test]
fn another_thread_invalidates_only_a_global_capture() {
    on_either_driver(&[IllegalInCapture], || {
        let [a] = streams();
        let allocate_on_another_thread = || {
            let allocate = || {
                make_current(0);
                // SAFETY: the pointer is valid for a write.
                unsafe { cuMemAlloc_v2(&mut 0, 16) }
            };
            thread::spawn(allocate).join().unwrap()
        };
        let local = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        in_capture! { a, GLOBAL;
            allocate_on_another_thread() => STREAM_CAPTURE_UNSUPPORTED, STREAM_CAPTURE_INVALIDATED;
        }
        in_capture! { a, local;
            allocate_on_another_thread() => SUCCESS, SUCCESS;
        }
    });
}

#[test]
fn forks_must_be_joined_and_stay_in_their_capture() {
    on_either_driver(&[IllegalInCapture], || {
        let [a, b, c, d, e, f] = streams();
        let x = allocate(16);
        let event = event();
        let blocking = output_of!(cuStreamCreate(0));
        in_capture! { a, RELAXED;
            { order(a, b); cuMemsetD8Async(x, 0, 1, b) } => SUCCESS, STREAM_CAPTURE_UNJOINED;
        }
        in_capture! { c, RELAXED;
            { order(c, d); cuStreamEndCapture(d, &mut null_mut()) }
                => STREAM_CAPTURE_UNMATCHED, STREAM_CAPTURE_INVALIDATED;
        }
        ok!(cuStreamBeginCapture_v2(f, RELAXED), cuEventRecord(event, f));
        in_capture! { e, RELAXED;
            cuStreamWaitEvent(e, event, 0) => STREAM_CAPTURE_MERGE, STREAM_CAPTURE_INVALIDATED;
        }
        let mut status = CUstreamCaptureStatus(0);
        in_capture! { blocking, RELAXED;
            cuStreamIsCapturing(CU_STREAM_LEGACY, &mut status) => STREAM_CAPTURE_IMPLICIT, SUCCESS;
            cuMemsetD8Async(x, 0, 1, CU_STREAM_LEGACY)
                => STREAM_CAPTURE_IMPLICIT, STREAM_CAPTURE_INVALIDATED;
        }
    });
}
