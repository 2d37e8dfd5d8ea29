//! Changing an executable graph, and how its replays are ordered against other streams.

use cuda_core::{DeviceMemory, ErrorKind, PinnedBuffer};

use super::*;
use crate::errors::assert_fails;

#[test]
fn setting_a_node_affects_only_later_replays_and_frees_its_old_buffer_after_earlier_ones() {
    let [a, b] = streams();
    let pool = pool();
    let old = Buffer::from_slice_in(&a, &[1; 64], pool.clone()).unwrap();
    let new = Buffer::from_slice_in(&a, &[2; 64], crate::fixture::pool()).unwrap();
    let [mut x, mut sum] = zeros(&a);
    let mut graph = Graph::new(&device()).unwrap();
    let copy = graph.add(Task::copy(&mut x, &old).unwrap(), &[]).unwrap();
    let kernel = graph.add(add_task(&mut x, 10), &[]).unwrap();
    let mut executable = graph.instantiate().unwrap();
    executable.upload(&b).unwrap();
    let address = old.address();
    drop((graph, old));

    let gate = Gate::close(&a);
    executable.launch(&a).unwrap();
    sum.copy_from(&a, &x).unwrap();
    // SAFETY: an edge orders the two nodes, which both write `x`.
    unsafe {
        executable.set(copy, Task::copy(&mut x, &new).unwrap()).unwrap();
        executable.set(kernel, add_task(&mut x, 20)).unwrap();
    }
    assert_eq!(pool.statistics().live_bytes, 0);
    let mut next_owner = Buffer::<u32>::uninit_in(&a, 64, pool).unwrap();
    assert_eq!(next_owner.address(), address);
    next_owner.fill(&b, 99).unwrap();
    executable.launch(&a).unwrap();
    gate.open();
    assert_eq!([uniform_value(&b, &sum), uniform_value(&b, &x)], [11, 22]);
}

#[test]
fn callbacks_events_fills_and_children_can_be_changed() {
    let [a] = streams();
    let [(first, old_count), (second, new_count)] = [counting_callback(), counting_callback()];
    let [mut x, mut y] = zeros(&a);
    let events = [(); 2].map(|()| device().new_event().unwrap());
    let child =
        |to: &mut Buffer<u32>, amount| Task::child(&Graph::capture(&a, |s| add(s, to, amount))?.0);
    let old = [
        Task::fill(&mut x, 1).unwrap(),
        child(&mut x, 2).unwrap(),
        Task::host(first),
        Task::record(&events[0]),
    ];
    let new = [
        Task::fill(&mut y, 3).unwrap(),
        child(&mut y, 4).unwrap(),
        Task::host(second),
        Task::record(&events[1]),
    ];
    let mut graph = Graph::new(&device()).unwrap();
    let mut nodes = Vec::new();
    for task in old {
        nodes.push(graph.add(task, &nodes).unwrap());
    }
    let mut executable = graph.instantiate().unwrap();
    drop(graph);
    executable.launch(&a).unwrap();
    for (node, task) in nodes.into_iter().zip(new) {
        // SAFETY: each node depends on all earlier nodes, so no two can race.
        unsafe { executable.set(node, task) }.unwrap();
    }
    executable.launch(&a).unwrap();
    events[1].synchronize().unwrap();
    assert_eq!([old_count.load(SeqCst), new_count.load(SeqCst)], [1, 1]);
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &y)], [3, 7]);
    a.synchronize().unwrap();
}

#[test]
fn a_disabled_node_does_nothing_until_it_is_enabled() {
    let [a] = streams();
    let [mut x] = zeros(&a);
    let mut graph = Graph::new(&device()).unwrap();
    let nodes = [1, 10, 100].map(|amount| graph.add(add_task(&mut x, amount), &[]).unwrap());
    let empty = graph.add(Task::empty(), &[]).unwrap();
    let mut executable = graph.instantiate().unwrap();
    for (is_enabled, sum) in [(false, 101), (true, 212)] {
        executable.set_enabled(nodes[1], is_enabled).unwrap();
        executable.launch(&a).unwrap();
        assert_eq!(uniform_value(&a, &x), sum);
    }

    let late = graph.add(add_task(&mut x, 1), &[]).unwrap();
    let node_of_a_clone = graph.try_clone().unwrap().counterpart(nodes[0]).unwrap();
    // SAFETY: the graph does not run again.
    unsafe { graph.remove(nodes[2]) }.unwrap();
    for (node, words) in [
        (empty, "`empty`"),
        (late, "added after"),
        (node_of_a_clone, "another graph"),
        (nodes[2], "removed"),
    ] {
        assert_fails(executable.set_enabled(node, false), ErrorKind::InvalidArgument, &[words]);
    }
    executable.launch(&a).unwrap();
    assert_eq!(uniform_value(&a, &x), 323);
}

