//! Checks graphs, arenas and steps: their memory, their driver calls, and their behaviour on
//! unusual machines and when calls fail.

use std::sync::Arc;

use cuda_core::adaptors::Counted;
use cuda_core::{
    Arena, Buffer, Conditional, Device, ErrorKind, Graph, Launch, ManagedMemory, MemoryKind, Pool,
    Result, Steps, Stream, Task, set_default_resource,
};
use cuda_sim::{CUdevice_attribute, Machine};

use crate::errors::assert_fails;
use crate::fixture::*;
use crate::helpers::{INJECTED, count_calls};
use crate::logs::{LOGS, Script};

#[test]
fn an_arena_holds_little_more_than_the_peak_live_bytes_of_each_log() {
    Machine::new().memory(80 << 30).run(|_| {
        let [stream] = streams();
        let single_stream_logs = LOGS.iter().filter(|(name, _)| !name.contains("streams"));
        for (name, log) in single_stream_logs {
            let script = Script::from_log(log).unwrap();
            let arena = Arena::new(&device());
            let mut slots = Vec::from_iter(script.slots.iter().map(|_| None));
            let replay_log = |stream: &Stream| {
                for op in &script.ops {
                    slots[op.slot as usize] = if op.is_free {
                        None
                    } else {
                        Some(Buffer::<u8>::uninit(stream, op.size)?)
                    };
                }
                Ok(())
            };
            Graph::capture_in(&stream, &arena, replay_log).unwrap();

            let held = arena.held_bytes();
            let live = script.peak_live;
            let ratio = held as f64 / live as f64;
            println!("{name}: {} MiB live, held {ratio:.3} times that", live / MIB);
            assert!((live..=live + live / 10 + 32 * MIB).contains(&held), "{name}");
        }
    });
}

#[test]
fn a_full_device_gets_a_dropped_arena_back_once_its_replay_has_finished() {
    Machine::new().memory(256 * MIB).run(|sim| {
        let [stream] = streams();
        // Captures slow work on a temporary of 200 MiB, launches it, and drops the graph at once.
        let launch_and_drop_graph = || {
            let work = |stream: &Stream| {
                let mut temporary = Buffer::<u32>::uninit(stream, 50 * MIB)?;
                try_fill_after(stream, &mut temporary.slice_mut(..1)?, 1, SLOW)
            };
            let (executable, ()) = captured(&stream, work).unwrap();
            executable.launch(&stream).unwrap();
        };
        for _ in 0..3 {
            launch_and_drop_graph();
        }
        assert_eq!(Buffer::<u8>::uninit(&stream, 200 * MIB).unwrap().len(), 200 * MIB);

        // A request that can never fit fails at once. Waiting for the held stream would hang.
        let _hold = sim.hold(stream.as_raw());
        launch_and_drop_graph();
        assert_fails(Buffer::<u8>::uninit(&stream, 300 * MIB), ErrorKind::OutOfMemory, &[]);
    });
}

#[test]
fn a_capture_uses_its_arena_only_for_device_memory_on_a_device_with_virtual_memory() {
    // Allocates from the default resource in a capture. Returns whether the buffer came from the
    // arena, and its kind of memory.
    let allocate_in_capture = |stream: &Stream| {
        let arena = Arena::new(&device());
        let (graph, x) =
            Graph::capture_in(stream, &arena, |stream| Buffer::from_slice(stream, &[4])).unwrap();
        graph.instantiate().unwrap().launch(stream).unwrap();
        assert_eq!(x.to_vec(stream).unwrap(), [4]);
        (arena.held_bytes() > 0, x.kind())
    };
    Machine::new().run(|_| {
        let [stream] = streams();
        set_default_resource(&device(), Arc::new(Counted::new(pool()))).unwrap();
        assert_eq!(allocate_in_capture(&stream), (true, MemoryKind::Device));
        set_default_resource(&device(), Arc::new(ManagedMemory::new(&device()).unwrap())).unwrap();
        assert_eq!(allocate_in_capture(&stream), (false, MemoryKind::Managed));
    });
    let virtual_memory =
        CUdevice_attribute::CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
    Machine::new().attribute(virtual_memory, 0).run(|_| {
        let [stream] = streams();
        assert_eq!(allocate_in_capture(&stream), (false, MemoryKind::Device));
    });
}

