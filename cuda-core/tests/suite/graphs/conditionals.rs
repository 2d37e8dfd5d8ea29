//! Conditional nodes (branches and loops), in captured graphs and in graphs that are built node by
//! node.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cuda_core::{
    Advice, Conditional, Error, ErrorKind, Executable, Location, ManagedMemory, NodeKind, Region,
    Steps,
};

use super::*;
use crate::errors::assert_fails;

/// Adding this value subtracts 1, because the addition wraps.
const MINUS_ONE: u32 = u32::MAX;

fn scalar(stream: &Stream, value: u32) -> Buffer<u32> {
    Buffer::from_slice(stream, &[value]).unwrap()
}

/// Builds the same graph by capture and node by node. The graph sets `x` to 1, runs `conditional`,
/// whose body number `n` adds `10^(n + 1)` to `x`, and copies `x` to `copy`.
fn both_forms(
    stream: &Stream,
    conditional: &Conditional,
    [x, copy]: &mut [Buffer<u32>; 2],
) -> [Executable; 2] {
    let amount = |number| 10u32.pow(number + 1);
    let work = |s: &Stream| {
        x.fill(s, 1)?;
        conditional.capture(s, |s, number| add(s, x, amount(number)))?;
        copy.copy_from(s, x)
    };
    let (from_capture, ()) = captured(stream, work).unwrap();
    let mut graph = Graph::new(&device()).unwrap();
    graph.add(Task::fill(x, 1).unwrap(), &[]).unwrap();
    graph
        .add_conditional(conditional, &[], |graph, number| {
            graph.add(add_task(x, amount(number)), &[]).map(drop)
        })
        .unwrap();
    graph.add(Task::copy(copy, x).unwrap(), &[]).unwrap();
    [from_capture, graph.instantiate().unwrap()]
}

#[test]
fn a_branch_reads_its_condition_at_each_replay_and_later_nodes_always_run() {
    let [a] = streams();
    let mut choice = scalar(&a, 0);
    let mut buffers = zeros(&a);
    let kinds = [
        (Conditional::when(&choice), [1, 11, 11, 11]),
        (Conditional::if_else(&choice), [101, 11, 11, 11]),
        (Conditional::switch(&choice, 3), [11, 101, 1001, 1]),
    ];
    for (conditional, sums) in kinds {
        for graph in both_forms(&a, &conditional.unwrap(), &mut buffers) {
            for (chosen, sum) in (0..).zip(sums) {
                choice.fill(&a, chosen).unwrap();
                graph.launch(&a).unwrap();
                assert_eq!(uniform_value(&a, &buffers[1]), sum);
            }
        }
    }
}

#[test]
fn loops_nest_with_branches_and_may_not_run_at_all() {
    let [a] = streams();
    let [mut outer, mut inner] = [0, 0].map(|value| scalar(&a, value));
    let [mut x] = zeros(&a);
    let [rounds, steps] = [&outer, &inner].map(|left| Conditional::repeat_while(left).unwrap());
    let unless_last = Conditional::when(&outer).unwrap();
    let work = |s: &Stream| {
        rounds.capture(s, |s, _| {
            inner.copy_from(s, &outer)?;
            add(s, &mut outer, MINUS_ONE)?;
            steps.capture(s, |s, _| add(s, &mut x, 1).and(add(s, &mut inner, MINUS_ONE)))?;
            unless_last.capture(s, |s, _| add(s, &mut x, 100))
        })
    };
    let (from_capture, ()) = Graph::capture(&a, work).unwrap();
    let mut explicit = Graph::new(&device()).unwrap();
    let round = |graph: &mut Graph, _| {
        graph.add(Task::copy(&mut inner, &outer)?, &[])?;
        graph.add(add_task(&mut outer, MINUS_ONE), &[])?;
        graph.add_conditional(&steps, &[], |graph, _| {
            graph.add(add_task(&mut x, 1), &[])?;
            graph.add(add_task(&mut inner, MINUS_ONE), &[]).map(drop)
        })?;
        graph
            .add_conditional(&unless_last, &[], |graph, _| {
                graph.add(add_task(&mut x, 100), &[]).map(drop)
            })
            .map(drop)
    };
    explicit.add_conditional(&rounds, &[], round).unwrap();
    for graph in [from_capture, explicit] {
        for (count, sum) in [(4, 310), (0, 0), (1, 1)] {
            x.fill(&a, 0).unwrap();
            outer.fill(&a, count).unwrap();
            run(&graph, &a);
            assert_eq!(uniform_value(&a, &x), sum);
        }
    }
}