#[test]
fn an_update_keeps_the_new_graphs_buffers_and_releases_the_old_ones() {
    let [a] = streams();
    let pool = pool();
    let capture = |len: usize, number| {
        let from = Buffer::from_slice_in(&a, &vec![number; len], pool.clone())?;
        Graph::capture(&a, |s| {
            let mut to = Buffer::uninit(s, len)?;
            copy_after(s, &from, &mut to, SLOW);
            add(s, &mut to, number)?;
            Ok(to)
        })
    };
    let (graph, mut first) = capture(64, 1).unwrap();
    let nodes = graph.nodes().unwrap();
    let mut executable = graph.instantiate().unwrap();
    drop(graph);
    executable.launch(&a).unwrap();
    let (graph, second) = capture(640, 2).unwrap();
    executable.update(&graph).unwrap();
    drop(graph);
    assert_eq!(pool.statistics().live_bytes, 640 * 4);
    executable.launch(&a).unwrap();
    assert_eq!([uniform_value(&a, &first), uniform_value(&a, &second)], [2, 4]);

    // SAFETY: the nodes form a chain, so no two can race.
    unsafe { executable.set(nodes[1], add_task(&mut first, 30)) }
        .and(executable.launch(&a))
        .unwrap();
    assert_eq!([uniform_value(&a, &first), uniform_value(&a, &second)], [32, 2]);
}

#[test]
fn a_failed_update_gives_the_reason_and_the_old_graph_still_runs() {
    // The third case needs the default resource to give mapped memory, unlike `DeviceMemory`.
    cuda_sim::isolate(&[("CUDA_CORE_MEMORY", "pool".as_ref())], || {
        let [a] = streams();
        let [mut x, mut y] = zeros(&a);
        let [mut plain, also_plain] = [(); 2]
            .map(|()| Buffer::<u32>::zeros_in(&a, 64, DeviceMemory::new(&device())).unwrap());
        let (mut executable, ()) =
            captured(&a, |s| add(s, &mut x, 1).and(y.copy_from(s, &x))).unwrap();
        let others = [
            Graph::capture(&a, |s| add(s, &mut x, 9).and(y.copy_from(s, &x)).and(y.fill(s, 9))),
            Graph::capture(&a, |s| add(s, &mut x, 9).and(add(s, &mut y, 9))),
            Graph::capture(&a, |s| add(s, &mut x, 9).and(plain.copy_from(s, &also_plain))),
        ];
        let reasons: [&[&str]; 3] =
            [&["number of nodes"], &["another kind", "node 1", "add"], &["kind of memory", "copy"]];
        for (other, words) in others.into_iter().zip(reasons) {
            assert_fails(executable.update(&other.unwrap().0), ErrorKind::GraphMismatch, words);
        }
        executable.launch(&a).unwrap();
        assert_eq!([&x, &y].map(|buffer| uniform_value(&a, buffer)), [1, 1]);
    });
}

#[test]
fn later_replays_are_ordered_as_the_first_is() {
    let [a, b, c] = streams();
    let [mut from, mut to, mut seen] = zeros(&a);
    let mut pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
    let work = |s: &Stream| {
        copy_after(s, &from, &mut to, SLOW);
        pinned.copy_from(s, &to)
    };
    let (graph, ()) = captured(&a, work).unwrap();
    for (round, stream) in [&a, &a, &c, &a].into_iter().enumerate() {
        let number = round as u32 + 1;
        fill_after(&b, &mut from, number, SLOW / 2);
        // The uses on `b` have to wait for the last of these launches.
        for _ in 0..3 {
            graph.launch(stream).unwrap();
            stream.hand_off().unwrap();
        }
        from.fill(&b, 0).unwrap();
        seen.copy_from(&b, &to).unwrap();
        to.fill(&b, 0).unwrap();
        assert_eq!((pinned.read().unwrap()[0], uniform_value(&b, &seen)), (number, number));
    }
}

#[test]
fn two_graphs_that_write_one_buffer_are_ordered_on_any_streams() {
    let [a, b] = streams();
    let [mut x] = zeros(&a);
    let (slow, ()) = captured(&a, |s| try_fill_after(s, &mut x, 1, SLOW)).unwrap();
    let (quick, ()) = captured(&a, |s| x.fill(s, 2)).unwrap();
    quick.launch(&a).unwrap();
    slow.launch(&a).unwrap();
    a.synchronize().unwrap();
    slow.launch(&a).unwrap();
    quick.launch(&b).unwrap();
    assert_eq!(uniform_value(&a, &x), 2);
}
