//! A device's memory budget: its limit, its counters, and making room.
//!
//! A budget belongs to the whole process, so each test has a process of its own.

use std::sync::{Arc, Mutex};

use cuda_core::adaptors::{Counted, Limited};
use cuda_core::{
    Arena, Array, Buffer, DeviceMemory, DriverPool, Error, ErrorKind, Graph, MemoryBudget,
    MemoryResource, Module, Pool, Program, Result, ShortageKind, Steps, Stream, VirtualMemory,
    VirtualVec, set_default_resource,
};
use cuda_sim::isolate;

use crate::errors::assert_fails;
use crate::fixture::*;

/// Runs `test` in a new process, whose default resource is the pool and whose budget has `limit`.
fn with_budget(limit: Option<usize>, test: impl FnOnce(MemoryBudget, Stream)) {
    isolate(&[("CUDA_CORE_MEMORY", "pool".as_ref())], || {
        let [stream] = streams();
        let budget = MemoryBudget::of(&device());
        budget.set_limit(limit);
        test(budget, stream);
    });
}

fn allocate(stream: &Stream, bytes: usize) -> Result<Buffer<u8>> {
    Buffer::uninit(stream, bytes)
}

fn vector(bytes: usize) -> Result<VirtualVec<u8>> {
    let mut vector = VirtualVec::new(&device(), 1 << 30)?;
    vector.grow_uninit(bytes)?;
    Ok(vector)
}

/// Runs a step with a temporary of `bytes`, and checks that the temporary's end can be used.
fn step_with_temporary(steps: &mut Steps, stream: &Stream, bytes: usize) -> Result<()> {
    let mut result = Buffer::<u8>::zeros_in(stream, 4, cuda_core::PinnedMemory::new(&device()))?;
    steps.run(stream, |stream| {
        let mut temporary = allocate(stream, bytes)?;
        temporary.slice_mut(bytes - 4..)?.fill(stream, 7)?;
        result.copy_from(stream, &temporary.slice(bytes - 4..)?)
    })?;
    assert_eq!(*result.read()?, [7; 4]);
    Ok(())
}

/// Makes the default pool take all of the device's memory, and hold it idle.
fn fill_device_with_idle_memory(stream: &Stream) {
    let mut blocks = Vec::new();
    let mut size = device().properties().total_memory.next_power_of_two();
    while size >= 2 * MIB {
        match allocate(stream, size) {
            Ok(block) => blocks.push(block),
            Err(_) => size /= 2,
        }
    }
}

#[test]
fn the_limit_covers_every_holder_and_the_error_names_them() {
    with_budget(Some(64 * MIB), |budget, stream| {
        let own_pool = pool();
        let mut steps = Steps::new(&device());
        let _buffer = allocate(&stream, 8 * MIB).unwrap();
        let _in_own_pool = Buffer::<u8>::uninit_in(&stream, 4 * MIB, own_pool.clone()).unwrap();
        let _in_arena = steps.run(&stream, |stream| allocate(stream, 16 * MIB)).unwrap();
        let mut cache = vector(20 * MIB).unwrap();
        let direct = |bytes| Buffer::<u8>::uninit_in(&stream, bytes, DeviceMemory::new(&device()));
        let _direct = direct(2 * MIB).unwrap();

        let errors = [
            allocate(&stream, 16 * MIB).map(drop),
            Buffer::<u8>::uninit_in(&stream, 16 * MIB, own_pool).map(drop),
            step_with_temporary(&mut steps, &stream, 16 * MIB),
            cache.grow_uninit(36 * MIB),
            direct(16 * MIB).map(drop),
            VirtualMemory::new(&device()).unwrap().create(16 * MIB).map(drop),
        ];
        for error in errors {
            assert_eq!(error.as_ref().unwrap_err().shortage().unwrap().kind, ShortageKind::Budget);
            let words = [
                "memory budget is at its limit",
                "holds 50.0 MiB under a limit of 64.0 MiB",
                "8.0 MiB in the default pool (8.0 MiB live)",
                "4.0 MiB in other pools",
                "16.0 MiB in arenas",
                "20.0 MiB in vectors",
                "2.0 MiB in direct allocations",
            ];
            assert_fails(error, ErrorKind::OutOfMemory, &words);
        }
        allocate(&stream, 14 * MIB).unwrap();
        assert_eq!(budget.usage().peak_held_bytes, 64 * MIB);

        budget.set_limit(None);
        cache.grow_uninit(100 * MIB).unwrap();
    });
}

#[test]
fn holders_take_turns_at_the_whole_limit() {
    with_budget(Some(64 * MIB), |budget, stream| {
        let own_pool = pool();
        let mut all_steps = [(); 2].map(|()| Steps::new(&device()));
        for _ in 0..3 {
            Buffer::<u8>::zeros(&stream, 64 * MIB).unwrap();
            for steps in &mut all_steps {
                step_with_temporary(steps, &stream, 64 * MIB).unwrap();
            }
            vector(64 * MIB).unwrap();
            Buffer::<u8>::zeros_in(&stream, 64 * MIB, own_pool.clone()).unwrap();
            Buffer::<u8>::zeros_in(&stream, 64 * MIB, DeviceMemory::new(&device())).unwrap();
        }
        assert_eq!(budget.usage().peak_held_bytes, 64 * MIB);
    });
}