#[test]
fn a_body_can_fork_and_is_ordered_against_branches_outside_it() {
    let [a, b, c] = streams();
    let early = device().new_event().unwrap();
    let [mut x, mut y, mut z] = zeros(&a);
    let yes = scalar(&a, 1);
    let work = |s: &Stream| {
        b.follow(s)?;
        fill_after(&b, &mut x, 3, SLOW);
        let when = Conditional::when(&yes)?;
        when.capture(s, |s, _| {
            when.capture(s, |s, _| {
                early.record(s)?;
                z.copy_from(s, &x)?;
                c.wait(&early)?;
                copy_after(&c, &x, &mut y, SLOW);
                Ok(())
            })
        })?;
        assert_fails(z.copy_from(&c, &y), ErrorKind::Capture, &["`follow` again"]);
        c.follow(&b)?;
        z.copy_from(&c, &y)
    };
    captured(&a, work).unwrap().0.launch(&a).unwrap();
    assert_eq!(uniform_value(&c, &z), 3);
}

#[test]
fn a_loop_body_does_not_reuse_memory_that_its_next_iteration_reads() {
    let [a] = streams();
    let mut left = scalar(&a, 3);
    let [mut x] = zeros(&a);
    let work = |s: &Stream| {
        let mut constant = Some(Buffer::from_slice(s, &[5; 64])?);
        let address = constant.as_ref().unwrap().address();
        Conditional::repeat_while(&left)?.capture(s, |s, _| {
            x.copy_from(s, &constant.take().unwrap())?;
            Buffer::<u32>::zeros(s, 64).and(add(s, &mut left, MINUS_ONE))
        })?;
        assert_eq!(Buffer::<u32>::uninit(s, 64)?.address(), address);
        Ok(())
    };
    captured(&a, work).unwrap().0.launch(&a).unwrap();
    assert_eq!(uniform_value(&a, &x), 5);
}

#[test]
fn calls_that_a_body_cannot_contain_fail_without_invalidating_the_capture() {
    let [a, b] = streams();
    let timing = device().new_timing_event().unwrap();
    let [mut x] = zeros(&a);
    let yes = scalar(&a, 1);
    let when = Conditional::when(&yes).unwrap();
    let (with_callback, ()) = Graph::capture(&a, |s| s.host_callback(|| {})).unwrap();
    assert_fails(when.capture(&a, |_, _| Ok(())), ErrorKind::Capture, &["not being captured"]);
    let work = |outer: &Stream| {
        b.follow(outer)?;
        let mut older = Buffer::<u32>::zeros(outer, 1)?;
        when.capture(outer, |s, _| {
            let refused = [
                s.synchronize(),
                older.reserve(s, 1),
                device().synchronize(),
                x.to_vec(s).map(drop),
                s.host_callback(|| {}),
                timing.record(s),
                with_callback.embed(s),
                add(outer, &mut x, 1),
                b.follow(s),
                s.follow(&b),
            ];
            for result in refused {
                assert_fails(result, ErrorKind::Capture, &[]);
            }
            // SAFETY: the block is too large, so the kernel never runs.
            let too_wide = unsafe { KERNELS.add.launch(s, Grid::new([1], [2000]), (&mut x, 1, 1)) };
            assert_fails(too_wide, ErrorKind::InvalidArgument, &["limits"]);
            add(s, &mut x, 2)
        })
    };
    let (graph, ()) = Graph::capture(&a, work).unwrap();
    let executable = graph.instantiate().unwrap();
    for refused in
        [graph.instantiate().map(drop), graph.try_clone().map(drop), Task::child(&graph).map(drop)]
    {
        assert_fails(refused, ErrorKind::Unsupported, &["conditional"]);
    }
    assert_fails(Conditional::when(&x), ErrorKind::InvalidArgument, &["64"]);
    for count in [0, u32::MAX] {
        assert_fails(Conditional::switch(&yes, count), ErrorKind::InvalidArgument, &["bodies"]);
    }
    executable.launch(&b).unwrap();
    assert_eq!(uniform_value(&a, &x), 2);
}

