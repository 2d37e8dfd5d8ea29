//! `Steps`, which captures a closure on each call and runs it by updating a cached executable.

use std::num::NonZeroUsize;

use cuda_core::{DeviceMemory, Error, ErrorKind, PinnedBuffer, Steps};

use super::*;
use crate::errors::assert_fails;

#[test]
fn ten_steps_with_different_scalars_buffers_and_grids_share_one_executable() {
    let [a, b] = streams();
    let mut steps = Steps::new(&device());
    let mut calls = 0;
    let results = Vec::from_iter((1..=10).map(|number: u32| {
        let input = Buffer::from_slice(&b, &vec![100 * number; 50 * number as usize]).unwrap();
        let step = |s: &Stream| {
            calls += 1;
            let mut temporary = Buffer::uninit(s, input.len())?;
            copy_after(s, &input, &mut temporary, 1000);
            add(s, &mut temporary, number)?;
            temporary.clone_on(s)
        };
        steps.run([&a, &b][number as usize % 2], step).unwrap()
    }));
    let statistics = steps.statistics();
    assert_eq!(calls, 10);
    assert_eq!(statistics.kept, 1);
    assert_eq!(statistics.instantiations, 1);
    assert_eq!(statistics.updates, 9);
    drop(steps);
    for (result, number) in results.iter().zip(1..) {
        assert_eq!(result.to_vec(&a).unwrap(), vec![101 * number; 50 * number as usize]);
    }
}

#[test]
fn each_topology_has_its_own_executable_up_to_the_limit() {
    let [a] = streams();
    let [mut x] = zeros(&a);
    let mut steps = Steps::with_limit(&device(), NonZeroUsize::new(3).unwrap());
    let mut sum = 0;
    for (launch_counts, instantiations) in
        [(&[1, 2, 3, 1, 3, 2, 1][..], 3), (&[0, 1, 2], 4), (&[3], 5)]
    {
        for &launches in launch_counts {
            steps.run(&a, |s| (0..launches).try_for_each(|_| add(s, &mut x, launches))).unwrap();
            sum += launches * launches;
        }
        let statistics = steps.statistics();
        assert_eq!(uniform_value(&a, &x), sum);
        assert_eq!(statistics.kept, 3);
        assert_eq!(statistics.instantiations, instantiations);
    }
}

#[test]
fn foreign_calls_uploads_and_callbacks_run_once_per_step_even_if_the_host_runs_ahead() {
    // Run in a new process, because freeing what other tests have left behind could block.
    cuda_sim::isolate(&[], || {
        let [a] = streams();
        let mut steps = Steps::new(&device());
        device().make_current().unwrap();
        let mut log = Buffer::zeros(&a, 40).unwrap();
        let mut counts = Vec::new();
        let mut step = |number: u32| {
            let (callback, count) = counting_callback();
            counts.push(count);
            steps.run(&a, |s| {
                let (mut first, mut second) =
                    log.slice_mut(2 * number as usize..)?.into_split_at(1)?;
                first.set(s, 0, 0)?;
                add(s, &mut first, number)?;
                // The number of raw fills alternates, which changes the topology in a way that only
                // the driver sees.
                for _ in 0..=number % 2 {
                    foreign_fill(s, &mut second.slice_mut(..1)?, 50 + number)?;
                }
                s.host_callback(callback)
            })
        };
        (0..2).try_for_each(&mut step).unwrap();
        fill_after(&a, &mut Buffer::uninit(&a, 64).unwrap(), 0, 4 * SLOW);
        (2..20).try_for_each(&mut step).unwrap();
        a.synchronize().unwrap();
        assert_eq!(log.to_vec(&a).unwrap(), Vec::from_iter((0..20).flat_map(|n| [n, 50 + n])));
        assert!(
            counts.iter().all(|count| (count.load(SeqCst), Arc::strong_count(count)) == (1, 1))
        );
        // There is one for each topology.
        assert_eq!(steps.statistics().instantiations, 2);
    });
}

#[test]
fn steps_keep_no_buffer_alive_and_their_arena_stops_growing() {
    let [a] = streams();
    let pool = pool();
    let mut steps = Steps::new(&device());
    let mut state = Buffer::<u32>::zeros_in(&a, MIB / 4, pool.clone()).unwrap();
    let mut step = |s: &Stream, last: &Buffer<u32>| {
        steps.run(s, |s| {
            let mut next = Buffer::uninit(s, last.len())?;
            next.copy_from(s, last)?;
            add(s, &mut next.slice_mut(..64)?, 1)?;
            Ok(next)
        })
    };
    for _ in 0..30 {
        state = step(&a, &state).unwrap();
        assert_eq!(pool.statistics().live_bytes, 0);
    }
    assert_eq!((state.get(&a, 0).unwrap(), steps.statistics().arena_bytes), (30, 2 * MIB));
}

