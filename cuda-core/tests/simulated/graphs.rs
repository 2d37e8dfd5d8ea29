//! Graphs on machines that only the simulator offers, and under its eye.

use std::sync::Arc;

use cuda_core::adaptors::Counted;
use cuda_core::{
    Arena, Buffer, Conditional, Device, ErrorKind, Graph, ManagedMemory, MemoryKind, Result, Steps,
    Stream, Task, set_default_resource,
};
use cuda_sim::{CUdevice_attribute, CUresult, Machine};

use crate::errors::assert_fails;
use crate::fixture::*;
use crate::logs::{LOGS, Script};

#[test]
fn an_arena_holds_little_more_than_a_recorded_job_has_live() {
    Machine::new().memory(80 << 30).run(|_| {
        let [a] = streams();
        for (name, log) in LOGS.iter().filter(|(name, _)| !name.contains("streams")) {
            let (script, arena) = (Script::from_log(log).unwrap(), Arena::new(&device()));
            let mut slots = Vec::from_iter(script.slots.iter().map(|_| None));
            let work = |s: &Stream| {
                script.ops.iter().try_for_each(|op| {
                    let new = (!op.is_free).then(|| Buffer::<u8>::uninit(s, op.size));
                    new.transpose().map(|new| slots[op.slot as usize] = new)
                })
            };
            Graph::capture_in(&a, &arena, work).unwrap();
            let (held, live) = (arena.held_bytes(), script.peak_live);
            println!(
                "{name}: {} MiB live, held {:.3} times that",
                live / MIB,
                held as f64 / live as f64
            );
            assert!((live..=live + live / 10 + 32 * MIB).contains(&held), "{name}");
        }
    });
}

#[test]
fn a_full_device_gets_a_dropped_arena_back_once_its_replay_has_finished() {
    Machine::new().memory(256 * MIB).run(|sim| {
        let [a] = streams();
        let work = |s: &Stream| {
            try_fill_after(s, &mut Buffer::uninit(s, 50 * MIB)?.slice_mut(..1)?, 1, SLOW)
        };
        (0..3).for_each(|_| captured(&a, work).unwrap().0.launch(&a).unwrap());
        assert_eq!(Buffer::<u8>::uninit(&a, 200 * MIB).unwrap().len(), 200 * MIB);

        // What cannot fit anyway waits for nothing.
        let _hold = sim.hold(a.as_raw());
        captured(&a, work).unwrap().0.launch(&a).unwrap();
        assert_fails(Buffer::<u8>::uninit(&a, 300 * MIB), ErrorKind::OutOfMemory, &[]);
    });
}

#[test]
fn only_mapped_device_memory_of_the_default_resource_comes_from_an_arena() {
    let is_from_arena = |stream: &Stream| {
        let arena = Arena::new(&device());
        let (graph, x) =
            Graph::capture_in(stream, &arena, |s| Buffer::from_slice(s, &[4])).unwrap();
        graph.instantiate().unwrap().launch(stream).unwrap();
        assert_eq!(x.to_vec(stream).unwrap(), [4]);
        (arena.held_bytes() > 0, x.kind())
    };
    let mapping = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    Machine::new().run(|_| {
        let [a] = streams();
        set_default_resource(&device(), Arc::new(Counted::new(pool()))).unwrap();
        assert_eq!(is_from_arena(&a), (true, MemoryKind::Device));
        set_default_resource(&device(), Arc::new(ManagedMemory::new(&device()).unwrap())).unwrap();
        assert_eq!(is_from_arena(&a), (false, MemoryKind::Managed));
    });
    Machine::new().attribute(mapping, 0).run(|_| {
        assert_eq!(is_from_arena(&streams::<1>()[0]), (false, MemoryKind::Device));
    });
}

