//! Automatic replay.

use std::num::NonZeroUsize;

use cuda_core::{Error, ErrorKind, Steps};

use super::*;
use crate::errors::assert_fails;

#[test]
fn ten_steps_with_other_scalars_buffers_and_grids_keep_ten_results() {
    let ([a, b], mut steps, mut calls) = (streams(), Steps::new(&device()), 0);
    let results = Vec::from_iter((1..=10).map(|number: u32| {
        let input = Buffer::from_slice(&b, &vec![100 * number; 50 * number as usize]).unwrap();
        let step = |s: &Stream| {
            calls += 1;
            let mut temporary = Buffer::uninit(s, input.len())?;
            copy_after(s, &input, &mut temporary, 1000);
            add(s, &mut temporary, number).and(temporary.clone_on(s))
        };
        steps.run([&a, &b][number as usize % 2], step).unwrap()
    }));
    let statistics = steps.statistics();
    assert_eq!(
        (calls, statistics.kept, statistics.instantiations, statistics.updates),
        (10, 1, 1, 9)
    );
    drop(steps);
    for (result, number) in results.iter().zip(1..) {
        assert_eq!(result.to_vec(&a).unwrap(), vec![101 * number; 50 * number as usize]);
    }
}

#[test]
fn each_path_has_an_executable_up_to_the_limit() {
    let [a] = streams();
    let ([mut x], mut steps) =
        (zeros(&a), Steps::with_limit(&device(), NonZeroUsize::new(3).unwrap()));
    let mut sum = 0;
    for (paths, instantiations) in [(&[1, 2, 3, 1, 3, 2, 1][..], 3), (&[0, 1, 2], 4), (&[3], 5)] {
        for &path in paths {
            steps.run(&a, |s| (0..path).try_for_each(|_| add(s, &mut x, path))).unwrap();
            sum += path * path;
        }
        let statistics = steps.statistics();
        assert_eq!(
            (value(&a, &x), statistics.kept, statistics.instantiations),
            (sum, 3, instantiations)
        );
    }
}

#[test]
fn foreign_calls_uploads_and_callbacks_run_once_for_each_step_however_far_the_host_is_ahead() {
    // Freeing what other tests have left could wait.
    cuda_sim::isolate(&[], || {
        let ([a], mut steps) = (streams(), Steps::new(&device()));
        device().make_current().unwrap();
        let (mut log, mut counts) = (Buffer::zeros(&a, 40).unwrap(), Vec::new());
        let mut step = |number: u32| {
            let (callback, count) = counter();
            counts.push(count);
            steps.run(&a, |s| {
                let (mut first, mut second) =
                    log.slice_mut(2 * number as usize..)?.into_split_at(1)?;
                first.set(s, 0, number)?;
                // It takes another path that only the driver sees.
                (0..=number % 2)
                    .try_for_each(|_| foreign_fill(s, &mut second.slice_mut(..1)?, 50 + number))?;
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
        assert_eq!(steps.statistics().instantiations, 2);
    });
}

#[test]
fn steps_keep_no_buffer_and_their_arena_stops_growing() {
    let ([a], pool, mut steps) = (streams(), pool(), Steps::new(&device()));
    let mut state = Buffer::<u32>::zeros_in(&a, MIB / 4, pool.clone()).unwrap();
    let mut step = |s: &Stream, last: &Buffer<u32>| {
        steps.run(s, |s| {
            let mut next = Buffer::uninit(s, last.len())?;
            next.copy_from(s, last).and(add(s, &mut next.slice_mut(..64)?, 1)).map(|()| next)
        })
    };
    for _ in 0..30 {
        state = step(&a, &state).unwrap();
        assert_eq!(pool.statistics().live_bytes, 0);
    }
    assert_eq!((state.get(&a, 0).unwrap(), steps.statistics().arena_bytes), (30, 2 * MIB));
}

#[test]
fn a_step_that_fails_runs_nothing_and_one_in_a_capture_is_part_of_that() {
    let [a] = streams();
    let ([mut x], mut steps) = (zeros(&a), Steps::new(&device()));
    let gave_up = steps
        .run::<()>(&a, |s| add(s, &mut x, 1).and(Err(Error::new(ErrorKind::Other, "gave up"))));
    assert_fails(gave_up, ErrorKind::Other, &["gave up"]);
    assert_fails(steps.run(&a, |s| add(s, &mut x, 1).and(x.to_vec(s))), ErrorKind::Capture, &[]);
    let (graph, ()) = captured(&a, |s| steps.run(s, |s| add(s, &mut x, 10))).unwrap();
    steps.run(&a, |s| add(s, &mut x, 100)).and(graph.launch(&a)).and(graph.launch(&a)).unwrap();
    assert_eq!(value(&a, &x), 120);
}
