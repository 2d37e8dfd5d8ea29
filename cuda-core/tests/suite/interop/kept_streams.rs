//! Streams whose owner keeps them alive and announces its captures.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use cuda_core::{DriverPool, ErrorKind, OwnedSlice, Pending, Steps};
use cuda_sim::isolate;

use super::*;
use crate::errors::assert_fails;

/// Borrows `raw`, which must outlive the result and be captured only after an announcement.
fn kept(raw: sys::CUstream) -> Stream {
    // SAFETY: each test keeps those two conditions.
    unsafe { Stream::borrow_kept(&device(), raw, ()) }.unwrap()
}

/// Calls `test` with a created stream and with both default streams, each as a kept stream.
fn for_each_kind(test: impl Fn(&Stream)) {
    let [theirs] = streams();
    for raw in [theirs.as_raw(), sys::CU_STREAM_LEGACY, sys::CU_STREAM_PER_THREAD] {
        test(&kept(raw));
    }
}

#[test]
fn a_kept_stream_is_ordered_with_ours_from_any_thread() {
    let [ours] = streams();
    for_each_kind(|theirs| {
        let mut x = filled(&ours, 0);
        fill_after(theirs, &mut x, 1, SLOW);
        add(theirs, &mut x, 1).unwrap();
        thread::scope(|scope| scope.spawn(|| assert_all(&ours, &x, 2)).join()).unwrap();

        fill_after(theirs, &mut x, 3, SLOW);
        thread::scope(|scope| scope.spawn(|| add(theirs, &mut x, 1)).join()).unwrap().unwrap();
        assert_all(theirs, &x, 4);
    });
}

#[test]
fn the_work_of_a_thread_that_has_ended_is_still_waited_for() {
    let [ours] = streams();
    let mut x = filled(&ours, 0);
    let work = move || {
        let theirs = kept(sys::CU_STREAM_PER_THREAD);
        fill_after(&theirs, &mut x, 1, 10 * SLOW);
        (theirs, x)
    };
    let (theirs, x) = thread::spawn(work).join().unwrap();
    assert_all(&ours, &x, 1);
    assert_fails(theirs.is_idle(), ErrorKind::InvalidArgument, &["only on that thread"]);
}

#[test]
fn memory_that_is_freed_on_a_kept_stream_is_not_reused_too_early() {
    let [ours] = streams();
    for_each_kind(|theirs| {
        let pool = pool();
        let mut first = Buffer::<u32>::uninit_in(theirs, LEN, pool.clone()).unwrap();
        fill_after(theirs, &mut first, 1, SLOW);
        drop(first);
        let second = Buffer::from_slice_in(&ours, &[2; LEN], pool).unwrap();
        theirs.synchronize().unwrap();
        assert_all(&ours, &second, 2);
    });
}

#[test]
fn the_owner_is_dropped_with_the_stream_and_may_then_destroy_it() {
    let [theirs, ours] = streams();
    let theirs = Arc::new(theirs);
    // SAFETY: the owner keeps the stream alive, and nobody captures it.
    let stream = unsafe { Stream::borrow_kept(&device(), theirs.as_raw(), theirs.clone()) };
    let mut x = filled(&ours, 0);
    fill_after(&stream.unwrap(), &mut x, 1, SLOW);
    drop(Arc::into_inner(theirs).expect("the owner has been dropped"));
    assert_all(&ours, &x, 1);
}

#[test]
fn work_from_before_an_announced_capture_can_be_waited_for_during_it() {
    isolate(&[], || {
        let [theirs, other, ours] = streams();
        let [captured, not_captured] = [&theirs, &other].map(|stream| kept(stream.as_raw()));
        let [mut x, mut y] = [filled(&ours, 0), filled(&ours, 0)];
        fill_after(&captured, &mut x, 1, SLOW);

        let announcement = device().announce_capture().unwrap();
        under_foreign_capture(&theirs, || {
            assert_all(&ours, &x, 1);
            fill_after(&not_captured, &mut y, 2, SLOW);
            assert_all(&ours, &y, 2);
            assert_fails(add(&captured, &mut x, 1), ErrorKind::Capture, &["being captured"]);
            assert_fails(captured.add_work_to(&mut Pending::default()), ErrorKind::Capture, &[]);
            assert_fails(device().synchronize(), ErrorKind::Capture, &[]);
        });
        drop(announcement);

        add(&captured, &mut x, 2).unwrap();
        device().synchronize().unwrap();
        assert_all(&ours, &x, 3);
    });
}

#[test]
fn another_library_may_capture_one_of_our_own_streams_after_announcing_it() {
    isolate(&[], || {
        let [captured, other] = streams();
        let mut x = filled(&captured, 0);
        fill_after(&captured, &mut x, 1, SLOW);
        let _announcement = device().announce_capture().unwrap();
        let nodes = under_foreign_capture(&captured, || {
            assert_all(&other, &x, 1);
            assert_fails(add(&captured, &mut x, 1), ErrorKind::Capture, &["being captured"]);
        });
        assert_eq!(nodes, 0);
    });
}