#[test]
fn a_warm_step_neither_pins_nor_maps_nor_waits() {
    Machine::new().run(|sim| {
        let ([a], mut steps) = (streams(), Steps::new(&device()));
        for round in 0..4 {
            sim.take_calls();
            steps.run(&a, |s| add(s, &mut Buffer::from_slice(s, &[round; 64])?, 1)).unwrap();
            let is_slow = |call: &&str| {
                ["cuMemHost", "cuMemFree", "cuMemMap", "Synchronize", "Instantiate"]
                    .iter()
                    .any(|part| call.contains(part))
            };
            assert_eq!(sim.take_calls().iter().any(is_slow), round == 0);
            a.synchronize().unwrap();
        }
    });
}

#[test]
fn a_step_that_is_one_line_sets_only_the_launches_that_have_changed() {
    Machine::new().run(|sim| {
        let ([a], mut steps) = (streams(), Steps::new(&device()));
        let mut x = Buffer::zeros(&a, 1).unwrap();
        let counts = [5, 5, 6].map(|amount| {
            sim.take_calls();
            steps
                .run(&a, |s| {
                    (0..50).try_for_each(|at| add(s, &mut x, if at % 20 == 0 { amount } else { 1 }))
                })
                .unwrap();
            let calls = sim.take_calls();
            ["cuLaunchKernel", "cuGraphExecNodeSetParams"]
                .map(|name| calls.iter().filter(|&&call| call == name).count())
        });
        assert_eq!((counts, x.get(&a, 0).unwrap()), ([[0, 0], [0, 0], [0, 3]], 3 * 47 + 3 * 16));
    });
}

#[test]
fn a_step_that_ignores_a_failed_call_is_still_ordered_for_all_its_memory() {
    Machine::new().run(|sim| {
        let ([a, b], mut steps) = (streams(), Steps::new(&device()));
        let mut buffers = [(); 20].map(|()| Buffer::<u32>::zeros(&a, 1).unwrap());
        let mut wide = Buffer::<u64>::zeros(&a, 1).unwrap();
        buffers.iter_mut().for_each(|buffer| fill_after(&b, buffer, 1, SLOW));
        sim.fail("cuMemsetD32Async", 1, CUresult::CUDA_ERROR_UNKNOWN);
        // No node, and later two, which adds up to one for each call.
        let step = |s: &Stream| {
            assert!(buffers[0].fill(s, 9).is_err());
            buffers.iter_mut().try_for_each(|buffer| add(s, buffer, 1)).and(wide.fill(s, 5))
        };
        steps.run(&a, step).unwrap();
        assert_eq!(buffers.map(|buffer| buffer.get(&b, 0).unwrap()), [2; 20]);
        assert_eq!(sim.take_calls().iter().filter(|&&call| call == "cuGraphLaunch").count(), 1);
    });
}

#[test]
fn an_old_driver_has_if_and_while_and_says_what_the_others_need() {
    Machine::new().driver_version(12, 4).run(|_| {
        let stream = device().new_stream().unwrap();
        let [mut flag, mut x] = [1, 0].map(|value| Buffer::from_slice(&stream, &[value]).unwrap());
        assert_fails(Conditional::if_else(&flag), ErrorKind::Unsupported, &["12.8"]);
        assert_fails(Conditional::switch(&flag, 1), ErrorKind::Unsupported, &["12.8"]);
        let (when, repeat) =
            (Conditional::when(&flag).unwrap(), Conditional::repeat_while(&flag).unwrap());
        let work = |s: &Stream| {
            repeat.capture(s, |s, _| when.capture(s, |s, _| x.fill(s, 3)).and(flag.fill(s, 0)))
        };
        Steps::new(&device()).run(&stream, work).unwrap();
        assert_eq!(x.to_vec(&stream).unwrap(), [3]);
    });
}

