//! What arenas give back, and what they keep.

use std::sync::{Arc, Mutex};

use cuda_core::{Arena, Error, Graph};

use super::*;

#[test]
fn a_step_that_fails_gives_back_what_it_grew() {
    with_budget(Some(64 * MIB), |budget, stream| {
        let mut steps = Steps::new(&device());
        let kept = steps.run(&stream, |s| Buffer::from_slice(s, &vec![5u8; 4 * MIB])).unwrap();
        stream.synchronize().unwrap();
        let failed = steps.run(&stream, |stream| {
            let all = std::iter::repeat_with(|| Buffer::<u8>::zeros(stream, 8 * MIB));
            all.collect::<Result<Vec<_>>>()
        });
        assert_fails(failed, ErrorKind::OutOfMemory, &["60.0 MiB in arenas"]);
        assert_eq!((steps.statistics().arena_bytes, budget.usage().held_bytes), (4 * MIB, 4 * MIB));

        // A buffer that outlives its failed step keeps its part of the growth.
        let mut escaped = None;
        let failed = steps.run(&stream, |stream| {
            escaped = Some(Buffer::<u8>::zeros(stream, 8 * MIB)?);
            Buffer::<u8>::zeros(stream, 16 * MIB)?;
            Err::<(), _>(Error::new(ErrorKind::Other, "the step gives up"))
        });
        assert_fails(failed, ErrorKind::Other, &["gives up"]);
        stream.synchronize().unwrap();
        assert_eq!(steps.statistics().arena_bytes, 12 * MIB);
        assert_eq!(escaped.unwrap().get(&stream, 8 * MIB - 1).unwrap(), 0);
        assert_eq!(kept.get(&stream, 4 * MIB - 1).unwrap(), 5);
        step_with_temporary(&mut steps, &stream, 60 * MIB).unwrap();
    });
}

#[test]
fn an_arena_keeps_what_a_graph_or_queued_work_needs() {
    with_budget(None, |budget, stream| {
        let arena = Arena::new(&device());
        let mut result = Buffer::<u32>::zeros(&stream, 4).unwrap();
        let (graph, ()) = Graph::capture_in(&stream, &arena, |stream| {
            let mut temporary = Buffer::<u32>::uninit(stream, 4 * MIB)?;
            let mut end = temporary.slice_mut(4 * MIB - 4..)?;
            try_fill_after(stream, &mut end, 9, SLOW)?;
            result.copy_from(stream, &end)
        })
        .unwrap();
        let executable = graph.instantiate().unwrap();
        drop(graph);
        budget.trim();
        assert_eq!(arena.held_bytes(), 16 * MIB);

        executable.launch(&stream).unwrap();
        drop(executable);
        budget.trim();
        assert_eq!((arena.held_bytes(), result.to_vec(&stream).unwrap()), (0, vec![9; 4]));
    });
}

#[test]
fn a_small_result_or_graph_keeps_only_the_start_of_its_arena() {
    with_budget(None, |budget, stream| {
        let mut steps = Steps::new(&device());
        step_with_temporary(&mut steps, &stream, 48 * MIB).unwrap();
        let token = steps.run(&stream, |stream| Buffer::from_slice(stream, &[5])).unwrap();

        let arena = Arena::new(&device());
        let capture = |bytes| {
            Graph::capture_in(&stream, &arena, |s| Buffer::<u8>::zeros(s, bytes).map(drop)).unwrap()
        };
        let (small, ()) = capture(MIB);
        drop(capture(48 * MIB));

        budget.trim();
        assert_eq!((steps.statistics().arena_bytes, arena.held_bytes()), (2 * MIB, 2 * MIB));
        small.instantiate().unwrap().launch(&stream).unwrap();
        assert_eq!(token.to_vec(&stream).unwrap(), [5]);
    });
}

#[test]
fn a_cache_that_grows_in_a_step_gets_what_an_earlier_step_left_in_the_arena() {
    with_budget(Some(64 * MIB), |_, stream| {
        let mut steps = Steps::new(&device());
        let mut cache = vector(0).unwrap();
        step_with_temporary(&mut steps, &stream, 48 * MIB).unwrap();
        for token in 1..=48 {
            let step = |stream: &Stream| {
                // The step needs this temporary's bytes although it has dropped them.
                let entry = Buffer::from_slice(stream, &[token])?;
                let copy = entry.clone_on(stream)?;
                drop(entry);
                cache.grow(stream, usize::from(token) * MIB - 1, 0)?;
                cache.extend_from(stream, &copy)
            };
            steps.run(&stream, step).unwrap();
            assert_eq!(cache.get(&stream, cache.len() - 1).unwrap(), token);
        }
    });
}

#[test]
fn a_step_reuses_the_earlier_results_that_the_pressure_callback_drops() {
    with_budget(Some(32 * MIB), |budget, stream| {
        let results = Arc::new(Mutex::new(Vec::new()));
        let evictable = results.clone();
        budget.on_pressure(move |_| evictable.lock().unwrap().pop().is_some());
        let mut steps = Steps::new(&device());
        for _ in 0..6 {
            let result = steps.run(&stream, |s| Buffer::<u8>::zeros(s, 8 * MIB)).unwrap();
            results.lock().unwrap().push(result);
        }
        assert_eq!(results.lock().unwrap().len(), 4);
    });
}
