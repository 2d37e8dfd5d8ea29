//! Building a graph node by node, inspecting it, and editing it.

use cuda_core::{ErrorKind, NodeKind, PageableMemory, PinnedBuffer, Program};

use super::*;
use crate::errors::assert_fails;

#[test]
fn every_kind_of_node_runs_and_can_be_inspected() {
    let [a] = streams();
    let (callback, count) = counting_callback();
    let [mut x, mut y] = zeros(&a);
    let mut pinned = PinnedBuffer::zeros(&device(), 64).unwrap();
    let [before, done] = [(); 2].map(|()| device().new_event().unwrap());
    before.record(&a).unwrap();
    let mut child = Graph::new(&device()).unwrap();
    child.add(add_task(&mut y, 100), &[]).unwrap();
    let tasks = [
        Task::wait(&before),
        Task::fill(&mut x, 0x0102_0304).unwrap(),
        add_task(&mut x, 5),
        Task::copy(&mut y, &x).unwrap(),
        Task::child(&child).unwrap(),
        Task::empty(),
        Task::copy(&mut pinned, &y).unwrap(),
        Task::host(callback),
        Task::record(&done),
    ];
    let mut graph = Graph::new(&device()).unwrap();
    let mut nodes = Vec::new();
    for task in tasks {
        // Each node depends on the previous one, if there is one.
        nodes.push(graph.add(task, &nodes[nodes.len().saturating_sub(1)..]).unwrap());
    }
    assert_eq!(graph.nodes().unwrap(), nodes);
    assert_eq!(edge_indices(&graph, &nodes), Vec::from_iter((0..8).zip(1..)));

    let kinds = Vec::from_iter(nodes.iter().map(|&node| graph.kind(node).unwrap()));
    let labels = Vec::from_iter(kinds.iter().map(NodeKind::to_string)).join("; ");
    assert_eq!(
        labels,
        "event wait; fill of 256 bytes; add\n1 blocks of 64 threads; copy of 256 bytes; \
         child graph; empty; copy of 256 bytes; host callback; event record"
    );
    let [
        _,
        NodeKind::Fill { pattern, .. },
        NodeKind::Kernel { arguments, .. },
        NodeKind::Copy { to, from, .. },
        ..,
    ] = &kinds[..]
    else {
        panic!("{kinds:?}")
    };
    assert_eq!(&pattern[..], &[4, 3, 2, 1][..]);
    assert_eq!(*to, y.address());
    assert_eq!(*from, x.address());
    assert_eq!(arguments, &[&x.address().to_le_bytes()[..], &[5, 0, 0, 0], &[64, 0, 0, 0]]);

    drop((x, y, child, before));
    run(&graph, &a);
    done.synchronize().unwrap();
    assert_eq!((&*pinned.read().unwrap(), count.load(SeqCst)), (&[0x0102_0304 + 105; 64][..], 1));
}

#[test]
fn a_node_depends_only_on_the_nodes_that_it_conflicts_with() {
    let [a] = streams();
    let [mut x, mut y, mut z, mut other] = zeros(&a);
    let mut graph = Graph::new(&device()).unwrap();
    let tasks = [
        Task::fill(&mut x, 1),
        Task::copy(&mut y, &x),
        Task::copy(&mut z, &x),
        Task::fill(&mut other, 2),
        Task::fill(&mut x, 3),
        Task::copy(&mut y, &z),
    ];
    let nodes = tasks.map(|task| graph.add(task.unwrap(), &[]).unwrap());
    assert_eq!(edge_indices(&graph, &nodes), [(0, 1), (0, 2), (1, 4), (1, 5), (2, 4), (2, 5)]);
    run(&graph, &a);
    assert_eq!([&x, &y, &z].map(|buffer| uniform_value(&a, buffer)), [3, 1, 1]);
}