#[test]
fn no_part_of_another_device_gets_into_a_graph() {
    Machine::new().devices(2).run(|_| {
        let ([a], other) = (streams(), Device::open(1).unwrap());
        let (b, event) = (other.new_stream().unwrap(), other.new_event().unwrap());
        let (mut far, far_graph) = (Buffer::zeros(&b, 1).unwrap(), Graph::new(&other).unwrap());
        let (mut graph, ()) = Graph::capture(&a, |s| {
            assert_fails(b.follow(s), ErrorKind::Capture, &["other devices"]);
            assert_fails(far_graph.embed(s), ErrorKind::InvalidArgument, &["device 1"]);
            Ok(())
        })
        .unwrap();
        let results = [
            graph.add(Task::fill(&mut far, 1).unwrap(), &[]).map(drop),
            graph.add(Task::record(&event), &[]).map(drop),
            graph.add(Task::child(&far_graph).unwrap(), &[]).map(drop),
            graph.add_conditional(&Conditional::when(&far).unwrap(), &[], |_, _| Ok(())).map(drop),
            graph.instantiate().unwrap().update(&far_graph),
            Graph::capture_in(&a, &Arena::new(&other), |_| Ok(())).map(drop),
            Steps::new(&other).run(&a, |_| Ok(())),
        ];
        for result in results {
            assert_fails(result, ErrorKind::InvalidArgument, &["device 0", "device 1"]);
        }
    });
}

/// Uses most of what graphs have, and returns a sum that is 116 if all of it has run in order.
fn tour([a, b]: &[Stream; 2], pool: &cuda_core::Pool) -> Result<u32> {
    let mut x = Buffer::from_slice_in(a, &[1], pool.clone())?;
    let when = Conditional::when(&x)?;
    let mut work = |s: &Stream| {
        b.follow(s)?;
        let mut temporary = Buffer::from_slice(b, &[0])?;
        temporary.copy_from(b, &x)?;
        when.capture(s, |s, _| add(s, &mut temporary, 1))?;
        x.copy_from(b, &temporary)?;
        s.host_callback(|| {})
    };
    let mut steps = Steps::new(a.device());
    steps.run(a, &mut work)?;
    let (mut graph, ()) = Graph::capture(a, &mut work)?;
    let mut child = Graph::new(a.device())?;
    let launch = cuda_core::Launch::new(one_thread()).priority(0);
    // SAFETY: the kernel touches one value.
    child.add(unsafe { Task::kernel(&KERNELS.add, launch, (&mut x, 55, 1)) }?, &[])?;
    graph.add_conditional(&when, &[], |graph, _| graph.add(Task::child(&child)?, &[]).map(drop))?;
    graph.instantiate()?.launch(b)?;
    child.try_clone()?.instantiate()?.launch(a)?;
    (1..=2).try_for_each(|n| steps.run(a, |s| add(s, &mut x, n).and(s.host_callback(|| {}))))?;
    x.get(a, 0)
}

#[test]
fn any_failed_call_gives_an_error_or_the_right_result_and_leaves_the_streams_usable() {
    Machine::new().run(|sim| {
        let (streams, pool) = (streams(), pool());
        device().make_current().unwrap();
        assert_eq!(tour(&streams, &pool).unwrap(), 116);
        let mut errors = 0;
        for nth in 1.. {
            sim.take_calls();
            sim.fail_any(nth, CUresult::CUDA_ERROR_UNKNOWN);
            let (outcome, calls) = (tour(&streams, &pool), sim.take_calls());
            let Some(call) = calls.get(nth - 1) else { break };
            errors += usize::from(outcome.is_err());
            assert!(
                outcome.as_ref().is_err() || outcome.as_ref().is_ok_and(|&sum| sum == 116),
                "call {nth}, {call}"
            );
            let idle = streams.iter().try_for_each(Stream::synchronize).and(device().synchronize());
            assert_eq!(
                (idle.map_err(|e| e.to_string()), sim.take_reports()),
                (Ok(()), vec![]),
                "call {nth}, {call}"
            );
            assert_eq!(pool.statistics().live_bytes, 0, "call {nth}, {call}");
        }
        assert!(errors > 100);
    });
}