#[test]
fn only_the_first_run_of_a_step_pins_maps_instantiates_or_waits() {
    const SLOW_CALLS: [&str; 5] =
        ["cuMemHost", "cuMemFree", "cuMemMap", "Synchronize", "Instantiate"];
    let is_slow = |call: &&str| SLOW_CALLS.iter().any(|part| call.contains(part));
    Machine::new().run(|sim| {
        let [stream] = streams();
        let mut steps = Steps::new(&device());
        for round in 0..4 {
            sim.take_calls();
            let step = |s: &Stream| add(s, &mut Buffer::from_slice(s, &[round; 64])?, 1);
            steps.run(&stream, step).unwrap();
            assert_eq!(sim.take_calls().iter().any(is_slow), round == 0);
            stream.synchronize().unwrap();
        }
    });
}

#[test]
fn a_step_updates_only_the_launches_that_have_changed() {
    Machine::new().run(|sim| {
        let [stream] = streams();
        let mut steps = Steps::new(&device());
        let mut x = Buffer::zeros(&stream, 1).unwrap();
        // Of the step's 50 launches, 3 add `amount` and the other 47 add 1.
        for (amount, expected_updates) in [(5, 0), (5, 0), (6, 3)] {
            sim.take_calls();
            let step = |stream: &Stream| {
                for index in 0..50 {
                    add(stream, &mut x, if index % 20 == 0 { amount } else { 1 })?;
                }
                Ok(())
            };
            steps.run(&stream, step).unwrap();
            let calls = sim.take_calls();
            assert_eq!(count_calls(&calls, "cuLaunchKernel"), 0);
            assert_eq!(count_calls(&calls, "cuGraphExecNodeSetParams"), expected_updates);
        }
        assert_eq!(x.get(&stream, 0).unwrap(), 3 * 47 + 3 * (5 + 5 + 6));
    });
}

#[test]
fn a_step_that_ignores_a_failed_call_still_waits_for_all_of_its_memory() {
    Machine::new().run(|sim| {
        let [stream, other] = streams();
        let mut steps = Steps::new(&device());
        let mut buffers = [(); 20].map(|()| Buffer::<u32>::zeros(&stream, 1).unwrap());
        let mut wide = Buffer::<u64>::zeros(&stream, 1).unwrap();
        for buffer in &mut buffers {
            fill_after(&other, buffer, 1, SLOW);
        }
        sim.fail("cuMemsetD32Async", 1, INJECTED);
        // The failed fill adds no node and the 64-bit fill adds two. So the graph has as many nodes
        // as the step has calls, although they do not correspond one to one.
        let step = |stream: &Stream| {
            assert!(buffers[0].fill(stream, 9).is_err());
            for buffer in &mut buffers {
                add(stream, buffer, 1)?;
            }
            wide.fill(stream, 5)
        };
        steps.run(&stream, step).unwrap();
        assert_eq!(buffers.map(|buffer| buffer.get(&other, 0).unwrap()), [2; 20]);
        assert_eq!(count_calls(&sim.take_calls(), "cuGraphLaunch"), 1);
    });
}

#[test]
fn an_old_driver_runs_if_and_while_and_names_the_version_that_other_conditionals_need() {
    Machine::new().driver_version(12, 4).run(|_| {
        let stream = device().new_stream().unwrap();
        let mut flag = Buffer::from_slice(&stream, &[1]).unwrap();
        let mut x = Buffer::from_slice(&stream, &[0u32]).unwrap();
        assert_fails(Conditional::if_else(&flag), ErrorKind::Unsupported, &["12.8"]);
        assert_fails(Conditional::switch(&flag, 1), ErrorKind::Unsupported, &["12.8"]);

        let when = Conditional::when(&flag).unwrap();
        let repeat = Conditional::repeat_while(&flag).unwrap();
        let step = |stream: &Stream| {
            repeat.capture(stream, |stream, _| {
                when.capture(stream, |stream, _| x.fill(stream, 3))?;
                flag.fill(stream, 0)
            })
        };
        Steps::new(&device()).run(&stream, step).unwrap();
        assert_eq!(x.to_vec(&stream).unwrap(), [3]);
    });
}

