//! Buffers whose values captured work has yet to write. That work runs later or never, and until it
//! does, the program must not be able to read values that were never written.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, OnceLock};
use std::thread;

use cuda_core::{
    Arena, ArgList, Conditional, Dynamic, Error, ErrorKind, PinnedBuffer, PinnedMemory, Steps,
    VirtualVec,
};

use super::*;
use crate::errors::assert_fails;

fn failure<T>() -> Result<T> {
    Err(Error::out_of_memory(1))
}

/// Calls `make` in a step that then fails, and returns what `make` returned.
fn from_a_failed_step<T>(stream: &Stream, make: impl FnOnce(&Stream) -> Result<T>) -> T {
    let mut kept = None;
    let step = |stream: &Stream| {
        write_temporary(stream)?;
        kept = Some(make(stream)?);
        failure::<()>()
    };
    assert_fails(Steps::new(&device()).run(stream, step), ErrorKind::OutOfMemory, &[]);
    kept.unwrap()
}

/// Returns a buffer from a graph that is dropped without being launched.
fn never_written(stream: &Stream) -> Buffer<u32> {
    Graph::capture(stream, |s| Buffer::from_slice(s, &[42; 64])).unwrap().1
}

/// Allocates a temporary buffer, fills it with nines and frees it, so that later buffers reuse its
/// memory.
fn write_temporary(stream: &Stream) -> Result<()> {
    Buffer::<u32>::uninit(stream, 64)?.fill(stream, 9)
}

#[test]
fn growth_is_undone_if_its_step_fails_panics_or_cannot_be_launched() {
    let [a] = streams();
    let mut steps = Steps::new(&device());
    let mut vector = VirtualVec::new(&device(), 1).unwrap();
    let two = Buffer::from_slice(&a, &[2]).unwrap();
    vector.extend_from_slice(&a, &[1u32]).unwrap();
    let mut roomy = Buffer::from_slice(&a, &[1u32; 8]).unwrap();
    let mut tight = Buffer::from_slice(&a, &[1u32]).unwrap();
    roomy.truncate(1);
    let mut guarded = PinnedBuffer::<u32>::zeros(&device(), 1).unwrap();
    std::mem::forget(guarded.write().unwrap());

    let mut grow = |stream: &Stream| {
        vector.extend_from_slice(stream, &[2])?;
        vector.extend_from(stream, &two)?;
        vector.grow(stream, vector.len() + MIB, 2)?;
        vector.truncate(vector.len() - MIB);
        roomy.resize(stream, roomy.len() + 2, 2)?;
        tight.resize(stream, tight.len() + 2, 2)
    };
    assert!(steps.run(&a, |s| grow(s).and(failure::<()>())).is_err());
    let panicking = || steps.run(&a, |s| grow(s).map(|()| -> () { panic!("in the step") }));
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    let refused = steps.run(&a, |s| grow(s).and(guarded.fill(s, 1)));
    assert_fails(refused, ErrorKind::HeldByHost, &[]);
    steps.run(&a, &mut grow).unwrap();
    for grown in [&*vector, &*roomy, &*tight] {
        assert_eq!(grown.to_vec(&a).unwrap(), [1, 2, 2]);
    }
}

#[test]
fn growth_in_a_graph_takes_effect_at_its_first_launch_or_is_undone_when_it_is_dropped() {
    let [a] = streams();
    let mut vector = VirtualVec::new(&device(), 16).unwrap();
    vector.extend_from_slice(&a, &[1u32]).unwrap();
    let (graph, ()) = captured(&a, |s| vector.extend_from_slice(s, &[2])).unwrap();
    assert_fails(vector.to_vec(&a), ErrorKind::Capture, &["not been launched"]);
    assert_fails(vector.extend_from_slice(&a, &[3]), ErrorKind::Capture, &["grown"]);
    drop(graph);
    assert_eq!(vector.to_vec(&a).unwrap(), [1]);

    let graphs =
        [4, 5].map(|value| captured(&a, |s| vector.extend_from_slice(s, &[value])).unwrap().0);
    for graph in graphs {
        graph.launch(&a).unwrap();
    }
    assert_eq!(vector.to_vec(&a).unwrap(), [1, 4, 5]);
}

