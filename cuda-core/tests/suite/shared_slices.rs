//! Owned views that can be cloned and may overlap, and disjoint views of one allocation.

use std::thread;
use std::time::Duration;

use cuda_core::{
    Batch, Buffer, ErrorKind, Graph, Grid, PinnedBuffer, Result, SharedSlice, Steps, Stream, Task,
    Transfer, VirtualVec,
};

use crate::errors::assert_fails;
use crate::fixture::*;

const LEN: usize = 64;
/// Long enough for another thread to reach the place where it blocks.
const PAUSE: Duration = Duration::from_millis(50);

fn shared(stream: &Stream, values: &[u32]) -> SharedSlice<u32> {
    Buffer::from_slice(stream, values).unwrap().into_shared().unwrap()
}

/// Returns `2 * LEN` zeros, and disjoint views of their two halves.
fn two_pages(stream: &Stream) -> (SharedSlice<u32>, [SharedSlice<u32>; 2]) {
    let all = shared(stream, &[0; 2 * LEN]);
    // SAFETY: each test orders the operations on one page itself.
    let pages = unsafe { all.assume_disjoint() }.split_at(LEN).unwrap();
    (all, pages.into())
}

fn pages_of(first: u32, second: u32) -> Vec<u32> {
    [[first; LEN], [second; LEN]].concat()
}

#[test]
fn views_keep_their_memory_until_the_last_one_is_dropped() {
    let [stream] = streams();
    let pool = pool();
    let all = Buffer::from_slice_in(&stream, &counting(8), pool.clone()).unwrap();
    let all = all.into_shared().unwrap();
    let bytes = all.slice(2..).unwrap().slice(..1).unwrap().cast::<u8>().unwrap();
    assert_fails(all.slice(..9), ErrorKind::InvalidArgument, &["8 elements"]);
    assert_fails(bytes.slice(1..).unwrap().cast::<u16>(), ErrorKind::TypeMismatch, &[]);
    drop(all);
    assert_ne!(pool.statistics().live_bytes, 0);
    assert_eq!(bytes.to_vec(&stream).unwrap(), 2u32.to_ne_bytes());
    drop(bytes);
    assert_eq!(pool.statistics().live_bytes, 0);
}

#[test]
fn overlapping_views_can_be_the_input_and_the_output_of_one_launch() {
    let [stream, other] = streams();
    let source = r#"extern "C" __global__ void shift(const unsigned* from, unsigned* to) {
        unsigned value = from[threadIdx.x];
        __syncthreads();
        to[threadIdx.x] = value;
    }"#;
    let shift = compiled::<(*const u32, *mut u32)>(source, "shift");
    let all = shared(&stream, &counting(5));
    let (from, to) = (all.slice(..4).unwrap(), all.slice(1..).unwrap());
    for _ in 0..2 {
        // SAFETY: each of the four threads reads one element, and later writes one.
        unsafe { shift.launch(&stream, Grid::new([1], [4]), (&from, &to)) }.unwrap();
    }
    assert_eq!(all.to_vec(&other).unwrap(), [0, 0, 0, 1, 2]);
}

#[test]
fn copies_between_overlapping_views_are_refused() {
    let [stream] = streams();
    let all = shared(&stream, &counting(6));
    let (from, to) = (all.slice(..4).unwrap(), all.slice(2..).unwrap());
    assert_fails(to.writable().copy_from(&stream, &from), ErrorKind::InvalidArgument, &["overlap"]);
    assert_fails(Task::copy(&mut to.writable(), &from), ErrorKind::InvalidArgument, &["overlap"]);
    let mut target = to.clone();
    let mut batch = Batch::new();
    batch.copy(&mut target, &from).unwrap();
    assert_fails(batch.queue(&stream), ErrorKind::InvalidArgument, &["overlap"]);
    assert_eq!(all.to_vec(&stream).unwrap(), counting(6));
}

#[test]
fn threads_write_one_view_on_their_own_streams_with_no_lock() {
    let streams = streams::<4>();
    let all = shared(&streams[0], &[0; LEN]);
    thread::scope(|scope| {
        for stream in &streams {
            scope.spawn(|| (0..50).for_each(|_| add(stream, &mut all.writable(), 1).unwrap()));
        }
    });
    assert_eq!(all.to_vec(&streams[0]).unwrap(), [200; LEN]);
}

#[test]
fn guards_conflict_only_where_they_overlap_and_one_writes() {
    let all = PinnedBuffer::from_slice(&device(), &counting(4)).unwrap().into_shared();
    let (mut head, mut tail) = all.split_at(2).unwrap();
    let reading = (all.read().unwrap(), head.read().unwrap());
    assert_fails(tail.write(), ErrorKind::HeldByHost, &["another guard"]);
    drop(reading);

    let mut writing = (head.write().unwrap(), tail.write().unwrap());
    writing.0.swap_with_slice(&mut writing.1);
    assert_fails(all.read(), ErrorKind::HeldByHost, &["another guard"]);
    assert_fails(all.clone().try_write(), ErrorKind::HeldByHost, &["another guard"]);
    drop(writing.0);
    assert_fails(all.read(), ErrorKind::HeldByHost, &["another guard"]);
    drop(writing.1);
    assert_eq!(*all.read().unwrap(), [2, 3, 0, 1]);
}