#[test]
fn a_failed_body_fails_its_capture_even_if_the_error_is_ignored() {
    let [a] = streams();
    let [mut x] = zeros(&a);
    let yes = scalar(&a, 1);
    let forever = Conditional::repeat_while(&yes).unwrap();
    let failures: [fn(&Stream) -> Result<()>; 2] =
        [|_| Err(Error::new(ErrorKind::Other, "gave up")), |_| panic!("on purpose")];
    for fail in failures {
        let work = |s: &Stream| {
            let outcome = catch_unwind(AssertUnwindSafe(|| forever.capture(s, |s, _| fail(s))));
            assert!(!matches!(outcome, Ok(Ok(()))));
            Ok(())
        };
        assert_fails(Graph::capture(&a, work), ErrorKind::Capture, &["incomplete"]);
    }
    add(&a, &mut x, 1).unwrap();
    device().synchronize().unwrap();
    assert_eq!(uniform_value(&a, &x), 1);
}

#[test]
fn a_raw_call_that_invalidates_a_body_fails_the_capture_without_a_crash() {
    cuda_sim::isolate(&[], || {
        let [a] = streams();
        let [mut x] = zeros(&a);
        let yes = scalar(&a, 1);
        let invalidate = |s: &Stream, _| {
            let mut address = x.address();
            let mut one = 1u32;
            let no_extra = std::ptr::null_mut();
            let mut arguments =
                [(&raw mut address).cast(), (&raw mut one).cast(), (&raw mut one).cast()];
            let add = KERNELS.add.as_raw();
            let arguments = arguments.as_mut_ptr();
            let raw = s.as_raw();
            // SAFETY: the driver rejects a block of 2,000 threads, so the kernel never runs.
            with_context_current(|| unsafe {
                sys::cuLaunchKernel(add, 1, 1, 1, 2000, 1, 1, 0, raw, arguments, no_extra)
            })
            .unwrap_err();
            Ok(())
        };
        let outcome =
            Graph::capture(&a, |s| Ok(Conditional::when(&yes)?.capture(s, invalidate).is_ok()));
        assert_fails(outcome, ErrorKind::Capture, &["incomplete"]);
        add(&a, &mut x, 1).unwrap();
        assert_eq!(uniform_value(&a, &x), 1);
    });
}