#[test]
fn invalid_edits_fail_and_change_nothing() {
    let [a] = streams();
    let [mut x, y] = zeros(&a);
    let [mut graph, mut other] = [(); 2].map(|()| Graph::new(&device()).unwrap());
    let nodes @ [first, _, last] = [1, 2, 3].map(|n| graph.add(add_task(&mut x, n), &[]).unwrap());
    let foreign_node = other.add(Task::empty(), &[]).unwrap();
    let removed = graph.add(Task::empty(), &[]).unwrap();
    let mut wide = Buffer::<f64>::zeros(&a, 4).unwrap();
    // SAFETY: the first call removes an empty node with no edges, and every other call fails.
    let refused = unsafe {
        graph.remove(removed).unwrap();
        [
            (graph.add(Task::empty(), &[first, foreign_node]).map(drop), "another graph"),
            (graph.add_edge(foreign_node, first), "another graph"),
            (graph.remove(foreign_node), "another graph"),
            (graph.kind(removed).map(drop), "removed"),
            (graph.add_edge(last, first), "cycle"),
            (graph.add_edge(first, first), "cycle"),
            (graph.remove_edge(first, last), "no edge"),
            (graph.set(first, Task::fill(&mut x, 0).unwrap()), "from `kernel` to `fill`"),
            (Task::copy(&mut x, &y.slice(..3).unwrap()).map(drop), "3 elements"),
            (Task::fill(&mut wide, 1.0).map(drop), "repeats"),
            (
                Task::kernel(&KERNELS.add, Grid::new([1], [2000]), (&mut x, 1, 1)).map(drop),
                "limits",
            ),
            (other.counterpart(first).map(drop), "not cloned"),
        ]
    };
    for (result, words) in refused {
        assert_fails(result, ErrorKind::InvalidArgument, &[words]);
    }
    let mut pageable = Buffer::zeros_in(&a, 64, PageableMemory::new()).unwrap();
    let copy = Task::copy(&mut x, &pageable).unwrap();
    assert_fails(graph.add(copy, &[]), ErrorKind::Capture, &["pageable"]);
    let fill = Task::fill(&mut pageable, 1).and_then(|fill| graph.add(fill, &[]));
    assert_fails(fill, ErrorKind::Capture, &["pageable"]);
    let captured = Graph::capture(&a, |a| pageable.fill(a, 1));
    assert_fails(captured, ErrorKind::Capture, &["pageable"]);

    assert_eq!(graph.nodes().unwrap(), nodes);
    assert_eq!(edge_indices(&graph, &nodes), vec![(0, 1), (1, 2)]);
    run(&graph, &a);
    assert_eq!(uniform_value(&a, &x), 6);
}

#[test]
fn work_on_no_elements_is_an_empty_node() {
    let [a] = streams();
    let [mut none, also_none] = [(); 2].map(|()| Buffer::<u32>::uninit(&a, 0).unwrap());
    let mut graph = Graph::new(&device()).unwrap();
    for task in [
        add_task(&mut none, 1),
        Task::fill(&mut none, 1).unwrap(),
        Task::copy(&mut none, &also_none).unwrap(),
    ] {
        let node = graph.add(task, &[]).unwrap();
        assert_eq!(graph.kind(node).unwrap(), NodeKind::Empty);
    }
    run(&graph, &a);
}

