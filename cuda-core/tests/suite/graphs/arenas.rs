//! Buffers that are allocated during a capture, and the arenas that they come from.

use std::thread;

use cuda_core::{Arena, ErrorKind};

use super::*;
use crate::errors::assert_fails;

/// Adds 1 to the first 64 elements of a copy of `input`, `count` times, using a new buffer each
/// time.
fn add_through_temporaries(
    stream: &Stream,
    input: &Buffer<u32>,
    count: u32,
) -> Result<Buffer<u32>> {
    let mut last = input.clone_on(stream)?;
    for _ in 0..count {
        let mut next = last.clone_on(stream)?;
        add(stream, &mut next.slice_mut(..64)?, 1)?;
        last = next;
    }
    Ok(last)
}

#[test]
fn temporaries_reuse_arena_memory_and_a_returned_buffer_holds_each_replays_result() {
    let [a] = streams();
    let arena = Arena::new(&device());
    let mut input = Buffer::zeros(&a, MIB / 4).unwrap();
    let (graph, result) =
        Graph::capture_in(&a, &arena, |s| add_through_temporaries(s, &input, 20)).unwrap();
    assert_eq!(arena.held_bytes(), 2 * MIB);
    let executable = graph.instantiate().unwrap();
    drop((graph, arena));
    for first in [5, 7] {
        input.fill(&a, first).unwrap();
        executable.launch(&a).unwrap();
        assert_eq!(result.get(&a, 63).unwrap(), first + 20);
    }
    drop(executable);
    assert_eq!(result.clone_on(&a).unwrap().get(&a, 0).unwrap(), 27);
}

#[test]
fn parallel_branches_share_no_memory_until_they_are_joined() {
    let [a, b] = streams();
    let [mut x, mut y] = zeros(&a);
    let through_temporary = |stream: &Stream, to: &mut Buffer<u32>, number| -> Result<u64> {
        let mut temporary = Buffer::uninit(stream, 64)?;
        fill_after(stream, &mut temporary, number, SLOW);
        to.copy_from(stream, &temporary)?;
        Ok(temporary.address())
    };
    let work = |s: &Stream| {
        b.follow(s)?;
        let [first, second] = [through_temporary(&b, &mut x, 1)?, through_temporary(s, &mut y, 2)?];
        assert_ne!(first, second);
        assert_eq!(Buffer::<u32>::uninit(&b, 64)?.address(), first);
        s.follow(&b)?;
        assert_eq!(Buffer::<u32>::uninit(s, 128)?.address(), first);
        Ok(())
    };
    let (graph, ()) = Graph::capture(&a, work).unwrap();
    assert_eq!(edge_indices(&graph, &graph.nodes().unwrap()), [(0, 1), (2, 3)]);
    drop(b);
    run(&graph, &a);
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &y)], [1, 2]);
}

#[test]
fn a_reused_block_is_ordered_after_its_last_owner_on_another_branch() {
    let [a, b] = streams();
    let [mut x] = zeros(&a);
    let work = |s: &Stream| {
        b.follow(s)?;
        let mut old = Buffer::uninit(s, 64)?;
        old.fill(s, 1)?;
        copy_after(s, &old, &mut x, SLOW);
        let address = old.address();
        thread::spawn(|| drop(old)).join().unwrap();
        let mut new = Buffer::uninit(s, 64)?;
        assert_eq!(new.address(), address);
        new.fill(&b, 2)?;
        Ok(new)
    };
    let (graph, new) = captured(&a, work).unwrap();
    graph.launch(&a).unwrap();
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &new)], [1, 2]);
}

#[test]
fn graphs_that_share_an_arena_need_only_the_memory_of_the_largest_and_run_one_at_a_time() {
    let streams = streams::<3>();
    let arena = Arena::new(&device());
    let mut outputs = zeros::<3>(&streams[0]);
    let graphs = Vec::from_iter(outputs.iter_mut().zip([2, 6, 4]).map(|(output, size)| {
        let work = |s: &Stream| {
            let mut scratch = Buffer::uninit(s, size * MIB / 4)?;
            scratch.slice_mut(..64)?.fill(s, size as u32)?;
            copy_after(s, &scratch.slice(..64)?, output, SLOW);
            Ok(())
        };
        Graph::capture_in(&streams[0], &arena, work).unwrap().0.instantiate().unwrap()
    }));
    assert_eq!(arena.held_bytes(), 6 * MIB);
    for _ in 0..2 {
        for (graph, stream) in graphs.iter().zip(&streams) {
            graph.launch(stream).unwrap();
        }
    }
    assert_eq!(outputs.each_ref().map(|output| uniform_value(&streams[0], output)), [2, 6, 4]);
}

#[test]
fn a_result_is_overwritten_only_by_earlier_graphs_of_its_arena_and_they_wait_for_readers() {
    let [a, b] = streams();
    let arena = Arena::new(&device());
    let [mut copy] = zeros(&a);
    let write_temporary = |s: &Stream| Buffer::<u32>::uninit(s, 64)?.fill(s, 9);
    let (earlier, ()) = Graph::capture_in(&a, &arena, write_temporary).unwrap();
    let (graph, mut result) =
        Graph::capture_in(&a, &arena, |s| Buffer::from_slice(s, &[3; 128])).unwrap();
    let rest = result.split_off(64).unwrap();
    let (later, ()) = Graph::capture_in(&a, &arena, write_temporary).unwrap();
    for graph in [&graph, &later] {
        run(graph, &a);
    }
    copy_after(&b, &result, &mut copy, SLOW);
    run(&earlier, &a);
    assert_eq!(uniform_value(&b, &copy), 3);
    for part in [result, rest] {
        assert_fails(part.to_vec(&b), ErrorKind::Capture, &["overwritten"]);
    }
}