#[test]
fn a_buffer_from_a_failed_step_has_the_values_that_it_was_made_with() {
    let [a] = streams();
    let mut steps = Steps::new(&device());
    let table = OnceLock::new();
    let mut step = |fails: bool| {
        steps.run(&a, |s| {
            let table = table.get_or_init(|| Buffer::from_slice(s, &[42u32]).unwrap());
            if fails { failure() } else { table.clone_on(s) }
        })
    };
    assert!(step(true).is_err());
    assert_eq!(step(false).unwrap().to_vec(&a).unwrap(), [42]);

    let pinned = || PinnedMemory::new(&device());
    let filled = |s: &Stream| {
        let mut buffer = Buffer::uninit(s, 64)?;
        buffer.fill(s, 0x0102_0304)?;
        Ok(buffer)
    };
    assert_eq!(uniform_value(&a, &from_a_failed_step(&a, |s| Buffer::zeros(s, 64))), 0);
    assert_eq!(uniform_value(&a, &from_a_failed_step(&a, filled)), 0x0102_0304);
    assert_eq!(uniform_value(&a, &from_a_failed_step(&a, |s| Buffer::zeros_in(s, 64, pool()))), 0);
    let on_host = from_a_failed_step(&a, |s| Buffer::from_slice_in(s, &[7u8; 3], pinned()));
    assert_eq!(*on_host.read().unwrap(), [7; 3]);
}

#[test]
fn reading_what_a_failed_step_would_have_computed_is_an_error_until_it_is_overwritten() {
    let [a] = streams();
    let mut steps = Steps::new(&device());
    let [source] = zeros(&a);
    let computed = |s: &Stream| {
        let mut buffer = Buffer::zeros(s, 64)?;
        add(s, &mut buffer, 42)?;
        Ok(buffer)
    };
    let copied = |s: &Stream| {
        let mut buffer = Buffer::uninit_in(s, 64, pool())?;
        buffer.copy_from(s, &source)?;
        Ok(buffer)
    };
    for mut lost in [from_a_failed_step(&a, computed), from_a_failed_step(&a, copied)] {
        for refused in [
            lost.to_vec(&a).map(drop),
            add(&a, &mut lost, 1),
            lost.slice_mut(1..).unwrap().fill(&a, 1),
            a.with_raw(&lost, |_, _| ()),
            steps.run(&a, |s| add(s, &mut lost, 1)),
            captured(&a, |s| add(s, &mut lost, 1)).unwrap().0.launch(&a),
        ] {
            assert_fails(refused, ErrorKind::Capture, &["never ran"]);
        }
        steps.run(&a, |s| lost.fill(s, 5).and(add(s, &mut lost, 1))).unwrap();
        assert_eq!(uniform_value(&a, &lost), 6);
    }
}

#[test]
fn scratch_space_from_a_failed_step_can_be_used_by_the_next_step() {
    let [a] = streams();
    let mut scratch = from_a_failed_step(&a, |s| {
        let mut scratch = Buffer::uninit(s, 64)?;
        try_fill_after(s, &mut scratch, 1, 0)?;
        Ok(scratch)
    });
    assert_fails(scratch.to_vec(&a), ErrorKind::Capture, &["never ran"]);
    let step = |s: &Stream| try_fill_after(s, &mut scratch, 2, 0).and(scratch.clone_on(s));
    assert_eq!(uniform_value(&a, &Steps::new(&device()).run(&a, step).unwrap()), 2);
}

