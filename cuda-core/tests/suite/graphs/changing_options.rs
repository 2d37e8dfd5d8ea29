//! Launch options and cluster sizes that change between steps, and between the graphs of an update.

use cuda_core::{Conditional, ErrorKind, Kernel, Launch, Steps};

use super::*;
use crate::errors::assert_fails;

/// Each block adds the size of its cluster.
const OBSERVERS: &str = r#"
__device__ void observe(unsigned* x) {
    unsigned blocks;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
    x[blockIdx.x] += blocks;
}
extern "C" __global__ void any_size(unsigned* x) { observe(x); }
extern "C" __global__ void __cluster_dims__(4, 1, 1) four(unsigned* x) { observe(x); }"#;

const INCREMENT: &str = r#"
extern "C" __global__ void increment(unsigned* x) {
    asm volatile("griddepcontrol.wait;" ::: "memory");
    x[blockIdx.x] += 1;
}"#;

type Observer = Kernel<(*mut u32,)>;

/// One way to launch, and what each block then adds.
struct Variant<'a> {
    name: &'static str,
    kernel: &'a Observer,
    options: fn(Launch<'a>, &'a DeviceSlice<u32>) -> Launch<'a>,
    adds: u32,
}

/// Where a launch lies in its graph.
#[derive(Clone, Copy, Debug)]
enum Setting {
    Alone,
    AfterAFork,
    InAChild,
    InABody,
    BesideAForeignCall,
}

struct Bench<'a> {
    streams: [Stream; 2],
    table: &'a DeviceSlice<u32>,
    one: Buffer<u32>,
    x: Buffer<u32>,
}

impl<'a> Bench<'a> {
    fn new(table: &'a DeviceSlice<u32>) -> Self {
        let streams = streams();
        let one = Buffer::from_slice(&streams[0], &[1]).unwrap();
        Self { x: Buffer::zeros(&streams[0], 8).unwrap(), streams, table, one }
    }

