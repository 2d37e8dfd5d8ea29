//! Launch options in direct launches, in captured graphs and in graphs that are built node by node.

use cuda_core::{ErrorKind, Kernel, Launch, NodeKind};

use super::*;
use crate::errors::assert_fails;

const INCREMENT_SOURCE: &str = r#"
extern "C" __global__ void increment(unsigned* x) {
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
    x[blockIdx.x] += 1;
}"#;

const OPTIONS_SOURCE: &str = r#"
extern "C" __global__ void add_cluster_size(unsigned* x) {
    unsigned blocks;
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
    x[blockIdx.x] += blocks;
}

// The driver puts the address of a cooperative grid's barrier in these registers. They are zero
// until there has been a cooperative launch.
extern "C" __global__ void add_if_cooperative(unsigned* x) {
    unsigned high, low;
    asm("mov.u32 %0, %%envreg1; mov.u32 %1, %%envreg2;" : "=r"(high), "=r"(low));
    if (threadIdx.x == 0) x[blockIdx.x] += (high | low) != 0;
}"#;

fn eight_blocks<'a>() -> Launch<'a> {
    Launch::new(Grid::new([8], [1]))
}

/// Launches `kernel` six times: twice directly, twice in a captured graph and twice in a graph that
/// is built node by node. Returns the total that each block has added, and the two graphs.
fn launch_in_every_way<'a>(
    kernel: &Kernel<(*mut u32,)>,
    launch: impl Fn() -> Launch<'a>,
) -> (u32, [Graph; 2]) {
    let [a] = streams();
    let mut x = Buffer::zeros(&a, 8).unwrap();
    let mut explicit = Graph::new(&device()).unwrap();
    for _ in 0..2 {
        // SAFETY: each of the 8 blocks accesses only its own element, and a kernel that is launched
        // programmatically waits for the previous one first.
        explicit.add(unsafe { Task::kernel(kernel, launch(), (&mut x,)) }.unwrap(), &[]).unwrap();
    }
    // SAFETY: these are the same launches as in the loop.
    let mut twice =
        |s: &Stream| (0..2).try_for_each(|_| unsafe { kernel.launch(s, launch(), (&mut x,)) });
    twice(&a).unwrap();
    let graphs = [Graph::capture(&a, twice).unwrap().0, explicit];
    for graph in &graphs {
        run(&graph.try_clone().unwrap(), &a);
    }
    (uniform_value(&a, &x), graphs)
}

#[test]
fn programmatic_launches_priorities_and_windows_combine() {
    let [a] = streams();
    let increment = compiled::<(*mut u32,)>(INCREMENT_SOURCE, "increment");
    let [mut table] = zeros(&a);
    let highest = *device().stream_priorities().unwrap().start();
    let launch = || {
        eight_blocks()
            .programmatic()
            .priority(highest)
            .l2_window(&table, 0.5)
            .shared_bytes(64 << 10)
    };
    let (sum, graphs) = launch_in_every_way(&increment, launch);
    assert_eq!(sum, 6);
    let (_, [plain, _]) = launch_in_every_way(&increment, || eight_blocks().programmatic());
    for mut graph in graphs {
        assert!(graph.to_dot().unwrap().contains("node0 -> node1 [style=dashed]"));
        graph.instantiate().unwrap().update(&plain).unwrap();
        let nodes = graph.nodes().unwrap();
        let kind = graph.kind(nodes[1]).unwrap();
        let NodeKind::Kernel { is_programmatic, priority, shared_bytes, .. } = kind else {
            panic!("{kind:?}")
        };
        assert!(is_programmatic);
        assert_eq!(priority, Some(highest));
        assert_eq!(shared_bytes, 64 << 10);
        // SAFETY: the graph does not run again.
        unsafe {
            let other = Task::kernel(&increment, eight_blocks(), (&mut table,)).unwrap();
            assert_fails(graph.set(nodes[0], other), ErrorKind::InvalidArgument, &["options"]);
            graph.remove_edge(nodes[0], nodes[1]).unwrap();
        }
    }
}