#[test]
fn usage_follows_each_holder_and_its_peaks_can_be_reset() {
    with_budget(None, |budget, stream| {
        drop(allocate(&stream, 32 * MIB).unwrap());
        let buffer = allocate(&stream, 3 * MIB).unwrap();
        let mut cache = vector(6 * MIB).unwrap();
        cache.truncate(MIB);
        let memory = VirtualMemory::new(&device()).unwrap();
        let mapping = memory.reserve(2 * MIB).unwrap().map(0, &memory.create(1).unwrap()).unwrap();

        let figures = |it: cuda_core::HolderUsage| {
            [it.live_bytes, it.held_bytes, it.peak_live_bytes, it.peak_held_bytes].map(|b| b / MIB)
        };
        let usage = budget.usage();
        assert_eq!(figures(usage.default_pool), [3, 32, 32, 32]);
        assert_eq!(figures(usage.vectors), [1, 6, 6, 6]);
        assert_eq!(figures(usage.direct), [2, 2, 2, 2]);
        assert_eq!((usage.live_bytes, usage.held_bytes, usage.limit), (6 * MIB, 40 * MIB, None));

        drop((buffer, cache, mapping));
        budget.trim();
        assert_eq!((budget.usage().held_bytes, budget.usage().peak_held_bytes), (0, 40 * MIB));
        budget.reset_peaks();
        drop(allocate(&stream, 5 * MIB).unwrap());
        let usage = budget.usage();
        assert_eq!(figures(usage.default_pool), [0, 6, 5, 6]);
        assert_eq!((figures(usage.vectors), usage.peak_held_bytes), ([0; 4], 6 * MIB));
    });
}

#[test]
fn lowering_the_limit_releases_idle_memory_and_keeps_live_memory() {
    with_budget(None, |budget, stream| {
        let live = Buffer::<u8>::zeros(&stream, 16 * MIB).unwrap();
        drop(Buffer::<u8>::zeros(&stream, 48 * MIB).unwrap());
        budget.set_limit(Some(8 * MIB));
        assert_eq!(budget.usage().held_bytes, 16 * MIB);
        assert_fails(allocate(&stream, 2 * MIB), ErrorKind::OutOfMemory, &["limit of 8.0 MiB"]);
        assert_eq!(live.get(&stream, 0).unwrap(), 0);
    });
}

#[test]
fn the_pressure_callback_serves_every_holder_and_no_hopeless_request() {
    with_budget(Some(32 * MIB), |budget, stream| {
        let cache = Arc::new(Mutex::new(Vec::new()));
        let evictable = cache.clone();
        let callback_stream = stream.clone();
        budget.on_pressure(move |shortage| {
            assert_eq!((shortage.kind, shortage.limit), (ShortageKind::Budget, 32 * MIB));
            // This would recurse if the callback were called for its own allocations.
            assert!(allocate(&callback_stream, 32 * MIB).is_err());
            evictable.lock().unwrap().pop().is_some()
        });
        let slabs =
            Pool::builder(&device()).upstream(DeviceMemory::new(&device())).build().unwrap();
        let requests: [&dyn Fn(usize) -> Result<()>; 4] = [
            &|bytes| allocate(&stream, bytes).map(drop),
            &|bytes| vector(bytes).map(drop),
            &|bytes| Steps::new(&device()).run(&stream, |s| allocate(s, bytes).map(drop)),
            &|bytes| Buffer::<u8>::uninit_in(&stream, bytes, slabs.clone()).map(drop),
        ];
        for request in requests {
            cache.lock().unwrap().clear();
            let full = [(); 4].map(|()| Buffer::<u8>::zeros(&stream, 8 * MIB).unwrap());
            cache.lock().unwrap().extend(full);
            assert_fails(request(34 * MIB), ErrorKind::OutOfMemory, &[]);
            assert_eq!(cache.lock().unwrap().len(), 4);
            request(16 * MIB).unwrap();
            assert_eq!(cache.lock().unwrap().len(), 2);
        }
    });
}

