//! Launch options and cluster sizes that change from one step to the next, or in an update of an
//! executable.

use cuda_core::{Conditional, ErrorKind, Kernel, Launch, Steps};

use super::*;
use crate::errors::assert_fails;

/// Kernels in which each block adds the size of its cluster to its element.
const CLUSTER_SOURCE: &str = r#"
__device__ void observe(unsigned* x) {
    unsigned blocks;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
    x[blockIdx.x] += blocks;
}
extern "C" __global__ void any_size(unsigned* x) { observe(x); }
extern "C" __global__ void __cluster_dims__(4, 1, 1) four(unsigned* x) { observe(x); }"#;

const INCREMENT_SOURCE: &str = r#"
extern "C" __global__ void increment(unsigned* x) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    x[blockIdx.x] += 1;
}"#;

type TestKernel = Kernel<(*mut u32,)>;

/// A kernel with a set of launch options.
struct Variant<'a> {
    name: &'static str,
    kernel: &'a TestKernel,
    /// Adds the options to a launch. The slice is the memory for an L2 window.
    options: fn(Launch<'a>, &'a DeviceSlice<u32>) -> Launch<'a>,
    /// The amount that each block adds to its element if the options take effect.
    adds: u32,
}

/// Where the launches are in their graph.
#[derive(Clone, Copy, Debug)]
enum Placement {
    Alone,
    AfterAFork,
    InAChild,
    InABody,
    BesideAForeignCall,
}

/// The streams and buffers for launching variants.
struct Harness<'a> {
    streams: [Stream; 2],
    /// The memory for an L2 window.
    table: &'a DeviceSlice<u32>,
    /// Holds 1, as the condition of a body that always runs.
    one: Buffer<u32>,
    /// Has an element for each of the 8 blocks.
    x: Buffer<u32>,
}

impl<'a> Harness<'a> {
    fn new(table: &'a DeviceSlice<u32>) -> Self {
        let streams = streams();
        let one = Buffer::from_slice(&streams[0], &[1]).unwrap();
        Self { x: Buffer::zeros(&streams[0], 8).unwrap(), streams, table, one }
    }