#[test]
fn another_thread_cannot_read_what_an_open_step_has_made_or_grown() {
    let [a, b] = streams();
    let vector = Mutex::new(VirtualVec::new(&device(), 16).unwrap());
    let step = |s: &Stream| {
        let made = [Buffer::from_slice(s, &[3u32])?, Buffer::from_slice_in(s, &[3], pool())?];
        vector.lock().unwrap().extend_from_slice(s, &[3u32])?;
        let read_elsewhere = || {
            for buffer in &made {
                assert_fails(buffer.to_vec(&b), ErrorKind::Capture, &["still open"]);
            }
            assert_fails(vector.lock().unwrap().to_vec(&b), ErrorKind::Capture, &["still open"]);
        };
        thread::scope(|threads| threads.spawn(read_elsewhere).join().unwrap());
        Ok(made)
    };
    let [first, second] = Steps::new(&device()).run(&a, step).unwrap();
    assert_eq!(
        [&*first, &*second, &vector.lock().unwrap()].map(|buffer| uniform_value(&b, buffer)),
        [3; 3]
    );
}

#[test]
fn a_graphs_result_is_readable_once_any_graph_with_its_work_has_been_launched() {
    let [a] = streams();
    let ways: [fn(&Graph, &Stream); 5] = [
        run,
        |graph, stream| run(&graph.try_clone().unwrap(), stream),
        |graph, stream| run(&Graph::capture(stream, |s| graph.embed(s)).unwrap().0, stream),
        |graph, stream| Steps::new(&device()).run(stream, |s| graph.embed(s)).unwrap(),
        |graph, stream| {
            let (mut old, _) = captured(stream, |s| Buffer::from_slice(s, &[1u32; 64])).unwrap();
            old.update(graph).unwrap();
            old.launch(stream).unwrap();
        },
    ];
    for launch in ways {
        let (graph, result) = Graph::capture(&a, |s| Buffer::from_slice(s, &[7; 64])).unwrap();
        let (reader, copy) = captured(&a, |s| result.clone_on(s)).unwrap();
        assert_fails(result.to_vec(&a), ErrorKind::Capture, &["not been launched"]);
        assert_fails(reader.launch(&a), ErrorKind::Capture, &["not been launched"]);
        launch(&graph, &a);
        reader.launch(&a).unwrap();
        assert_eq!([uniform_value(&a, &result), uniform_value(&a, &copy)], [7, 7]);
    }
}

#[test]
fn graphs_and_argument_lists_fail_after_one_of_their_buffers_has_moved() {
    let [a] = streams();
    let [mut x, mut y] = zeros(&a);
    let (writer, ()) = captured(&a, |s| x.fill(s, 9)).unwrap();
    let (reader, ()) = captured(&a, |s| y.copy_from(s, &x)).unwrap();
    let (maker, mut result) = captured(&a, |s| Buffer::<u32>::zeros(s, 64)).unwrap();
    let kernel = module().kernel::<Dynamic>("add").unwrap();
    let mut list = ArgList::new();
    list.push::<*mut u32>(&mut x).push(1u32).push(64u32);
    // SAFETY: the kernel touches the 64 values.
    let launch = || unsafe { kernel.launch(&a, Grid::cover(64, 64), &list) };
    for graph in [&reader, &maker, &writer] {
        graph.launch(&a).unwrap();
    }
    launch().unwrap();

    x.reserve(&a, 1).unwrap();
    result.resize(&a, 65, 0).unwrap();
    for stale in [writer, reader, maker] {
        assert_fails(stale.launch(&a), ErrorKind::Capture, &["has moved"]);
    }
    assert_fails(launch(), ErrorKind::InvalidArgument, &["has moved"]);
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &y)], [10, 0]);
}