#[test]
fn a_failed_step_runs_nothing_and_a_step_inside_a_capture_joins_that_capture() {
    let [a] = streams();
    let [mut x] = zeros(&a);
    let mut steps = Steps::new(&device());
    let gave_up = steps
        .run::<()>(&a, |s| add(s, &mut x, 1).and(Err(Error::new(ErrorKind::Other, "gave up"))));
    assert_fails(gave_up, ErrorKind::Other, &["gave up"]);
    assert_fails(steps.run(&a, |s| add(s, &mut x, 1).and(x.to_vec(s))), ErrorKind::Capture, &[]);
    let (graph, ()) = captured(&a, |s| steps.run(s, |s| add(s, &mut x, 10))).unwrap();
    steps.run(&a, |s| add(s, &mut x, 100)).unwrap();
    graph.launch(&a).unwrap();
    graph.launch(&a).unwrap();
    assert_eq!(uniform_value(&a, &x), 120);
}

#[test]
fn a_long_step_stays_right_whichever_of_its_nodes_change() {
    let [a] = streams();
    let mut steps = Steps::new(&device());
    let mut sums = Buffer::zeros(&a, 150).unwrap();
    let mut model = [0; 150];
    let sources = [
        Buffer::from_slice(&a, &[1]),
        Buffer::from_slice_in(&a, &[2], DeviceMemory::new(&device())),
    ]
    .map(Result::unwrap);
    let [mut copied] = zeros(&a);
    let (callback, count) = counting_callback();
    let callback = Arc::new(std::sync::Mutex::new(callback));
    for round in 0..8 {
        // Gives the range and the amount of each launch. They stay the same for one, two or three
        // rounds.
        let launch =
            |at: usize| (at..=at + (round / 3 + at) % 2, (at + round / (at % 3 + 1)) as u32);
        let step = |s: &Stream| {
            (0..149).try_for_each(|at| {
                let callback = callback.clone();
                match at {
                    40 => copied.slice_mut(round..=round)?.copy_from(s, &sources[round / 2 % 2])?,
                    41 => copied.slice_mut(8 + round..)?.fill(s, round as u32)?,
                    90 => s.host_callback(move || callback.lock().unwrap()())?,
                    _ => {}
                }
                add(s, &mut sums.slice_mut(launch(at).0)?, launch(at).1)
            })
        };
        steps.run(&a, step).unwrap();
        for (range, amount) in (0..149).map(launch) {
            for sum in &mut model[range] {
                *sum += amount;
            }
        }
    }
    assert_eq!(sums.to_vec(&a).unwrap(), model);
    assert_eq!(copied.to_vec(&a).unwrap()[..16], [1, 1, 2, 2, 1, 1, 2, 2, 0, 1, 2, 3, 4, 5, 6, 7]);
    assert_eq!((count.load(SeqCst), steps.statistics().kept), (8, 1));
}

#[test]
fn a_foreign_fork_that_first_appears_in_a_later_step_is_ordered_correctly() {
    let [a, b] = streams();
    let mut steps = Steps::new(&device());
    let event = device().new_event().unwrap();
    device().make_current().unwrap();
    let [mut x, mut y] = zeros(&a);
    for (number, is_foreign) in (1..).zip([false, false, true, true, false, false, true]) {
        let step = |s: &Stream| {
            add(s, &mut y, 1)?;
            fill_after(s, &mut x, number, 2000);
            if is_foreign {
                // SAFETY: the handles are live, and the step uses both buffers before and after
                // these calls.
                unsafe {
                    sys::cuEventRecord(event.as_raw(), s.as_raw())?;
                    sys::cuStreamWaitEvent(b.as_raw(), event.as_raw(), 0)?;
                    sys::cuMemcpyAsync(y.address(), x.address(), 256, b.as_raw())?;
                    sys::cuEventRecord(event.as_raw(), b.as_raw())?;
                    sys::cuStreamWaitEvent(s.as_raw(), event.as_raw(), 0)?;
                }
            } else {
                y.copy_from(s, &x)?;
            }
            add(s, &mut x, 10)?;
            add(s, &mut y, 100)
        };
        steps.run(&a, step).unwrap();
        assert_eq!([uniform_value(&a, &x), uniform_value(&a, &y)], [number + 10, number + 100]);
    }
}