#[test]
fn a_borrowed_stream_refuses_work_while_its_owner_captures_it() {
    isolate(&[], || {
        let [theirs, ours] = streams();
        // SAFETY: the stream outlives the result.
        let borrowed = unsafe { Stream::borrow_raw(&device(), theirs.as_raw(), ()) }.unwrap();
        let mut x = filled(&borrowed, 1);
        under_foreign_capture(&theirs, || {
            assert_fails(add(&borrowed, &mut x, 1), ErrorKind::Capture, &["being captured"]);
            assert_fails(x.fill(&borrowed, 2), ErrorKind::Capture, &["being captured"]);
            let mut steps = Steps::new(&device());
            assert_fails(steps.run(&borrowed, |_| Ok(())), ErrorKind::Capture, &[]);
            assert_fails(steps.run(&ours, |step| borrowed.follow(step)), ErrorKind::Capture, &[]);
        });
        assert_all(&ours, &x, 1);
    });
}

#[test]
fn a_small_upload_on_another_librarys_stream_does_not_wait() {
    let check = |theirs: &Stream| {
        let mut x = filled(theirs, 0);
        let gate = Gate::close(theirs);
        x.copy_from_slice(theirs, &[5; LEN]).unwrap();
        gate.open();
        assert_all(theirs, &x, 5);
    };
    for_each_kind(check);
    check(&device().legacy_stream().unwrap());
}

#[test]
fn large_copies_on_a_kept_stream_follow_its_earlier_work() {
    let values = counting(5 * MIB as u32);
    for_each_kind(|theirs| {
        let mut x = Buffer::<u32>::uninit(theirs, values.len()).unwrap();
        fill_after(theirs, &mut x.slice_mut(..LEN).unwrap(), 7, SLOW);
        x.copy_from_slice(theirs, &values).unwrap();
        assert!(x.to_vec(theirs).unwrap() == values);
    });
}

#[test]
fn steps_run_on_a_kept_stream() {
    let [theirs, ours] = streams();
    let theirs = kept(theirs.as_raw());
    let mut x = filled(&ours, 0);
    let mut steps = Steps::new(&device());
    for amount in 1..=3 {
        steps.run(&theirs, |stream| add(stream, &mut x, amount)).unwrap();
    }
    assert_all(&ours, &x, 6);
}

#[test]
fn a_query_of_a_per_thread_stream_covers_what_other_threads_have_queued() {
    let [ours] = streams();
    let theirs = kept(sys::CU_STREAM_PER_THREAD);
    let mut x = filled(&theirs, 0);
    add(&theirs, &mut x, 0).unwrap();
    let queue = || {
        let gate = Gate::close(&theirs);
        add(&theirs, &mut x, 1).unwrap();
        gate
    };
    let gate = thread::scope(|scope| scope.spawn(queue).join()).unwrap();
    assert!(!theirs.is_idle().unwrap());
    gate.open();
    assert_all(&ours, &x, 1);
}

#[test]
fn memory_is_cleaned_up_even_if_its_kept_stream_is_never_used_again() {
    for_each_kind(|theirs| {
        let owner = Arc::new(filled(theirs, 0));
        // SAFETY: the owner holds the elements, and is not used until the handle is gone.
        let borrowed =
            unsafe { OwnedSlice::borrow_raw(theirs, owner.address(), LEN, owner.clone()) };
        let gate = Gate::close(theirs);
        borrowed.unwrap().fill(theirs, 1u32).unwrap();
        gate.open();
        let start = Instant::now();
        while Arc::strong_count(&owner) > 1 {
            assert!(start.elapsed() < Duration::from_secs(20), "the owner is never dropped");
            thread::sleep(Duration::from_millis(10));
        }
    });
}

#[test]
fn nothing_is_freed_into_an_announced_capture() {
    isolate(&[], || {
        let [theirs, ours] = streams();
        let stream = kept(theirs.as_raw());
        let x = Buffer::<u32>::zeros_in(&stream, LEN, DriverPool::new(&device()).unwrap()).unwrap();
        let mut pending = Pending::default();
        ours.add_work_to(&mut pending).unwrap();
        let _announcement = device().announce_capture().unwrap();
        stream.wait_for(&pending).unwrap();
        assert_eq!(under_foreign_capture(&theirs, || drop(x)), 0);
    });
}

#[test]
fn using_the_legacy_stream_does_not_break_the_capture_of_a_blocking_stream() {
    isolate(&[], || {
        let [ours] = streams();
        let mut x = filled(&ours, 1);
        let mut raw = ptr::null_mut();
        device().make_current().unwrap();
        // SAFETY: the pointer is valid for a write, and nobody else owns the new stream.
        let blocking = unsafe {
            sys::cuStreamCreate(&mut raw, 0).unwrap();
            Stream::from_raw(&device(), raw)
        };
        let handles = [device().legacy_stream().unwrap(), kept(sys::CU_STREAM_LEGACY)];
        let _announcement = device().announce_capture().unwrap();
        under_foreign_capture(&blocking, || {
            for legacy in &handles {
                assert_fails(x.fill(legacy, 2), ErrorKind::Capture, &[]);
            }
        });
        assert_all(&ours, &x, 1);
    });
}