#[test]
fn a_graph_works_again_once_it_is_updated_for_a_buffer_that_has_moved() {
    let [a] = streams();
    let [mut x] = zeros(&a);
    let (mut executable, ()) = captured(&a, |s| x.fill(s, 9)).unwrap();
    // Because the graph uses the buffer, the two parts are still tracked as one allocation.
    let mut rest = x.split_off(32).unwrap();
    x.reserve(&a, 1).unwrap();
    assert_fails(executable.launch(&a), ErrorKind::Capture, &["has moved"]);
    add(&a, &mut rest, 1).unwrap();
    captured(&a, |s| add(s, &mut rest, 1)).unwrap().0.launch(&a).unwrap();
    executable.update(&Graph::capture(&a, |s| x.fill(s, 8)).unwrap().0).unwrap();
    executable.launch(&a).unwrap();
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &rest)], [8, 2]);
}

#[test]
fn an_input_allocated_in_a_capture_can_be_written_unless_it_reuses_a_temporarys_memory() {
    let [a] = streams();
    for (follows_a_temporary, is_in_place) in
        [(false, false), (false, true), (true, false), (true, true)]
    {
        let work = |s: &Stream| {
            if follows_a_temporary {
                write_temporary(s)?;
            }
            let mut input = Buffer::uninit(s, 64)?;
            if is_in_place {
                add(s, &mut input, 0)?;
            }
            Ok((input.clone_on(s)?, input))
        };
        let (graph, (output, mut input)) = captured(&a, work).unwrap();
        if follows_a_temporary {
            assert_fails(input.fill(&a, 8), ErrorKind::Capture, &["before the capture"]);
        } else {
            input.fill(&a, 8).unwrap();
            graph.launch(&a).unwrap();
            assert_eq!(uniform_value(&a, &output), 8);
        }
    }
}

#[test]
fn a_result_that_reuses_a_temporarys_bytes_can_be_changed_between_launches() {
    let [a] = streams();
    let work = |s: &Stream| {
        write_temporary(s)?;
        let mut result = Buffer::uninit(s, 64)?;
        try_fill_after(s, &mut result, 1, 0)?;
        Ok(result)
    };
    let (graph, mut result) = captured(&a, work).unwrap();
    for _ in 0..2 {
        graph.launch(&a).unwrap();
        add(&a, &mut result, 1).unwrap();
        assert_eq!(uniform_value(&a, &result), 2);
    }
}

#[test]
fn what_another_graph_of_the_arena_has_overwritten_cannot_be_read() {
    let [a] = streams();
    let arena = Arena::new(&device());
    let temporary = |s: &Stream| Buffer::<u32>::uninit(s, 256)?.fill(s, 9);
    let first = Graph::capture_in(&a, &arena, temporary).unwrap().0.instantiate().unwrap();
    let work = |s: &Stream| {
        let input = Buffer::<u32>::uninit(s, 64)?;
        Ok((input.clone_on(s)?, input))
    };
    let (second, (result, mut input)) = Graph::capture_in(&a, &arena, work).unwrap();
    let second = second.instantiate().unwrap();
    let (reader, copy) = captured(&a, |s| result.clone_on(s)).unwrap();
    for round in 0..3 {
        input.fill(&a, round).unwrap();
        second.launch(&a).unwrap();
        reader.launch(&a).unwrap();
        first.launch(&a).unwrap();
        for refused in [result.to_vec(&a).map(drop), reader.launch(&a), second.launch(&a)] {
            assert_fails(refused, ErrorKind::Capture, &["shares this buffer's arena"]);
        }
        assert_eq!(uniform_value(&a, &copy), round);
    }
}

#[test]
fn a_conditional_body_can_neither_grow_an_outer_buffer_nor_let_a_new_one_escape() {
    let [a] = streams();
    let never = Buffer::<u32>::zeros(&a, 1).unwrap();
    let in_a_body = |body: &mut dyn FnMut(&Stream) -> Result<()>| {
        Graph::capture(&a, |s| Conditional::when(&never)?.capture(s, |s, _| body(s))).map(drop)
    };
    let mut vector = VirtualVec::new(&device(), 16).unwrap();
    let mut kept = None;
    let grown = in_a_body(&mut |s| vector.extend_from_slice(s, &[1u32]));
    assert_fails(grown, ErrorKind::Capture, &["cannot grow"]);
    assert!(vector.is_empty());
    let left = in_a_body(&mut |s| Buffer::<u32>::zeros(s, 1).map(|buffer| kept = Some(buffer)));
    assert_fails(left, ErrorKind::Capture, &["before the conditional"]);
    let left = in_a_body(&mut |s| Buffer::zeros_in(s, 1, pool()).map(|buffer| kept = Some(buffer)));
    assert_fails(left, ErrorKind::Capture, &["before the conditional"]);
    in_a_body(&mut |s| write_temporary(s).and(Buffer::<u32>::zeros_in(s, 1, pool()).map(drop)))
        .unwrap();
}