#[test]
fn a_graph_and_its_clone_are_edited_independently_and_each_keeps_its_buffers_alive() {
    let [a] = streams();
    let pool = pool();
    let [mut x, mut y] = [(); 2].map(|()| Buffer::zeros_in(&a, 64, pool.clone()).unwrap());
    let [mut z, mut sum] = zeros(&a);
    let work = |s: &Stream| add(s, &mut x, 1).and(add(s, &mut y, 2)).and(sum.copy_from(s, &x));
    let (mut graph, ()) = Graph::capture(&a, work).unwrap();
    let [first, second, third] = graph.nodes().unwrap().try_into().unwrap();
    let mut clone = graph.try_clone().unwrap();
    drop((x, y));
    // SAFETY: the first and the last node stay ordered, and nothing else conflicts.
    unsafe {
        graph.add_edge(first, third).unwrap();
        graph.remove_edge(second, third).unwrap();
        graph.remove(second).unwrap();
        assert_eq!(pool.statistics().live_bytes, 1024);
        clone.set(clone.counterpart(second).unwrap(), add_task(&mut z, 7)).unwrap();
    }
    assert_eq!(pool.statistics().live_bytes, 512);
    let last = graph.add(add_task(&mut sum, 50), &[]).unwrap();
    assert_eq!(graph.edges().unwrap(), [(first, third), (third, last)]);
    assert_fails(clone.counterpart(last), ErrorKind::InvalidArgument, &[]);

    run(&graph, &a);
    assert_eq!([uniform_value(&a, &sum), uniform_value(&a, &z)], [51, 0]);
    drop(graph);
    run(&clone, &a);
    assert_eq!([uniform_value(&a, &sum), uniform_value(&a, &z)], [2, 7]);
    drop(clone);
    assert_eq!(pool.statistics().live_bytes, 0);
}

#[test]
fn every_node_of_a_multi_node_operation_keeps_the_buffer_alive() {
    let [a] = streams();
    let pool = pool();
    let mut wide = Buffer::<f64>::uninit_in(&a, 32, pool.clone()).unwrap();
    let (mut graph, ()) = Graph::capture(&a, |s| wide.fill(s, 1.0)).unwrap();
    drop(wide);
    let mut nodes = graph.nodes().unwrap();
    assert!(nodes.len() > 2);
    while let Some(last) = nodes.pop() {
        assert_eq!(pool.statistics().live_bytes, 512);
        // SAFETY: no other node depends on the last node.
        unsafe { graph.remove(last) }.unwrap();
    }
    assert_eq!(pool.statistics().live_bytes, 0);
}

#[test]
fn dot_output_has_demangled_names_sizes_children_and_bodies() {
    let [a] = streams();
    let name = "tools::scale<float, 4>";
    let source =
        "namespace tools { template<class T, int N> __global__ void scale(T* x) { *x *= N; } }";
    let module = cuda_core::build(&device(), &Program::new(source).kernel(name)).unwrap();
    let scale = module.kernel::<(*mut f32,)>(name).unwrap();
    let mut x = Buffer::<f32>::zeros(&a, 100).unwrap();
    let [flag] = zeros(&a);
    let mut y = x.clone_on(&a).unwrap();
    let (child, ()) = Graph::capture(&a, |s| x.fill(s, 1.0).and(y.copy_from(s, &x))).unwrap();
    let launch = || cuda_core::Launch::new(Grid::new([1, 1], [1, 1])).shared_bytes(16);
    let work = |s: &Stream| {
        child.embed(s)?;
        // SAFETY: one thread touches one element.
        let body = |s: &Stream, _| unsafe { scale.launch(s, launch(), (&mut y,)) };
        cuda_core::Conditional::when(&flag.slice(..1)?)?.capture(s, body)
    };
    assert_eq!(
        Graph::capture(&a, work).unwrap().0.to_dot().unwrap(),
        r#"digraph {
  compound=true
  node [shape=box]
  node0 [label="child graph"]
  subgraph cluster_1 {
    label=""
    anchor1 [shape=point, style=invis]
    inner1 [label="fill of 400 bytes"]
    inner2 [label="copy of 400 bytes"]
    inner1 -> inner2
  }
  node0 -> anchor1 [lhead=cluster_1, style=dotted]
  node1 [label="test_condition\n1 blocks of 1 threads"]
  node2 [label="if"]
  subgraph cluster_4 {
    label="body 0"
    anchor4 [shape=point, style=invis]
    node3 [label="void tools::scale<float, 4>(float*)\n1 blocks of 1 threads, 16 shared bytes"]
  }
  node2 -> anchor4 [lhead=cluster_4, style=dotted]
  node0 -> node1
  node1 -> node2
}
"#
    );
}
