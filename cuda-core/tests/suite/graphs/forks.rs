//! Captures that span several streams, and events in captures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use cuda_core::{Error, ErrorKind};

use super::*;
use crate::errors::assert_fails;

#[test]
fn branches_are_ordered_only_by_the_memory_they_share_and_are_joined_at_the_end() {
    let [a, b, c] = streams();
    let [mut x, mut y, mut z] = zeros(&a);
    let work = |s: &Stream| {
        add(s, &mut x, 1)?;
        b.follow(s)?;
        c.follow(s)?;
        copy_after(&b, &x, &mut y, SLOW);
        copy_after(&c, &x, &mut z, 0);
        add(s, &mut x, 10)?;
        add(&c, &mut y, 100)
    };
    let (graph, ()) = Graph::capture(&a, work).unwrap();
    let found = edge_indices(&graph, &graph.nodes().unwrap());
    assert_eq!(found, [(0, 1), (0, 2), (0, 3), (1, 3), (1, 4), (2, 3), (2, 4)]);
    run(&graph, &a);
    assert_eq!([&x, &y, &z].map(|buffer| uniform_value(&b, buffer)), [11, 101, 1]);
}

#[test]
fn code_that_forks_and_joins_by_events_does_the_same_under_capture() {
    let [a, b] = streams();
    let event = device().new_event().unwrap();
    let [mut x, mut y] = zeros(&a);
    let mut work = |s: &Stream| {
        add(s, &mut x, 1)?;
        event.record(s)?;
        add(s, &mut x, 1)?;
        b.wait(&event)?;
        add(&b, &mut y, 5)?;
        event.record(&b)?;
        s.wait(&event)?;
        add(s, &mut x, 1)
    };
    work(&a).unwrap();
    let (graph, ()) = Graph::capture(&a, work).unwrap();
    assert_eq!(edge_indices(&graph, &graph.nodes().unwrap()), [(0, 1), (0, 2), (1, 3), (2, 3)]);
    run(&graph, &b);
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &y)], [6, 10]);

    assert_fails(event.synchronize(), ErrorKind::NotRecorded, &["capture"]);
    assert_fails(a.wait(&event), ErrorKind::NotRecorded, &["capture"]);
    event.record(&a).unwrap();
    event.synchronize().unwrap();
}

#[test]
fn follow_orders_work_that_shares_no_memory() {
    let [a, b] = streams();
    let (callback, count) = counting_callback();
    let gate = Gate::close(&a);
    b.follow(&a).unwrap();
    b.host_callback(callback).unwrap();
    assert!(!b.is_idle().unwrap());
    assert_eq!(count.load(SeqCst), 0);
    gate.open();
    b.synchronize().unwrap();
    assert_eq!(count.load(SeqCst), 1);
}

#[test]
fn each_replay_records_timing_events_and_waits_for_outside_ones() {
    let [a, b] = streams();
    let outside = device().new_event().unwrap();
    let [start, end] = [(); 2].map(|()| device().new_timing_event().unwrap());
    let [mut x] = zeros(&a);
    outside.record(&b).unwrap();
    let work = |s: &Stream| {
        s.wait(&outside)?;
        start.record(s)?;
        fill_after(s, &mut x, 1, SLOW);
        end.record(s)
    };
    let (graph, ()) = captured(&a, work).unwrap();
    let gate = Gate::close(&b);
    outside.record(&b).unwrap();
    graph.launch(&a).unwrap();
    drop(outside);
    thread::sleep(Duration::from_micros(2 * u64::from(SLOW)));
    assert!(!end.is_done().unwrap());
    gate.open();
    end.synchronize().unwrap();
    assert!(end.elapsed_since(&start).unwrap() >= Duration::from_micros(u64::from(SLOW) * 9 / 10));
}

#[test]
fn calls_that_would_mix_two_captures_fail_and_invalidate_neither() {
    let [a, b, c, d] = streams();
    let [mut x, mut y] = zeros(&a);
    let work = |s: &Stream| {
        assert_fails(s.follow(&c), ErrorKind::Capture, &["outside"]);
        let (inner, ()) = Graph::capture(&b, |other| {
            assert_fails(s.follow(other), ErrorKind::Capture, &[]);
            assert_fails(other.follow(s), ErrorKind::Capture, &[]);
            add(other, &mut y, 1)
        })?;
        d.follow(s)?;
        let from_a_thread = || [c.follow(s), add(&d, &mut y, 1), d.synchronize()];
        for result in thread::scope(|scope| scope.spawn(from_a_thread).join().unwrap()) {
            assert_fails(result, ErrorKind::Capture, &[]);
        }
        inner.embed(&d)?;
        add(s, &mut x, 2)
    };
    run(&Graph::capture(&a, work).unwrap().0, &c);
    assert_eq!([uniform_value(&d, &x), uniform_value(&d, &y)], [2, 1]);
}

#[test]
fn a_failure_midway_leaves_every_stream_usable_and_the_arena_released() {
    cuda_sim::isolate(&[], || {
        let [a, b, c] = streams();
        let [mut x] = zeros(&a);
        let capture = |panics: bool| {
            Graph::capture::<()>(&a, |s| {
                b.follow(s)?;
                c.follow(&b)?;
                Buffer::<u8>::zeros(&c, 1 << 30)?;
                Buffer::<u8>::zeros(&b, 64)?;
                assert!(!panics, "on purpose");
                Err(Error::new(ErrorKind::Other, "gave up"))
            })
        };
        let before = device().free_memory().unwrap();
        assert_fails(capture(false), ErrorKind::Other, &["gave up"]);
        assert!(catch_unwind(AssertUnwindSafe(|| capture(true))).is_err());
        assert!(device().free_memory().unwrap() + 64 * MIB > before);
        for stream in [&a, &b, &c] {
            add(stream, &mut x, 1).unwrap();
        }
        device().synchronize().unwrap();
        assert_eq!(uniform_value(&a, &x), 3);
    });
}