#[test]
fn a_step_that_fails_gives_back_what_it_grew() {
    with_budget(Some(64 * MIB), |budget, stream| {
        let mut steps = Steps::new(&device());
        let kept = steps.run(&stream, |s| Buffer::from_slice(s, &vec![5u8; 4 * MIB])).unwrap();
        stream.synchronize().unwrap();
        let failed = steps.run(&stream, |stream| {
            let all = std::iter::repeat_with(|| Buffer::<u8>::zeros(stream, 8 * MIB));
            all.collect::<Result<Vec<_>>>()
        });
        assert_fails(failed, ErrorKind::OutOfMemory, &["60.0 MiB in arenas"]);
        assert_eq!((steps.statistics().arena_bytes, budget.usage().held_bytes), (4 * MIB, 4 * MIB));

        // A buffer that outlives its failed step keeps its part of the growth.
        let mut escaped = None;
        let failed = steps.run(&stream, |stream| {
            escaped = Some(Buffer::<u8>::zeros(stream, 8 * MIB)?);
            Buffer::<u8>::zeros(stream, 16 * MIB)?;
            Err::<(), _>(Error::new(ErrorKind::Other, "the step gives up"))
        });
        assert_fails(failed, ErrorKind::Other, &["gives up"]);
        stream.synchronize().unwrap();
        assert_eq!(steps.statistics().arena_bytes, 12 * MIB);
        assert_eq!(escaped.unwrap().get(&stream, 8 * MIB - 1).unwrap(), 0);
        assert_eq!(kept.get(&stream, 4 * MIB - 1).unwrap(), 5);
        step_with_temporary(&mut steps, &stream, 60 * MIB).unwrap();
    });
}

#[test]
fn an_arena_keeps_what_a_graph_or_queued_work_needs() {
    with_budget(None, |budget, stream| {
        let arena = Arena::new(&device());
        let mut result = Buffer::<u32>::zeros(&stream, 4).unwrap();
        let (graph, ()) = Graph::capture_in(&stream, &arena, |stream| {
            let mut temporary = Buffer::<u32>::uninit(stream, 4 * MIB)?;
            let mut end = temporary.slice_mut(4 * MIB - 4..)?;
            try_fill_after(stream, &mut end, 9, SLOW)?;
            result.copy_from(stream, &end)
        })
        .unwrap();
        let executable = graph.instantiate().unwrap();
        drop(graph);
        budget.trim();
        assert_eq!(arena.held_bytes(), 16 * MIB);

        executable.launch(&stream).unwrap();
        drop(executable);
        budget.trim();
        assert_eq!((arena.held_bytes(), result.to_vec(&stream).unwrap()), (0, vec![9; 4]));
    });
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
            assert_fails(allocate(&stream, 8 * MIB), ErrorKind::OutOfMemory, &[]);
            drop(steps);

            // A graph's memory counts for as long as the graph lives.
            let (graph, ()) = Graph::capture(&stream, |s| allocate(s, MIB).map(drop)).unwrap();
            assert_eq!(counted.counts().live_bytes, MIB);
            drop(graph);
            allocate(&stream, 16 * MIB).unwrap();
        }
    });
}

#[test]
fn what_the_driver_allocates_gets_the_memory_that_the_pool_holds_idle() {
    with_budget(None, |budget, stream| {
        let source = "__device__ char table[128 << 20]; __global__ void touch() { table[0] = 1; }";
        let image = Program::new(source).kernel("touch").to_ptx(device().arch()).unwrap();
        let driver_pool = DriverPool::new(&device()).unwrap();
        let requests: [&dyn Fn() -> Result<()>; 2] =
            [&|| Module::load(&device(), &image)?.kernel::<()>("touch").map(drop), &|| {
                Buffer::<u8>::uninit_in(&stream, 128 * MIB, driver_pool.clone()).map(drop)
            }];
        for request in requests {
            fill_device_with_idle_memory(&stream);
            request().unwrap();
            assert_eq!(budget.usage().held_bytes, 0);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn an_array_gets_the_memory_that_the_pool_holds_idle() {
    with_budget(None, |_, stream| {
        fill_device_with_idle_memory(&stream);
        Array::<u32>::uninit(&device(), [4096, 4096]).unwrap();
    });
}

#[test]
fn the_pool_gets_the_memory_that_a_driver_pool_holds_idle() {
    with_budget(None, |_, stream| {
        let bytes = device().free_memory().unwrap() / 4 * 3;
        let driver_pool = DriverPool::new(&device()).unwrap();
        drop(Buffer::<u8>::uninit_in(&stream, bytes, driver_pool.clone()).unwrap());
        device().synchronize().unwrap();
        assert!(device().free_memory().unwrap() < bytes / 2);
        allocate(&stream, bytes / 3 * 2).unwrap();
    });
}

#[test]
fn after_a_step_has_filled_the_device_the_error_says_so_and_the_memory_is_back() {
    with_budget(None, |budget, stream| {
        let tenth = device().free_memory().unwrap() / 10;
        let _outside = allocate(&stream, 2 * tenth).unwrap();
        let mut steps = Steps::new(&device());
        let failed = steps.run(&stream, |stream| {
            std::iter::repeat_with(|| allocate(stream, tenth)).collect::<Result<Vec<_>>>()
        });
        assert_eq!(failed.as_ref().unwrap_err().shortage().unwrap().kind, ShortageKind::Device);
        let words = ["the device is full", "in the default pool", "in arenas", "other processes"];
        assert_fails(failed, ErrorKind::OutOfMemory, &words);
        assert_eq!(budget.usage().arenas.held_bytes, 0);

        let _most = allocate(&stream, 6 * tenth).unwrap();
        let words = ["the device is full", "in the default pool"];
        assert_fails(allocate(&stream, 3 * tenth), ErrorKind::OutOfMemory, &words);
    });
}
