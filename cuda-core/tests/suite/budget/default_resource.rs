//! Arenas under the limit of a resource that has replaced the default.

use std::sync::Arc;

use cuda_core::adaptors::{Counted, Limited};
use cuda_core::{DeviceMemory, Graph, MemoryResource, Pool, PoolBuilder, set_default_resource};

use super::*;

fn make_default(options: PoolBuilder) -> Pool {
    let pool = options.build().unwrap();
    set_default_resource(&device(), Arc::new(pool.clone())).unwrap();
    pool
}

#[test]
fn an_arena_counts_against_the_limit_of_a_replaced_default_resource() {
    with_budget(None, |_, stream| {
        let limited_pool = Pool::builder(&device()).limit(16 * MIB).build().unwrap();
        let limits: [Arc<dyn MemoryResource>; 2] =
            [Arc::new(limited_pool), Arc::new(Limited::new(pool(), 16 * MIB))];
        for limited in limits {
            let counted = Counted::new(limited);
            set_default_resource(&device(), Arc::new(counted.clone())).unwrap();
            drop(allocate(&stream, 16 * MIB).unwrap());

            let mut steps = Steps::new(&device());
            let too_large = step_with_temporary(&mut steps, &stream, 100 * MIB);
            assert_fails(too_large, ErrorKind::OutOfMemory, &["limit is 16777216"]);
            step_with_temporary(&mut steps, &stream, 10 * MIB).unwrap();
            assert_eq!(counted.counts().live_bytes, 10 * MIB);
            let kept = steps.run(&stream, |stream| allocate(stream, 10 * MIB)).unwrap();
            assert_fails(allocate(&stream, 8 * MIB), ErrorKind::OutOfMemory, &[]);
            drop((steps, kept));

            // A graph's memory counts for as long as the graph lives.
            let (graph, ()) = Graph::capture(&stream, |s| allocate(s, MIB).map(drop)).unwrap();
            assert_eq!(counted.counts().live_bytes, MIB);
            drop(graph);
            allocate(&stream, 16 * MIB).unwrap();
        }
    });
}

#[test]
fn a_limited_pool_and_idle_arenas_make_room_for_each_other() {
    with_budget(None, |budget, stream| {
        let options = || Pool::builder(&device());
        let limited_upstream = Limited::new(DeviceMemory::new(&device()), 16 * MIB);
        for options in [options().limit(16 * MIB), options().upstream(limited_upstream)] {
            make_default(options);
            let mut all_steps = [(); 2].map(|()| Steps::new(&device()));
            for steps in &mut all_steps {
                Buffer::<u8>::zeros(&stream, 16 * MIB).unwrap();
                step_with_temporary(steps, &stream, 10 * MIB).unwrap();
            }
            step_with_temporary(&mut all_steps[0], &stream, 10 * MIB).unwrap();
            assert_eq!(budget.usage().peak_held_bytes, 16 * MIB);
            drop(all_steps);
            make_default(Pool::builder(&device()));
            budget.trim();
        }
    });
}

#[test]
fn a_pool_stays_whole_after_a_charge_of_less_than_a_page() {
    with_budget(None, |_, stream| {
        let limit = 16 * MIB + 512;
        let pool = make_default(Pool::builder(&device()).limit(limit));
        let mut steps = Steps::new(&device());
        step_with_temporary(&mut steps, &stream, MIB).unwrap();
        let mut blocks = Vec::from_iter(std::iter::from_fn(|| allocate(&stream, MIB).ok()));
        blocks.extend(allocate(&stream, 512));
        drop((blocks, steps));

        let whole = Buffer::<u8>::zeros(&stream, limit).unwrap();
        assert_fails(allocate(&stream, 1), ErrorKind::OutOfMemory, &[]);
        drop(whole);
        pool.trim();
        assert_eq!(pool.statistics().held_bytes, 0);
        assert_eq!(Buffer::<u8>::zeros(&stream, MIB).unwrap().get(&stream, 0).unwrap(), 0);
    });
}