#[test]
fn a_guard_on_one_view_keeps_streams_off_the_others() {
    let [stream] = streams();
    let all = PinnedBuffer::from_slice(&device(), &counting(4)).unwrap().into_shared();
    add(&stream, &mut all.writable(), 1).unwrap();
    let guard = all.read().unwrap();
    assert_fails(add(&stream, &mut all.writable(), 1), ErrorKind::HeldByHost, &[]);
    assert_fails(all.writable().copy_from_slice(&stream, &guard), ErrorKind::HeldByHost, &[]);
    assert_eq!(*guard, [1, 2, 3, 4]);
}

#[test]
fn a_buffer_is_cast_by_value_and_comes_back_if_it_cannot_be() {
    let [stream] = streams();
    let mut bytes = Buffer::from_slice(&stream, &[1u8; 11]).unwrap();
    let address = bytes.address();
    let rejected = bytes.into_cast::<u32>().unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::TypeMismatch);
    bytes = rejected.into_inner();
    bytes.truncate(4);
    let mut words = bytes.into_cast::<u32>().unwrap();
    assert_eq!((words.address(), words.len(), words.capacity()), (address, 1, 2));
    words.resize(&stream, 3, 7).unwrap();
    assert_eq!(words.to_vec(&stream).unwrap(), [0x0101_0101, 7, 7]);
}

#[test]
fn a_buffer_cannot_be_shared_or_cast_while_its_growth_may_be_undone() {
    let [stream] = streams();
    let mut buffer = Buffer::from_slice(&stream, &[1u32, 2]).unwrap();
    buffer.truncate(1);
    let (graph, ()) = Graph::capture(&stream, |stream| buffer.resize(stream, 2, 9)).unwrap();
    let rejected = buffer.into_cast::<i32>().unwrap_err().into_inner().into_shared().unwrap_err();
    assert_eq!(rejected.error().kind(), ErrorKind::Capture);
    drop(graph);
    assert_eq!(rejected.into_inner().into_shared().unwrap().to_vec(&stream).unwrap(), [1]);
}

#[test]
fn work_on_a_disjoint_view_overtakes_other_such_work() {
    let [held, free, reader] = streams();
    // The zeros are written on the stream that is held back, and the other has to follow those.
    let (all, [first, second]) = two_pages(&held);
    first.writable().fill(&held, 1).unwrap();
    let gate = Gate::close(&held);
    first.writable().fill(&held, 2).unwrap();
    second.writable().copy_from_slice(&free, &[3; LEN]).unwrap();
    assert_eq!(second.to_vec(&free).unwrap(), [3; LEN]);
    gate.open();
    assert_eq!(all.to_vec(&reader).unwrap(), pages_of(2, 3));
}

#[test]
fn steps_and_graphs_on_disjoint_views_overtake_each_other() {
    let [held, free] = streams();
    let (all, [first, second]) = two_pages(&free);
    let mut steps = Steps::new(&device());
    let (graph, ()) = captured(&held, |stream| first.writable().fill(stream, 1)).unwrap();
    let gate = Gate::close(&held);
    graph.launch(&held).unwrap();
    steps.run(&free, |stream| second.writable().fill(stream, 2)).unwrap();
    free.synchronize().unwrap();
    gate.open();
    assert_eq!(all.to_vec(&free).unwrap(), pages_of(1, 2));
}

#[test]
fn a_read_through_a_disjoint_view_does_not_count_as_giving_it_values() {
    let [stream] = streams();
    let write = |stream: &Stream| {
        let mut output = Buffer::uninit(stream, LEN)?;
        try_fill_after(stream, &mut output, 5, 0)?;
        Ok(output.into_shared()?)
    };
    let (_never_launched, output) = Graph::capture(&stream, write).unwrap();
    // SAFETY: all work is on one stream.
    for view in [unsafe { output.assume_disjoint() }, output] {
        assert_fails(view.to_vec(&stream), ErrorKind::Capture, &["no values"]);
    }
}

#[test]
fn missing_values_cannot_be_read_while_another_thread_is_about_to_replace_them() {
    let [held, free] = streams();
    let upload = |stream: &Stream| Ok(Buffer::from_slice(stream, &[5u32; LEN])?.into_shared()?);
    let (_, output) = Graph::capture(&held, upload).unwrap();
    let other = shared(&held, &[0]);
    let gate = Gate::close(&held);
    thread::scope(|scope| {
        // The download holds the stream's lock, so the fill stops between its check and its call.
        scope.spawn(|| other.to_vec(&held).unwrap());
        thread::sleep(PAUSE);
        scope.spawn(|| output.writable().fill(&held, 7).unwrap());
        thread::sleep(PAUSE);
        let reader = scope.spawn(|| output.get(&free, 0));
        thread::sleep(PAUSE);
        gate.open();
        match reader.join().unwrap() {
            Ok(value) => assert_eq!(value, 7),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Capture),
        }
    });
}