#[test]
fn a_use_that_would_overtake_the_work_of_an_open_step_is_an_error() {
    let [a, b] = streams();
    let mut steps = Steps::new(&device());
    let [mut written, mut read, mut other] = zeros(&b);
    let mut pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
    let (graph, ()) = captured(&a, |s| add(s, &mut written, 1)).unwrap();
    // After this launch, the next launch on `b` that uses `read` could take the fast path.
    add(&b, &mut read, 2).unwrap();
    let step = |s: &Stream| {
        pinned.write()?.fill(9);
        written.copy_from(s, &read)?;
        pinned.copy_from(s, &written)?;
        let refused = [
            add(&b, &mut read, 1),
            written.to_vec(&b).map(drop),
            graph.launch(&b),
            pinned.read().map(drop),
        ];
        for result in refused {
            assert_fails(result, ErrorKind::Capture, &["overtake"]);
        }
        other.copy_from(&b, &read)
    };
    steps.run(&a, step).unwrap();
    assert_eq!((pinned.read().unwrap()[0], uniform_value(&a, &other)), (2, 2));
}

#[test]
fn a_buffer_that_grows_in_a_step_that_fails_keeps_its_values() {
    let [a] = streams();
    let mut steps = Steps::new(&device());
    let [mut x, mut used] = [5, 6].map(|value| Buffer::from_slice(&a, &[value; 64]).unwrap());
    let step = |s: &Stream| {
        x.reserve(s, 1000)?;
        add(s, &mut used, 1)?;
        used.resize(s, 1000, 0)
    };
    assert_fails(steps.run(&a, step), ErrorKind::Capture, &["move"]);
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &used)], [5, 6]);
    let step = |s: &Stream| {
        let mut own = Buffer::from_slice(s, &[5; 64])?;
        own.resize(s, 2000, 5)?;
        x.resize(s, 2000, 0)?;
        x.copy_from(s, &own)
    };
    steps.run(&a, step).unwrap();
    assert_eq!((x.len(), uniform_value(&a, &x)), (2000, 5));
}

#[test]
fn a_long_steps_last_use_waits_for_other_streams_and_a_host_guard_fails_the_whole_step() {
    let [a, b] = streams();
    let mut steps = Steps::new(&device());
    let [mut x, mut late] = zeros(&a);
    let mut pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
    let mut run = |late: &Buffer<u32>, pinned: &PinnedBuffer<u32>, from_host: bool| {
        steps.run(&a, |s| {
            for _ in 0..60 {
                add(s, &mut x, 1)?;
            }
            let mut temporary = Buffer::uninit(s, 64)?;
            temporary.copy_from(s, if from_host { pinned } else { late })?;
            Ok(temporary)
        })
    };
    fill_after(&b, &mut late, 7, SLOW);
    let result = run(&late, &pinned, false).unwrap();
    late.fill(&b, 8).unwrap();
    assert_eq!(uniform_value(&b, &result), 7);
    std::mem::forget(pinned.write().unwrap());
    assert_fails(run(&late, &pinned, true), ErrorKind::HeldByHost, &[]);
    assert_eq!(uniform_value(&b, &x), 60);
}

#[test]
fn child_graphs_and_nested_steps_cannot_overtake_an_open_step() {
    let [a, b] = streams();
    let [mut outer, mut inner] = [(); 2].map(|()| Steps::new(&device()));
    let [mut x, mut y] = zeros(&a);
    let (child, mut result) = Graph::capture(&a, |s| Buffer::from_slice(s, &[4; 64])).unwrap();
    let executable = child.instantiate().unwrap();
    executable.launch(&a).unwrap();
    let step = |s: &Stream| {
        x.copy_from(s, &result)?;
        assert_fails(executable.launch(&b), ErrorKind::Capture, &["overtake"]);
        let late_read =
            |t: &Stream| (0..30).try_for_each(|_| add(t, &mut y, 1)).and(y.copy_from(t, &x));
        assert_fails(inner.run(&b, late_read), ErrorKind::Capture, &["overtake"]);
        Ok(())
    };
    outer.run(&a, step).unwrap();
    let step = |s: &Stream| {
        child.embed(s)?;
        assert_fails(result.to_vec(&b), ErrorKind::Capture, &["overtake"]);
        assert_fails(result.reserve(s, 1), ErrorKind::Capture, &["move"]);
        Ok(())
    };
    outer.run(&a, step).unwrap();
    assert_eq!([uniform_value(&b, &result), uniform_value(&b, &y)], [4, 0]);
}