#[test]
fn a_conditional_that_is_removed_or_fails_to_be_added_leaves_a_graph_that_runs() {
    let [a] = streams();
    let pool = pool();
    let [mut x, mut y] = zeros(&a);
    let mut graph = Graph::new(&device()).unwrap();
    let yes = Buffer::from_slice_in(&a, &[1], pool.clone()).unwrap();
    let forever = Conditional::repeat_while(&yes).unwrap();
    let first = graph.add(add_task(&mut x, 1), &[]).unwrap();
    let reader = graph.add(add_task(&mut y, 1), &[]).unwrap();
    let failed = graph.add_conditional(&forever, &[first], |graph, _| {
        let inner = graph.add(add_task(&mut x, 10), &[])?;
        assert_fails(graph.add(Task::empty(), &[first]), ErrorKind::InvalidArgument, &["body"]);
        assert_fails(graph.add_edge(first, inner), ErrorKind::InvalidArgument, &["body"]);
        assert_fails(graph.instantiate(), ErrorKind::InvalidArgument, &["being added"]);
        graph.add_edge(graph.nodes()?[2], reader)?;
        assert_fails(graph.add(add_task(&mut y, 1), &[]), ErrorKind::InvalidArgument, &["cycle"]);
        graph.add(Task::host(|| {}), &[]).map(drop)
    });
    assert_fails(failed, ErrorKind::Capture, &["host callback"]);
    let node = graph
        .add_conditional(&forever, &[], |graph, _| {
            graph.add_conditional(&forever, &[], |_, _| Ok(())).map(drop)
        })
        .unwrap();
    // SAFETY: no other node depends on this node.
    unsafe { graph.remove(node) }.unwrap();

    let (mut from_capture, ()) =
        Graph::capture(&a, |s| forever.capture(s, |s, _| add(s, &mut x, 100))).unwrap();
    // SAFETY: no other node depends on this node.
    unsafe { from_capture.remove(from_capture.nodes().unwrap()[1]) }.unwrap();
    drop((forever, yes));
    assert_eq!(graph.nodes().unwrap(), vec![first, reader]);
    assert_eq!(from_capture.nodes().unwrap(), vec![]);
    assert_eq!(pool.statistics().live_bytes, 0);
    for graph in [&graph, &from_capture] {
        run(graph, &a);
    }
    assert_eq!(uniform_value(&a, &x), 1);
}

#[test]
fn nodes_in_a_body_can_be_changed_and_steps_can_have_conditionals() {
    let [a] = streams();
    let [mut x] = zeros(&a);
    let yes = scalar(&a, 1);
    let work = |s: &Stream| Conditional::when(&yes)?.capture(s, |s, _| add(s, &mut x, 1));
    let (graph, ()) = Graph::capture(&a, work).unwrap();
    let kind = graph.kind(graph.nodes().unwrap()[1]).unwrap();
    let NodeKind::Conditional { bodies, .. } = kind else { panic!("{kind:?}") };
    let mut executable = graph.instantiate().unwrap();
    // SAFETY: no other node uses `x`.
    unsafe { executable.set(bodies[0][0], add_task(&mut x, 1000)) }
        .and(executable.launch(&a))
        .unwrap();

    let mut steps = Steps::new(&device());
    for count in [2, 0, 3] {
        let step = |s: &Stream| {
            let mut left = Buffer::from_slice(s, &[count])?;
            Conditional::repeat_while(&left)?
                .capture(s, |s, _| add(s, &mut x, count).and(add(s, &mut left, MINUS_ONE)))
        };
        steps.run(&a, step).unwrap();
    }
    assert_eq!((uniform_value(&a, &x), steps.statistics().instantiations), (1013, 1));
    assert_eq!(steps.statistics().whole_steps, 3);
}

#[test]
fn a_body_can_copy_managed_memory_that_prefers_the_host() {
    let [a] = streams();
    let one = scalar(&a, 1);
    let [mut x, mut y] = zeros(&a);
    let memory = ManagedMemory::new(&device()).unwrap();
    let mut managed = Buffer::<u32>::zeros_in(&a, 64, memory).unwrap();
    managed.advise(&device(), &Advice::Prefer(Location::Host)).unwrap();
    let when = Conditional::when(&one).unwrap();

    let body = |s: &Stream, _| {
        managed.cast_mut::<u64>()?.fill(s, 0x1_0000_0002)?;
        managed.copy_from_slice(s, &[3; 64])?;
        x.copy_region(s, &managed, Region::new([8, 8]))
    };
    let (mut graph, ()) = Graph::capture(&a, |s| when.capture(s, body)).unwrap();
    let copy = |graph: &mut Graph, _| graph.add(Task::copy(&mut y, &managed)?, &[]).map(drop);
    graph.add_conditional(&when, &[], copy).unwrap();
    run(&graph, &a);
    assert_eq!([uniform_value(&a, &x), uniform_value(&a, &y)], [3, 3]);
}