#[test]
fn an_arena_cannot_serve_two_captures_at_once_or_both_a_parent_and_its_child() {
    let [a, b] = streams();
    let arena = Arena::new(&device());
    let (child, result) =
        Graph::capture_in(&a, &arena, |s| Buffer::from_slice(s, &[4; 64])).unwrap();
    let work = |s: &Stream| {
        assert_fails(Graph::capture_in(&b, &arena, |_| Ok(())), ErrorKind::Capture, &["arena"]);
        assert_fails(child.embed(s), ErrorKind::Capture, &["shares its arena"]);
        assert_fails(Buffer::<u8>::uninit(s, 1 << 50), ErrorKind::OutOfMemory, &[]);
        result.clone_on(s)
    };
    let (graph, copy) = Graph::capture_in(&a, &arena, work).unwrap();
    for graph in [&child, &graph] {
        run(graph, &a);
    }
    assert_eq!(uniform_value(&b, &copy), 4);
}

#[test]
fn a_branch_that_reads_a_childs_result_waits_for_the_child() {
    let [a, b] = streams();
    let produce = |s: &Stream| {
        let mut result = Buffer::uninit(s, 64)?;
        try_fill_after(s, &mut result, 8, SLOW)?;
        Ok(result)
    };
    let (child, result) = Graph::capture(&a, produce).unwrap();
    let work = |s: &Stream| b.follow(s).and(child.embed(s)).and(result.clone_on(&b));
    let (graph, copy) = captured(&a, work).unwrap();
    drop((child, result));
    graph.launch(&a).unwrap();
    assert_eq!(uniform_value(&a, &copy), 8);
}

#[test]
fn an_arena_that_outgrows_its_address_range_keeps_its_blocks() {
    let [a] = streams();
    let work = |s: &Stream| {
        let first = Buffer::from_slice(s, &[6; 64])?;
        let mut large = Buffer::<u32>::uninit(s, 1 << 30)?;
        let mut end = large.slice_mut((1 << 30) - 64..)?;
        end.copy_from(s, &first)?;
        drop(first);
        let mut second = Buffer::uninit(s, 64)?;
        second.copy_from(s, &end)?;
        add(s, &mut second, 1)?;
        Ok(second)
    };
    let (graph, second) = captured(&a, work).unwrap();
    graph.launch(&a).unwrap();
    assert_eq!(uniform_value(&a, &second), 7);
}

#[test]
fn dropping_a_graph_with_all_that_it_owns_does_not_wait_for_its_replay() {
    // Run in a new process, because freeing what other tests have left behind could block.
    cuda_sim::isolate(&[], || {
        let [a] = streams();
        let (callback, count) = counting_callback();
        let [mut x] = zeros(&a);
        let work = |s: &Stream| {
            x.copy_from(s, &Buffer::from_slice(s, &[5; 64])?)?;
            s.host_callback(callback)
        };
        let (graph, ()) = captured(&a, work).unwrap();
        let gate = Gate::close(&a);
        graph.launch(&a).unwrap();
        drop(graph);
        assert_eq!(Arc::strong_count(&count), 2);
        gate.open();
        a.synchronize().unwrap();
        assert_eq!(uniform_value(&a, &x), 5);
        assert_eq!(count.load(SeqCst), 1);
        assert_eq!(Arc::strong_count(&count), 1);
    });
}

#[test]
fn only_the_streams_of_a_capture_may_use_its_blocks_until_it_ends() {
    let [a, b] = streams();
    let work = |s: &Stream| {
        let mut block = Buffer::zeros(s, 64)?;
        assert_fails(block.fill(&b, 7), ErrorKind::Capture, &["arena"]);
        Ok(block)
    };
    let (_, mut block) = Graph::capture(&a, work).unwrap();
    block.fill(&b, 7).unwrap();
    assert_eq!(uniform_value(&a, &block), 7);
}

#[test]
fn a_panic_while_dropping_a_callback_does_not_free_another_graph_early() {
    struct PanicsOnDrop;
    impl Drop for PanicsOnDrop {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    cuda_sim::isolate(&[], || {
        let [a] = streams();
        let panics_on_drop = PanicsOnDrop;
        let [mut x] = zeros(&a);
        let (first, ()) =
            captured(&a, |s| s.host_callback(move || _ = std::hint::black_box(&panics_on_drop)))
                .unwrap();
        let (second, ()) = captured(&a, |s| {
            Buffer::zeros(s, 64).and_then(|mut own| own.fill(s, 3).and(x.copy_from(s, &own)))
        })
        .unwrap();
        let gate = Gate::close(&a);
        first.launch(&a).unwrap();
        drop(first);
        gate.open();
        assert_eq!(uniform_value(&a, &x), 0);
        let gate = Gate::close(&a);
        second.launch(&a).unwrap();
        drop(second);
        gate.open();
        assert_eq!(uniform_value(&a, &x), 3);
    });
}