    fn launch(&self, variant: &Variant<'a>) -> Launch<'a> {
        (variant.options)(Launch::new(Grid::new([8], [1])), self.table)
    }

    /// Clears `x`, and launches twice.
    fn work(&mut self, stream: &Stream, variant: &Variant<'a>, setting: Setting) -> Result<()> {
        let mut launches = Vec::from([(); 2].map(|()| self.launch(variant)));
        let x = &mut self.x;
        x.fill(stream, 0)?;
        let mut twice = |s: &Stream| {
            // SAFETY: each of the 8 blocks touches its own element, after its wait.
            launches
                .drain(..)
                .try_for_each(|it| unsafe { variant.kernel.launch(s, it, (&mut *x,)) })
        };
        match setting {
            Setting::Alone => twice(stream),
            Setting::AfterAFork => self.streams[1].follow(stream).and_then(|()| twice(stream)),
            Setting::InAChild => Graph::capture(&self.streams[1], twice)?.0.embed(stream),
            Setting::InABody => Conditional::when(&self.one)?.capture(stream, |s, _| twice(s)),
            Setting::BesideAForeignCall => twice(stream).and(stream.with_raw((), |_, ()| ())),
        }
    }

    fn explicit(&mut self, variant: &Variant<'a>) -> Graph {
        let mut graph = Graph::new(&device()).unwrap();
        graph.add(Task::fill(&mut self.x, 0).unwrap(), &[]).unwrap();
        for _ in 0..2 {
            graph.add(self.task(variant), &[]).unwrap();
        }
        graph
    }

    fn task(&mut self, variant: &Variant<'a>) -> Task {
        // SAFETY: each of the 8 blocks touches its own element, after its wait.
        unsafe { Task::kernel(variant.kernel, self.launch(variant), (&mut self.x,)) }.unwrap()
    }

    fn sum(&self) -> u32 {
        value(&self.streams[0], &self.x)
    }
}

/// Goes from each variant to each other, as steps and by updates.
fn check_every_change<'a>(table: &'a DeviceSlice<u32>, variants: &[Variant<'a>]) {
    use Setting::*;
    let mut bench = Bench::new(table);
    let mut wrong = Vec::new();
    let stream = bench.streams[0].clone();
    let pairs = variants.iter().flat_map(|first| variants.iter().map(move |next| [first, next]));
    for pair @ [first, next] in pairs {
        let mut check = |how: String, outcome: Result<u32>| {
            if outcome.as_ref().ok() != Some(&(2 * next.adds)) {
                wrong.push(format!("{} to {} {how}: {outcome:?}", first.name, next.name));
            }
        };
        for setting in [Alone, AfterAFork, InAChild, InABody, BesideAForeignCall] {
            // With room for one path, each step is tried on the last one's executable.
            let mut steps = Steps::with_limit(&device(), 1.try_into().unwrap());
            let stepped = [first, first, next]
                .into_iter()
                .try_for_each(|it| steps.run(&stream, |s| bench.work(s, it, setting)));
            check(format!("as steps, {setting:?}"), stepped.map(|()| bench.sum()));

            let graphs = pair.map(|it| Graph::capture(&stream, |s| bench.work(s, it, setting)));
            let [old, new] = graphs.map(|graph| graph.unwrap().0);
            check(
                format!("by an update, {setting:?}"),
                update(&stream, &old, &new).map(|()| bench.sum()),
            );
        }
        let [old, new] = pair.map(|it| bench.explicit(it));
        check("in explicit graphs".into(), update(&stream, &old, &new).map(|()| bench.sum()));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// The driver changes more of an executable that has never been launched.
fn update(stream: &Stream, old: &Graph, new: &Graph) -> Result<()> {
    let mut executable = old.instantiate()?;
    executable.launch(stream)?;
    executable.update(new)?;
    executable.launch(stream)
}

/// The options that the simulator has too.
fn hints(kernel: &Observer) -> Vec<Variant<'_>> {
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
    let increment = compiled(INCREMENT, "increment");
    let [table] = zeros(&a);
    check_every_change(&table, &hints(&increment));
}

#[test]
fn an_update_of_options_keeps_the_nodes_names_and_which_are_disabled() {
    let [a] = streams();
    let increment = compiled(INCREMENT, "increment");
    let [table] = zeros(&a);
    let variants = hints(&increment);
    let mut bench = Bench::new(&table);
    let [old, new] = [0, 1].map(|at| bench.explicit(&variants[at]));
    let nodes = old.nodes().unwrap();
    let mut executable = old.instantiate().unwrap();
    executable.set_enabled(nodes[2], false).and(executable.update(&new)).unwrap();
    drop(new);
    executable.launch(&a).unwrap();
    assert_eq!(bench.sum(), 1);
    executable.set_enabled(nodes[2], true).unwrap();
    // SAFETY: the node still comes before the two that use the same memory.
    unsafe { executable.set(nodes[0], Task::fill(&mut bench.x, 10).unwrap()) }.unwrap();
    executable.launch(&a).unwrap();
    assert_eq!(bench.sum(), 12);

    let mut other = bench.explicit(&variants[2]);
    let others = other.nodes().unwrap();
    other.add_edge(others[0], others[2]).unwrap();
    assert_fails(executable.update(&other), ErrorKind::GraphMismatch, &["edges"]);
}

#[test]
#[ignore = "needs a GPU"]
fn each_step_and_update_runs_with_its_own_cluster_size_on_a_gpu() {
    let [a] = streams();
    let [any, four] = ["any_size", "four"].map(|name| compiled(OBSERVERS, name));
    let [table] = zeros(&a);
    let variant = |name, adds, options| Variant { name, kernel: &any, options, adds };
    let mut variants = hints(&any);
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
#[ignore = "needs a GPU"]
fn a_node_that_is_set_to_another_kernel_never_keeps_the_old_cluster_size_on_a_gpu() {
    let [a] = streams();
    let [any, four] = ["any_size", "four"].map(|name| compiled(OBSERVERS, name));
    let [table] = zeros(&a);
    let variant = |kernel, adds| Variant { name: "", kernel, options: |launch, _| launch, adds };
    let variants = [variant(&any, 1), variant(&four, 4)];
    let mut bench = Bench::new(&table);
    for [old, new] in [[0, 1], [1, 0]].map(|pair| pair.map(|at| &variants[at])) {
        let captured = Graph::capture(&a, |s| bench.work(s, old, Setting::Alone)).unwrap().0;
        for mut graph in [captured, bench.explicit(old)] {
            let node = graph.nodes().unwrap()[1];
            let mut executable = graph.instantiate().unwrap();
            executable.launch(&a).unwrap();
            // SAFETY: the node uses the same memory as before.
            unsafe {
                let refused = executable.set(node, bench.task(new));
                assert_fails(refused, ErrorKind::InvalidArgument, &["cluster size", "update"]);
                graph.set(node, bench.task(new)).unwrap();
            }
            executable.update(&graph).and_then(|()| executable.launch(&a)).unwrap();
            assert_eq!(bench.sum(), 5);
        }
    }
}