    fn launch(&self, variant: &Variant<'a>) -> Launch<'a> {
        (variant.options)(Launch::new(Grid::new([8], [1])), self.table)
    }

    /// Clears `x`, and then launches `variant` twice.
    fn work(&mut self, stream: &Stream, variant: &Variant<'a>, placement: Placement) -> Result<()> {
        let mut launches = Vec::from([(); 2].map(|()| self.launch(variant)));
        let x = &mut self.x;
        x.fill(stream, 0)?;
        let mut twice = |s: &Stream| {
            for launch in launches.drain(..) {
                // SAFETY: each of the 8 blocks accesses only its own element, after
                // `griddepcontrol.wait`.
                unsafe { variant.kernel.launch(s, launch, (&mut *x,)) }?;
            }
            Ok(())
        };
        match placement {
            Placement::Alone => twice(stream),
            Placement::AfterAFork => self.streams[1].follow(stream).and_then(|()| twice(stream)),
            Placement::InAChild => Graph::capture(&self.streams[1], twice)?.0.embed(stream),
            Placement::InABody => Conditional::when(&self.one)?.capture(stream, |s, _| twice(s)),
            Placement::BesideAForeignCall => twice(stream).and(stream.with_raw((), |_, ()| ())),
        }
    }

    /// Builds a graph, node by node, that does the same as `work`.
    fn explicit(&mut self, variant: &Variant<'a>) -> Graph {
        let mut graph = Graph::new(&device()).unwrap();
        graph.add(Task::fill(&mut self.x, 0).unwrap(), &[]).unwrap();
        for _ in 0..2 {
            graph.add(self.task(variant), &[]).unwrap();
        }
        graph
    }

    fn task(&mut self, variant: &Variant<'a>) -> Task {
        // SAFETY: each of the 8 blocks accesses only its own element, after `griddepcontrol.wait`.
        unsafe { Task::kernel(variant.kernel, self.launch(variant), (&mut self.x,)) }.unwrap()
    }

    /// Returns the total that each block has added.
    fn sum(&self) -> u32 {
        uniform_value(&self.streams[0], &self.x)
    }
}

/// For every pair of variants, changes from the first to the second, in steps and by updating an
/// executable. Checks that the second variant's options take effect.
fn check_every_change<'a>(table: &'a DeviceSlice<u32>, variants: &[Variant<'a>]) {
    use Placement::*;
    let mut harness = Harness::new(table);
    let mut wrong = Vec::new();
    let stream = harness.streams[0].clone();
    let pairs = variants.iter().flat_map(|first| variants.iter().map(move |next| [first, next]));
    for pair @ [first, next] in pairs {
        let mut check = |how: String, outcome: Result<u32>| {
            if outcome.as_ref().ok() != Some(&(2 * next.adds)) {
                wrong.push(format!("{} to {} {how}: {outcome:?}", first.name, next.name));
            }
        };
        for placement in [Alone, AfterAFork, InAChild, InABody, BesideAForeignCall] {
            // With a limit of one executable, each step tries to update that of the previous step.
            let mut steps = Steps::with_limit(&device(), 1.try_into().unwrap());
            let stepped = [first, first, next].into_iter().try_for_each(|variant| {
                steps.run(&stream, |s| harness.work(s, variant, placement))
            });
            check(format!("as steps, {placement:?}"), stepped.map(|()| harness.sum()));

            let graphs = pair
                .map(|variant| Graph::capture(&stream, |s| harness.work(s, variant, placement)));
            let [old, new] = graphs.map(|graph| graph.unwrap().0);
            check(
                format!("by an update, {placement:?}"),
                launch_update_and_launch(&stream, &old, &new).map(|()| harness.sum()),
            );
        }
        let [old, new] = pair.map(|variant| harness.explicit(variant));
        check(
            "in explicit graphs".into(),
            launch_update_and_launch(&stream, &old, &new).map(|()| harness.sum()),
        );
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Launches `old`, updates its executable to `new`, and launches that. The first launch matters,
/// because the driver applies more changes to an executable that has never been launched.
fn launch_update_and_launch(stream: &Stream, old: &Graph, new: &Graph) -> Result<()> {
    let mut executable = old.instantiate()?;
    executable.launch(stream)?;
    executable.update(new)?;
    executable.launch(stream)
}

fn variants_without_clusters(kernel: &TestKernel) -> Vec<Variant<'_>> {
    let variant = |name, options| Variant { name, kernel, options, adds: 1 };
    vec![
        variant("plain", |launch, _| launch),
        variant("priority", |launch, _| launch.priority(-1)),
        variant("another priority", |launch, _| launch.priority(-2)),
        variant("window", |launch, table| launch.l2_window(table, 0.5)),
        variant("shared memory", |launch, _| launch.shared_bytes(64 << 10)),
        variant("programmatic", |launch, _| launch.programmatic()),
    ]
}

#[test]
fn each_step_and_update_runs_with_its_own_options() {
    let [a] = streams();
    let increment = compiled(INCREMENT_SOURCE, "increment");
    let [table] = zeros(&a);
    check_every_change(&table, &variants_without_clusters(&increment));
}

#[test]
fn an_update_of_options_keeps_node_handles_valid_and_disabled_nodes_disabled() {
    let [a] = streams();
    let increment = compiled(INCREMENT_SOURCE, "increment");
    let [table] = zeros(&a);
    let variants = variants_without_clusters(&increment);
    let mut harness = Harness::new(&table);
    let [old, new] = [0, 1].map(|at| harness.explicit(&variants[at]));
    let nodes = old.nodes().unwrap();
    let mut executable = old.instantiate().unwrap();
    executable.set_enabled(nodes[2], false).unwrap();
    executable.update(&new).unwrap();
    drop(new);
    executable.launch(&a).unwrap();
    assert_eq!(harness.sum(), 1);
    executable.set_enabled(nodes[2], true).unwrap();
    // SAFETY: the node still comes before the two that use the same memory.
    unsafe { executable.set(nodes[0], Task::fill(&mut harness.x, 10).unwrap()) }.unwrap();
    executable.launch(&a).unwrap();
    assert_eq!(harness.sum(), 12);

    let mut other = harness.explicit(&variants[2]);
    let others = other.nodes().unwrap();
    other.add_edge(others[0], others[2]).unwrap();
    assert_fails(executable.update(&other), ErrorKind::GraphMismatch, &["edges"]);
}

#[test]
fn each_step_and_update_runs_with_its_own_cluster_size() {
    let [a] = streams();
    let [any, four] = ["any_size", "four"].map(|name| compiled(CLUSTER_SOURCE, name));
    let [table] = zeros(&a);
    let variant = |name, adds, options| Variant { name, kernel: &any, options, adds };
    let mut variants = variants_without_clusters(&any);
    variants.extend([
        variant("clusters of 1", 1, |launch, _| launch.blocks_per_cluster([1])),
        variant("clusters of 2", 2, |launch, _| launch.blocks_per_cluster([2])),
        variant("clusters of 8", 8, |launch, _| launch.blocks_per_cluster([8])),
        variant("cooperative", 1, |launch, _| launch.cooperative()),
        Variant { name: "compiled for 4", kernel: &four, options: |launch, _| launch, adds: 4 },
    ]);
    check_every_change(&table, &variants);
}

#[test]
fn a_node_that_is_set_to_another_kernel_never_keeps_the_old_cluster_size() {
    let [a] = streams();
    let [any, four] = ["any_size", "four"].map(|name| compiled(CLUSTER_SOURCE, name));
    let [table] = zeros(&a);
    let variant = |kernel, adds| Variant { name: "", kernel, options: |launch, _| launch, adds };
    let variants = [variant(&any, 1), variant(&four, 4)];
    let mut harness = Harness::new(&table);
    for [old, new] in [[0, 1], [1, 0]].map(|pair| pair.map(|at| &variants[at])) {
        let captured = Graph::capture(&a, |s| harness.work(s, old, Placement::Alone)).unwrap().0;
        for mut graph in [captured, harness.explicit(old)] {
            let node = graph.nodes().unwrap()[1];
            let mut executable = graph.instantiate().unwrap();
            executable.launch(&a).unwrap();
            // SAFETY: the node uses the same memory as before.
            unsafe {
                let refused = executable.set(node, harness.task(new));
                assert_fails(refused, ErrorKind::InvalidArgument, &["cluster size", "update"]);
                graph.set(node, harness.task(new)).unwrap();
            }
            executable.update(&graph).unwrap();
            executable.launch(&a).unwrap();
            assert_eq!(harness.sum(), 5);
        }
    }
}