#[test]
fn a_failed_write_leaves_a_buffer_unwritten() {
    let [a] = streams();
    let [mut x, y] = [(); 2].map(|()| never_written(&a));
    let mut pinned = PinnedBuffer::<u32>::zeros(&device(), 64).unwrap();
    assert_fails(x.copy_from(&a, &y), ErrorKind::Capture, &["never ran"]);
    assert_fails(x.slice_mut(..1).unwrap().fill(&a, 7), ErrorKind::Capture, &["never ran"]);

    pinned.write().unwrap().fill(1);
    let guard = pinned.read().unwrap();
    assert_fails(x.copy_from(&a, &pinned), ErrorKind::HeldByHost, &[]);
    drop(guard);
    assert_fails(x.to_vec(&a), ErrorKind::Capture, &["never ran"]);
}

#[test]
fn a_graph_that_reads_unwritten_values_before_overwriting_them_cannot_be_launched() {
    let [a] = streams();
    let mut x = never_written(&a);
    let [mut copy] = zeros(&a);
    let (reads_first, ()) = captured(&a, |s| copy.copy_from(s, &x).and(x.fill(s, 1))).unwrap();
    assert_fails(reads_first.launch(&a), ErrorKind::Capture, &["never ran"]);
}

#[test]
fn a_buffer_can_grow_in_the_body_that_made_it() {
    let [a] = streams();
    let one = Buffer::from_slice(&a, &[1]).unwrap();
    let [mut x] = zeros(&a);
    let body = |s: &Stream, _| {
        let mut temporary = Buffer::from_slice(s, &[4; 2])?;
        temporary.resize(s, 64, 4)?;
        x.copy_from(s, &temporary)
    };
    captured(&a, |s| Conditional::when(&one)?.capture(s, body)).unwrap().0.launch(&a).unwrap();
    assert_eq!(uniform_value(&a, &x), 4);
}

#[test]
fn one_part_of_a_buffer_can_move_in_the_step_that_made_it() {
    let [a] = streams();
    let step = |s: &Stream| {
        let mut head = Buffer::from_slice(s, &[4; 8])?;
        let tail = head.split_off(4)?;
        head.resize(s, 100, 4)?;
        Ok([head, tail])
    };
    let parts = Steps::new(&device()).run(&a, step).unwrap();
    assert_eq!(parts.map(|part| (part.len(), uniform_value(&a, &part))), [(100, 4), (4, 4)]);
}

#[test]
fn a_launch_that_was_allowed_before_a_capture_wrote_its_input_is_an_error_afterwards() {
    let [a, b] = streams();
    let [mut copy] = zeros(&b);
    let pool = pool();
    let read = |x: &Buffer<u32>, copy: &mut Buffer<u32>| {
        // SAFETY: both buffers have at least one element.
        unsafe { KERNELS.slow_copy.launch(&b, one_thread(), (x, copy, 1, 0)) }
    };
    let capture = |s: &Stream| {
        let mut x = Buffer::uninit_in(s, 64, pool.clone())?;
        read(&x, &mut copy)?;
        x.fill(s, 7)?;
        Ok(x)
    };
    let (_graph, x) = Graph::capture(&a, capture).unwrap();
    assert_fails(read(&x, &mut copy), ErrorKind::Capture, &["has not been launched"]);
}
