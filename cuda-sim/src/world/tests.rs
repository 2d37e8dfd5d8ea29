//! Tests of the ordering's bookkeeping, which no driver call shows.

use std::collections::BTreeSet;
use std::sync::Arc;

use cuda_sys::driver::CUgraphEdgeData;

use super::objects::{Edge, StreamKind};
use super::state::World;
use super::work::{Action, Marker, Plan, QueueId, Work};
use crate::config::Config;
use crate::table::Handle;

fn new_world(seed: u64) -> World {
    World::new(Ok(Config { seed: Some(seed), ..Config::default() }), |_| unreachable!())
}

fn new_stream(world: &mut World) -> (Handle, QueueId) {
    let stream = world.add_stream(world.devices[0].primary, StreamKind::Created, false, 0);
    (stream, world.streams[stream].queue)
}

fn work() -> Work {
    Work::new("some work", Action::Nothing)
}

/// Makes the plan of a node that three parallel nodes depend on.
fn forked_plan(world: &mut World) -> Plan {
    let graph = world.add_graph(None);
    let job = world.job(work());
    let from = world.add_node(graph, job.clone(), Vec::new());
    for _ in 0..3 {
        world.add_node(graph, job.clone(), vec![Edge { from, data: CUgraphEdgeData::default() }]);
    }
    world.plan(graph).ok().unwrap()
}

/// Counts the queues, and the entries of all clocks that later work can get its order from.
fn bookkeeping(world: &World, marker: &Marker) -> usize {
    let queues = world.queues.values().map(|queue| &queue.clock);
    let removed = &world.contexts[world.devices[0].primary].removed_work;
    let clocks = queues.chain(removed).chain(marker.get().map(|reached| &reached.clock));
    clocks.map(|clock| 1 + clock.len()).sum()
}

#[test]
fn bookkeeping_stays_flat_when_each_replay_has_a_new_stream() {
    for (seed, host_waits) in [(0, false), (0, true), (1, false), (1, true)] {
        let mut world = new_world(seed);
        let plan = forked_plan(&mut world);
        let mut last_launch = None;
        let mut counts = Vec::new();
        for _ in 0..2000 {
            world.on_call("cuGraphLaunch");
            let (stream, queue) = new_stream(&mut world);
            world.enqueue(queue, work());
            if let Some(marker) = last_launch {
                world.enqueue_wait(queue, marker);
            }
            world.enqueue_plan(&plan, &Arc::default(), queue);
            let end = world.enqueue_marker(queue);
            let event = world.enqueue_marker(queue);
            while host_waits && !world.observe_marker(&event) {
                assert!(world.advance());
            }
            assert!(world.remove_stream(stream).is_ok());
            counts.push(bookkeeping(&world, &end));
            last_launch = Some(end);
        }
        let [early, late] = [&counts[..200], &counts[200..]].map(|part| part.iter().max().unwrap());
        assert!(*late <= 2 * early, "{early} then {late}, seed {seed}, waits: {host_waits}");
    }
}

/// Compares the clocks of random programs with plain sets of operations.
#[test]
fn compact_clocks_order_exactly_what_the_program_orders() {
    for seed in 0..100 {
        let mut world = new_world(seed);
        // Work that stays pending keeps the world from forgetting what the host knew when.
        let (_, held) = new_stream(&mut world);
        world.enqueue_wait(held, Marker::default());
        let mut random = fastrand::Rng::with_seed(seed);
        let mut streams = [(); 4].map(|()| (new_stream(&mut world), BTreeSet::new()));
        let mut host = BTreeSet::new();
        let mut operations = Vec::new();
        let mut markers = Vec::<(Marker, BTreeSet<usize>)>::new();
        for _ in 0..300 {
            world.on_call("cuLaunchKernel");
            let ((stream, queue), earlier) = &mut streams[random.usize(..4)];
            earlier.extend(&host);
            let recent = markers.iter().rev().nth(random.usize(..6));
            match (random.u32(..40), recent) {
                (0, Some((marker, before))) => {
                    while !world.observe_marker(marker) {
                        assert!(world.advance());
                    }
                    host.extend(before);
                }
                (..12, Some((marker, before))) => {
                    world.enqueue_wait(*queue, marker.clone());
                    earlier.extend(before);
                }
                (..22, _) => markers.push((world.enqueue_marker(*queue), earlier.clone())),
                (..34, _) => {
                    earlier.insert(operations.len());
                    operations.push(world.enqueue(*queue, work()));
                }
                _ => {
                    assert!(world.remove_stream(*stream).is_ok());
                    (*stream, *queue) = new_stream(&mut world);
                    earlier.clear();
                }
            }
        }
        while world.advance() {}
        for (marker, before) in markers {
            let clock = &marker.get().unwrap().clock;
            let ordered = (0..operations.len()).filter(|&index| clock.is_after(&operations[index]));
            assert_eq!(BTreeSet::from_iter(ordered), before, "seed {seed}");
        }
    }
}
