//! Capturing the work of a stream into a graph, and replaying it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use cuda_core::{Buffer, DeviceMemory, Error, ErrorKind, Graph, Grid, PinnedBuffer};
use cuda_sim::isolate;

use super::*;
use crate::errors::assert_fails;

#[test]
fn captured_work_runs_at_each_replay_and_not_before() {
    let [a] = streams();
    let mut x = Buffer::zeros(&a, 64).unwrap();
    let (graph, ()) = captured(&a, |s| (1..=3).try_for_each(|n| add(s, &mut x, n))).unwrap();
    assert_eq!(x.to_vec(&a).unwrap(), [0; 64]);
    for _ in 0..5 {
        graph.launch(&a).unwrap();
    }
    drop(graph);
    assert_eq!(x.to_vec(&a).unwrap(), [30; 64]);
}

#[test]
fn an_empty_graph_replays() {
    let [a] = streams();
    let (graph, value) = captured(&a, |_| Ok(7)).unwrap();
    assert_eq!(value, 7);
    assert!(graph.launch(&a).is_ok());
}

#[test]
fn a_graph_keeps_its_buffers_and_modules_alive() {
    let [a] = streams();
    let pool = pool();
    let copy = module().kernel::<(*const u32, *mut u32, u32, u32)>("slow_copy").unwrap();
    let from = Buffer::from_slice_in(&a, &[5; 64], pool.clone()).unwrap();
    let mut to = Buffer::zeros(&a, 64).unwrap();
    // SAFETY: both buffers have the 64 elements that the kernel accesses.
    let work = |s: &_| unsafe { copy.launch(s, Grid::cover(64, 64), (&from, &mut to, 64, 0)) };
    let (graph, ()) = captured(&a, work).unwrap();
    drop((copy, from));
    let other = Buffer::<u32>::zeros_in(&a, 64, pool.clone()).unwrap();
    graph.launch(&a).unwrap();
    assert_eq!(to.to_vec(&a).unwrap(), [5; 64]);
    drop((graph, other));
    assert_eq!(pool.statistics().live_bytes, 0);
}

#[test]
fn a_captured_upload_keeps_its_values_even_as_the_first_allocation_of_the_process() {
    isolate(&[], || {
        let [a] = streams();
        let mut values = vec![1, 2, 3];
        let work = |s: &_| {
            let mut x = Buffer::from_slice(s, &values)?;
            add(s, &mut x, 10)?;
            Ok(x)
        };
        let (graph, x) = captured(&a, work).unwrap();
        values.fill(0);
        for _ in 0..2 {
            graph.launch(&a).unwrap();
            assert_eq!(x.to_vec(&a).unwrap(), [11, 12, 13]);
        }
    });
}

#[test]
fn a_replay_is_ordered_against_other_streams() {
    let [a, b, c] = streams();
    let [mut from, mut to] = [(); 2].map(|()| Buffer::zeros(&a, 64).unwrap());
    let work = |s: &_| {
        copy_after(s, &from, &mut to, SLOW);
        Ok(())
    };
    let (graph, ()) = captured(&a, work).unwrap();
    fill_after(&b, &mut from, 4, 2 * SLOW);
    graph.launch(&c).unwrap();
    from.fill(&b, 5).unwrap();
    assert_eq!(to.to_vec(&a).unwrap(), [4; 64]);
}

#[test]
fn threads_can_replay_one_graph_on_their_own_streams() {
    let streams = streams::<4>();
    let mut x = Buffer::zeros(&streams[0], 64).unwrap();
    let (graph, ()) = captured(&streams[0], |s| add(s, &mut x, 1)).unwrap();
    thread::scope(|scope| {
        for stream in &streams {
            scope.spawn(|| (0..200).try_for_each(|_| graph.launch(stream)).unwrap());
        }
    });
    assert_eq!(x.to_vec(&streams[0]).unwrap(), [800; 64]);
}

#[test]
fn calls_that_cannot_be_captured_fail_without_invalidating_the_capture() {
    let [a] = streams();
    let [mut x, mut y] = [(); 2].map(|()| Buffer::zeros(&a, 4).unwrap());
    let (earlier, ()) = captured(&a, |_| Ok(())).unwrap();
    let work = |s: &cuda_core::Stream| {
        add(s, &mut x, 1)?;
        let refused = [
            s.synchronize(),
            s.is_idle().map(drop),
            device().synchronize(),
            x.to_vec(s).map(drop),
            earlier.upload(s),
            earlier.launch(s),
            captured(s, |_| Ok(())).map(drop),
            thread::scope(|scope| scope.spawn(|| add(s, &mut y, 1)).join().unwrap()),
            thread::spawn(|| device().synchronize()).join().unwrap(),
        ];
        for result in refused {
            assert_fails(result, ErrorKind::Capture, &[]);
        }
        add(s, &mut x, 2)
    };
    captured(&a, work).unwrap().0.launch(&a).unwrap();
    assert_eq!([x, y].map(|buffer| buffer.to_vec(&a).unwrap()), [[3; 4], [0; 4]]);
}