#[test]
fn a_graph_rejects_everything_that_belongs_to_another_device() {
    Machine::new().devices(2).run(|_| {
        let [stream] = streams();
        let other_device = Device::open(1).unwrap();
        let other_stream = other_device.new_stream().unwrap();
        let other_event = other_device.new_event().unwrap();
        let mut other_buffer = Buffer::zeros(&other_stream, 1).unwrap();
        let other_graph = Graph::new(&other_device).unwrap();
        let (mut graph, ()) = Graph::capture(&stream, |stream| {
            assert_fails(other_stream.follow(stream), ErrorKind::Capture, &["other devices"]);
            assert_fails(other_graph.embed(stream), ErrorKind::InvalidArgument, &["device 1"]);
            Ok(())
        })
        .unwrap();
        let results = [
            graph.add(Task::fill(&mut other_buffer, 1).unwrap(), &[]).map(drop),
            graph.add(Task::record(&other_event), &[]).map(drop),
            graph.add(Task::child(&other_graph).unwrap(), &[]).map(drop),
            graph
                .add_conditional(&Conditional::when(&other_buffer).unwrap(), &[], |_, _| Ok(()))
                .map(drop),
            graph.instantiate().unwrap().update(&other_graph),
            Graph::capture_in(&stream, &Arena::new(&other_device), |_| Ok(())).map(drop),
            Steps::new(&other_device).run(&stream, |_| Ok(())),
        ];
        for result in results {
            assert_fails(result, ErrorKind::InvalidArgument, &["device 0", "device 1"]);
        }
    });
}

/// What [`use_most_graph_features`] returns if all of its work has run in order.
const EXPECTED_SUM: u32 = 1 + 1 + (1 + 55) + 55 + (1 + 2);

/// Adds to a value that starts at 1 through steps, captures, forks, conditionals, child graphs and
/// clones, and returns the sum.
fn use_most_graph_features([a, b]: &[Stream; 2], pool: &Pool) -> Result<u32> {
    let mut x = Buffer::from_slice_in(a, &[1], pool.clone())?;
    let when = Conditional::when(&x)?;
    let mut add_one = |stream: &Stream| {
        b.follow(stream)?;
        let mut temporary = Buffer::from_slice(b, &[0])?;
        temporary.copy_from(b, &x)?;
        when.capture(stream, |stream, _| add(stream, &mut temporary, 1))?;
        x.copy_from(b, &temporary)?;
        stream.host_callback(|| {})
    };

    // A step adds 1.
    let mut steps = Steps::new(a.device());
    steps.run(a, &mut add_one)?;

    // A captured graph adds 1, and its child graph adds 55.
    let (mut graph, ()) = Graph::capture(a, &mut add_one)?;
    let mut child = Graph::new(a.device())?;
    let launch = Launch::new(one_thread()).priority(0);
    // SAFETY: the kernel touches one value.
    child.add(unsafe { Task::kernel(&KERNELS.add, launch, (&mut x, 55, 1)) }?, &[])?;
    graph.add_conditional(&when, &[], |body, _| body.add(Task::child(&child)?, &[]).map(drop))?;
    graph.instantiate()?.launch(b)?;

    // A clone of the child adds 55.
    child.try_clone()?.instantiate()?.launch(a)?;

    // Two steps of the same topology add 1 and 2.
    for amount in [1, 2] {
        steps.run(a, |stream| {
            // The callback is queued even if the launch has failed.
            let launched = add(stream, &mut x, amount);
            launched.and(stream.host_callback(|| {}))
        })?;
    }
    x.get(a, 0)
}

#[test]
fn any_failed_call_gives_an_error_or_the_right_result_and_leaves_the_streams_usable() {
    Machine::new().run(|sim| {
        let streams = streams();
        let pool = pool();
        device().make_current().unwrap();
        assert_eq!(use_most_graph_features(&streams, &pool).unwrap(), EXPECTED_SUM);
        let mut errors = 0;
        for nth in 1.. {
            sim.take_calls();
            sim.fail_any(nth, INJECTED);
            let outcome = use_most_graph_features(&streams, &pool);
            let calls = sim.take_calls();
            // Once the work ends before the failure, every call has had its turn.
            let Some(call) = calls.get(nth - 1) else { break };
            let failure = format!("call {nth}, {call}");
            match outcome {
                Ok(sum) => assert_eq!(sum, EXPECTED_SUM, "{failure}"),
                Err(_) => errors += 1,
            }
            for stream in &streams {
                stream.synchronize().expect(&failure);
            }
            device().synchronize().expect(&failure);
            assert_eq!(sim.take_reports(), [], "{failure}");
            assert_eq!(pool.statistics().live_bytes, 0, "{failure}");
        }
        assert!(errors > 100);
    });
}