#[test]
fn steps_can_mix_plain_launches_with_ones_that_have_options() {
    let [a] = streams();
    let increment = compiled::<(*mut u32,)>(INCREMENT_SOURCE, "increment");
    let mut x = Buffer::zeros(&a, 8).unwrap();
    let mut steps = cuda_core::Steps::new(&device());
    for round in 0..6 {
        let launches = [
            eight_blocks(),
            eight_blocks().programmatic(),
            eight_blocks(),
            eight_blocks().priority(-(round % 2)),
        ];
        // SAFETY: each of the 8 blocks accesses only its own element, after `griddepcontrol.wait`.
        let mut launch = |s: &Stream, launch| unsafe { increment.launch(s, launch, (&mut x,)) };
        steps.run(&a, |s| launches.into_iter().try_for_each(|each| launch(s, each))).unwrap();
    }
    assert_eq!(uniform_value(&a, &x), 24);
}

#[test]
fn invalid_options_fail_without_invalidating_a_capture() {
    let [a] = streams();
    let increment = compiled::<(*mut u32,)>(INCREMENT_SOURCE, "increment");
    let [mut x, table] = zeros(&a);
    let work = |s: &Stream| {
        // SAFETY: each of the 8 blocks touches its own element.
        let mut launch = |launch| unsafe { increment.launch(s, launch, (&mut x,)) };
        for (bad, words) in [
            (eight_blocks().blocks_per_cluster([3]), "[3, 1, 1]"),
            (eight_blocks().blocks_per_cluster([0]), "divides"),
            (eight_blocks().priority(1000), "1000"),
            (eight_blocks().l2_window(&table, f32::NAN), "NaN"),
            (eight_blocks().shared_bytes(1 << 20), "shared"),
            (Launch::new(Grid::new([1, 70_000], [1, 1])), "limits"),
        ] {
            assert_fails(launch(bad), ErrorKind::InvalidArgument, &["increment", words]);
        }
        launch(eight_blocks())
    };
    captured(&a, work).unwrap().0.launch(&a).unwrap();
    assert_eq!(x.get(&a, 7).unwrap(), 1);
}

#[test]
fn cluster_and_cooperative_options_take_effect_in_graphs() {
    let clustered = compiled(OPTIONS_SOURCE, "add_cluster_size");
    assert_eq!(launch_in_every_way(&clustered, || eight_blocks().blocks_per_cluster([2])).0, 12);
    let cooperating = compiled(OPTIONS_SOURCE, "add_if_cooperative");
    assert_eq!(launch_in_every_way(&cooperating, eight_blocks).0, 0);
    assert_eq!(launch_in_every_way(&cooperating, || eight_blocks().cooperative()).0, 6);

    let [a] = streams();
    let most = 2 * device().properties().sm_count;
    let mut x = Buffer::zeros(&a, most as usize + 1).unwrap();
    let launch = |blocks| Launch::new(Grid::new([blocks], [1024])).cooperative();
    // SAFETY: the grid is too large for a cooperative launch, so the kernel never runs.
    let refused = unsafe { cooperating.launch(&a, launch(most + 1), (&mut x,)) };
    assert_fails(refused, ErrorKind::InvalidArgument, &[&format!("at most {most} ")]);

    let mut graph = Graph::new(&device()).unwrap();
    // SAFETY: each of the 2 blocks touches its own element.
    let task = unsafe { Task::kernel(&cooperating, launch(2), (&mut x,)) }.unwrap();
    let node = graph.add(task, &[]).unwrap();
    let mut executable = graph.instantiate().unwrap();
    assert_fails(executable.set_enabled(node, false), ErrorKind::Unsupported, &["cooperative"]);
    executable.launch(&a).unwrap();
    assert_eq!(x.get(&a, 1).unwrap(), 1);
}