#[test]
fn other_streams_keep_working_during_a_capture() {
    let [a, b] = streams();
    let mut x = Buffer::uninit(&a, 64).unwrap();
    let mut plain = Buffer::uninit_in(&a, 64, DeviceMemory::new(&device())).unwrap();
    fill_after(&a, &mut x, 1, SLOW);
    plain.fill(&a, 1).unwrap();
    let work = |s: &_| {
        add(s, &mut x, 1)?;
        assert_eq!(x.to_vec(&b)?, [1; 64]);
        drop((plain, module()));
        Ok(())
    };
    captured(&a, work).unwrap().0.launch(&a).unwrap();
    assert_eq!(x.to_vec(&b).unwrap(), [2; 64]);
}

#[test]
fn an_error_or_a_panic_ends_the_capture_and_frees_its_memory() {
    let [a] = streams();
    let pool = pool();
    let capture = |panics: bool| {
        Graph::capture::<()>(&a, |s| {
            Buffer::<u32>::zeros_in(s, 64, pool.clone())?;
            assert!(!panics, "on purpose");
            Err(Error::new(ErrorKind::Other, "gave up"))
        })
    };
    assert_fails(capture(false), ErrorKind::Other, &["gave up"]);
    assert!(catch_unwind(AssertUnwindSafe(|| capture(true))).is_err());
    assert_eq!(pool.statistics().live_bytes, 0);
    assert_eq!(Buffer::from_slice(&a, &[1]).unwrap().to_vec(&a).unwrap(), [1]);
}

#[test]
fn a_replay_fails_while_the_host_has_a_guard_on_one_of_its_buffers() {
    let [a] = streams();
    let mut pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
    let work = |s: &_| {
        let mut x = Buffer::uninit(s, 64)?;
        fill_after(s, &mut x, 6, SLOW);
        pinned.copy_from(s, &x)
    };
    let (graph, ()) = captured(&a, work).unwrap();
    graph.launch(&a).unwrap();
    let guard = pinned.read().unwrap();
    assert_eq!(*guard, [6; 64]);
    assert_fails(graph.launch(&a), ErrorKind::HeldByHost, &[]);
    std::mem::forget(guard);
    assert_fails(graph.launch(&a), ErrorKind::HeldByHost, &[]);
}

#[test]
fn captured_uploads_of_any_size_keep_their_own_values() {
    let [a] = streams();
    let lens = [0, 1, 3, 10_000, 10_000, 100_000, 5, 9 * MIB as u32];
    let values = |len| Vec::from_iter((0..len).map(|at| at ^ len));
    let work = |s: &Stream| lens.iter().map(|&len| Buffer::from_slice(s, &values(len))).collect();
    for _ in 0..2 {
        let (graph, buffers): (_, Vec<_>) = captured(&a, work).unwrap();
        graph.launch(&a).unwrap();
        drop(graph);
        assert!(buffers.iter().zip(lens).all(|(x, len)| x.to_vec(&a).unwrap() == values(len)));
    }
}

#[test]
fn callbacks_children_and_foreign_calls_run_at_each_replay() {
    let [a] = streams();
    let (callback, count) = counting_callback();
    let [mut x, mut y] = zeros(&a);
    let (child, ()) =
        Graph::capture(&a, |s| add(s, &mut y, 1).and(s.host_callback(callback))).unwrap();
    assert_fails(child.embed(&a), ErrorKind::Capture, &["not being captured"]);
    let work = |s: &Stream| {
        foreign_fill(s, &mut x, 7)?;
        add(s, &mut x, 1)?;
        s.host_callback(|| panic!("on purpose"))?;
        child.embed(s)?;
        child.embed(s)
    };
    let (graph, ()) = captured(&a, work).unwrap();
    drop(child);
    for _ in 0..3 {
        graph.launch(&a).unwrap();
    }
    a.synchronize().unwrap();
    assert_eq!(uniform_value(&a, &x), 8);
    assert_eq!(uniform_value(&a, &y), 6);
    assert_eq!(count.load(SeqCst), 6);
}

#[test]
fn other_threads_can_allocate_capture_and_drop_during_a_capture() {
    let [a, b] = streams();
    let [mut x, y] = zeros(&a);
    let elsewhere = || -> Result<_> {
        let mut plain = Buffer::zeros_in(&b, 64, DeviceMemory::new(&device()))?;
        let (graph, copy) = captured(&b, |s| add(s, &mut plain, 3).and(y.clone_on(s)))?;
        graph.launch(&b)?;
        b.synchronize()?;
        drop((graph, y, module(), PinnedBuffer::<u8>::zeros(&device(), 1)?));
        Ok([uniform_value(&b, &plain), uniform_value(&b, &copy)])
    };
    let work = |s: &Stream| {
        add(s, &mut x, 1)?;
        assert_eq!(thread::scope(|scope| scope.spawn(elsewhere).join().unwrap())?, [3, 0]);
        add(s, &mut x, 1)
    };
    captured(&a, work).unwrap().0.launch(&a).unwrap();
    assert_eq!(uniform_value(&a, &x), 2);
}