#[test]
fn a_vector_that_grows_lends_disjoint_views() -> Result<()> {
    let [held, free] = streams();
    let mut cache = VirtualVec::<u32>::new(&device(), 2 * LEN)?;
    cache.grow(&free, 2 * LEN, 0)?;
    let gate = Gate::close(&held);
    for (stream, start, value) in [(&held, 0, 1), (&free, LEN, 2)] {
        // SAFETY: the two streams write different halves.
        unsafe { cache.assume_disjoint_mut() }
            .slice_mut(start..start + LEN)?
            .fill(stream, value)?;
    }
    free.synchronize()?;
    gate.open();
    cache.grow(&free, 2 * LEN + 1, 3)?;
    assert_eq!(cache.to_vec(&free)?, [pages_of(1, 2), vec![3]].concat());
    Ok(())
}

#[test]
fn disjoint_work_is_ordered_with_reads_and_writes_of_other_views() {
    let [a, b, c] = streams();
    let (all, [first, second]) = two_pages(&a);
    let mut seen = Buffer::zeros(&a, 2 * LEN).unwrap();
    fill_after(&a, &mut all.writable(), 1, SLOW);
    add(&b, &mut first.writable(), 1).unwrap();
    fill_after(&c, &mut second.writable(), 3, SLOW);
    copy_after(&a, &all, &mut seen, SLOW);
    // Each of these has to follow the read, and not only the first.
    first.writable().fill(&b, 4).unwrap();
    second.writable().fill(&c, 5).unwrap();
    assert_eq!(seen.to_vec(&a).unwrap(), pages_of(2, 3));
    assert_eq!(all.to_vec(&a).unwrap(), pages_of(4, 5));
}

#[test]
fn memory_is_not_reused_until_all_of_its_disjoint_work_has_finished() {
    let [a, b] = streams();
    let pool = pool();
    let all = Buffer::<u32>::zeros_in(&a, 2 * LEN, pool.clone()).unwrap().into_shared().unwrap();
    // SAFETY: the two streams write different halves.
    let (first, second) = unsafe { all.assume_disjoint() }.split_at(LEN).unwrap();
    fill_after(&b, &mut second.writable(), 1, SLOW);
    fill_after(&a, &mut first.writable(), 1, 0);
    drop((all, first, second));
    let next = Buffer::from_slice_in(&a, &pages_of(7, 7), pool).unwrap();
    b.synchronize().unwrap();
    assert_eq!(next.to_vec(&a).unwrap(), pages_of(7, 7));
}

#[test]
fn the_host_waits_for_disjoint_work_even_through_a_disjoint_view() {
    let [stream] = streams();
    let all = PinnedBuffer::<u32>::zeros(&device(), LEN).unwrap().into_shared();
    // SAFETY: all work is on one stream.
    let page = unsafe { all.assume_disjoint() };
    fill_after(&stream, &mut page.writable(), 1, SLOW);
    assert_eq!(*page.read().unwrap(), [1; LEN]);

    let source = shared(&stream, &[2; LEN]);
    let gate = Gate::close(&stream);
    let transfer = Transfer::download(&stream, &source, page).unwrap();
    assert!(!transfer.is_done().unwrap());
    gate.open();
    assert_eq!(*transfer.wait().unwrap().read().unwrap(), [2; LEN]);
}

/// Asserts that the graph's only edges go from two of its nodes to one other.
fn assert_both_lead_only_to_the_third(graph: &Graph) -> Result<()> {
    let edges = graph.edges()?;
    assert!(matches!(edges[..], [(_, first), (_, second)] if first == second), "{edges:?}");
    Ok(())
}

#[test]
fn a_graph_leaves_disjoint_nodes_unordered_and_orders_a_reader_after_all_of_them() -> Result<()> {
    let [stream, side] = streams();
    let (all, [first, second]) = two_pages(&stream);
    let mut seen = Buffer::zeros(&stream, 2 * LEN)?;
    let (graph, ()) = Graph::capture(&stream, |stream| {
        side.follow(stream)?;
        try_fill_after(&side, &mut first.writable(), 1, SLOW)?;
        try_fill_after(stream, &mut second.writable(), 2, 0)?;
        seen.copy_from(stream, &all)
    })?;
    assert_both_lead_only_to_the_third(&graph)?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(seen.to_vec(&side)?, pages_of(1, 2));

    let mut graph = Graph::new(&device())?;
    graph.add(Task::fill(&mut first.writable(), 3)?, &[])?;
    graph.add(Task::fill(&mut second.writable(), 4)?, &[])?;
    graph.add(Task::copy(&mut seen, &all)?, &[])?;
    assert_both_lead_only_to_the_third(&graph)?;
    graph.instantiate()?.launch(&stream)?;
    assert_eq!(seen.to_vec(&side)?, pages_of(3, 4));
    Ok(())
}
