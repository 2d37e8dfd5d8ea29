//! Checks which driver calls a long step makes, on ordinary machines and on unusual ones.

use cuda_core::sys::driver as sys;
use cuda_core::{Buffer, DeviceSlice, Launch, Result, Steps, Stream};
use cuda_sim::{CUdevice_attribute, CUresult, Machine, Sim};

use crate::fixture::*;
use crate::helpers::count_calls;

const LAUNCHES: u32 = 60;
const ROUNDS: u32 = 14;
/// What [`run_rounds`] adds to the one element, if each launch adds the number of its round.
const SUM: u32 = LAUNCHES * ROUNDS * (ROUNDS - 1) / 2;

/// Runs steps of `LAUNCHES` calls of `launch`, which gets the call's index and the round. Returns
/// how many nodes the last step has set from the host, and how many launches it has had captured.
fn run_rounds(
    sim: &Sim,
    mut steps: Steps,
    launch: impl Fn(&Stream, &mut DeviceSlice<u32>, u32, u32) -> Result<()>,
) -> [usize; 2] {
    let [stream] = streams();
    let mut x = Buffer::zeros(&stream, 1).unwrap();
    for round in 0..ROUNDS {
        stream.synchronize().unwrap();
        sim.take_calls();
        let step = |s: &Stream| (0..LAUNCHES).try_for_each(|index| launch(s, &mut x, index, round));
        steps.run(&stream, step).unwrap();
    }
    let calls = sim.take_calls();
    assert_eq!(count_calls(&calls, "cuGraphExecUpdate"), 0);
    assert_eq!((x.get(&stream, 0).unwrap(), steps.statistics().instantiations), (SUM, 1));
    ["cuGraphExecNodeSetParams", "cuLaunchKernel"].map(|name| count_calls(&calls, name))
}

fn add_with(stream: &Stream, launch: Launch, x: &mut DeviceSlice<u32>, amount: u32) -> Result<()> {
    // SAFETY: one thread changes the one element. The simulator starts no launch early.
    unsafe { KERNELS.add.launch(stream, launch, (x, amount, 1)) }
}

#[test]
fn the_host_sets_one_node_for_all_launches_with_options_forks_or_in_parallel() {
    Machine::new().run(|sim| {
        let new_steps = || Steps::new(&device());
        let plain = |s: &Stream, x: &mut DeviceSlice<u32>, _, round| add(s, x, round);
        assert_eq!(run_rounds(sim, new_steps(), plain), [1, 0]);
        assert_eq!(run_rounds(sim, new_steps().parallel(), plain), [1, 0]);

        let with_options = |s: &Stream, x: &mut DeviceSlice<u32>, _, round| {
            add_with(s, Launch::new(one_thread()).programmatic().priority(0), x, round)
        };
        assert_eq!(run_rounds(sim, new_steps(), with_options), [1, 0]);

        let [side] = streams();
        let with_forks = |s: &Stream, x: &mut DeviceSlice<u32>, index, round| {
            if index == 0 {
                side.follow(s)?;
            }
            add(if index % 7 < 2 { &side } else { s }, x, round)
        };
        assert_eq!(run_rounds(sim, new_steps(), with_forks), [1, 0]);
    });
}

#[test]
fn only_a_foreign_kernel_is_captured_and_set_by_itself() {
    Machine::new().run(|sim| {
        let launch = |s: &Stream, x: &mut DeviceSlice<u32>, index, mut round: u32| {
            if index != 30 {
                return add(s, x, round);
            }
            s.with_raw(x, |stream, mut x| {
                let mut len = 1u32;
                let mut arguments =
                    [(&raw mut x).cast(), (&raw mut round).cast(), (&raw mut len).cast()];
                let (function, arguments) = (KERNELS.add.as_raw(), arguments.as_mut_ptr());
                let extra = std::ptr::null_mut();
                // SAFETY: the arguments match the kernel, whose one thread changes the one element.
                unsafe {
                    sys::cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, stream, arguments, extra)
                }
            })?
        };
        assert_eq!(run_rounds(sim, Steps::new(&device()), launch), [2, 1]);
    });
}

#[test]
fn the_host_sets_every_launch_if_the_driver_has_no_device_updates() {
    for refused in ["cuGraphKernelNodeSetAttribute", "cuModuleLoadDataEx"] {
        Machine::new().run(|sim| {
            let [_loads_the_kernels] = streams();
            sim.fail(refused, 1, CUresult::CUDA_ERROR_NOT_SUPPORTED);
            let calls = run_rounds(sim, Steps::new(&device()), |s, x, _, round| add(s, x, round));
            assert_eq!(calls, [LAUNCHES as usize, 0]);
        });
    }
}

#[test]
fn a_programmatic_launch_has_plain_edges_on_a_device_that_cannot_start_it_early() {
    let major = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    for (capability, dashed_edges) in [(8, 0), (9, 1)] {
        Machine::new().attribute(major, capability).run(|_| {
            let [stream] = streams();
            let mut x = Buffer::zeros(&stream, 1).unwrap();
            let mut work = |s: &Stream| {
                (0..2).try_for_each(|_| {
                    add_with(s, Launch::new(one_thread()).programmatic(), &mut x, 1)
                })
            };
            let mut steps = Steps::new(&device());
            let graph = cuda_core::Graph::capture(&stream, &mut work).unwrap().0;
            for dot in [steps.to_dot(&stream, &mut work).unwrap(), graph.to_dot().unwrap()] {
                assert_eq!(dot.matches("->").count(), 1);
                assert_eq!(dot.matches("dashed").count(), dashed_edges);
            }
            steps.run(&stream, work).unwrap();
            assert_eq!(x.get(&stream, 0).unwrap(), 2);
        });
    }
}
