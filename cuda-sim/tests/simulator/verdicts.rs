//! How a process on the simulator starts and ends, as seen from outside it.

use std::collections::BTreeSet;
use std::process::Command;

use cuda_sim::Machine;

use crate::raw::*;

const PROGRAM: &str = "CUDA_SIM_TEST_PROGRAM";

fn execute(program: &str) {
    cuda_sim::init();
    open(0);
    let (streams, x) = (streams::<2>(), allocate(16));
    match program {
        "race" => streams.into_iter().for_each(|stream| fill(stream, x, 1)),
        "unmodelled" => assert_eq!(code!(cuTexObjectDestroy(0)), "NOT_SUPPORTED"),
        "schedule" => {
            let kernels = [0, 1]
                .map(|bit| Kernel::new(&format!("atomicOr(p + 1, {bit}u << atomicAdd(p, 1));")));
            fill(streams[0], x, 0);
            ok!(cuCtxSynchronize());
            (0..32).for_each(|at| kernels[at % 2].launch(streams[at % 2], 1, x));
            ok!(cuCtxSynchronize());
            eprint!("{:032b}", read(streams[0], x)[1]);
        }
        _ => eprint!(
            "{} {} {}",
            made!(cuDeviceGetCount()),
            made!(cuDeviceTotalMem_v2(0)),
            made!(cuDriverGetVersion())
        ),
    }
}

/// Executes `program` in a new process. Returns its exit status and its standard error.
fn run(program: &str, variables: &[(&str, &str)]) -> (i32, String) {
    if let Ok(program) = std::env::var(PROGRAM) {
        execute(&program);
        std::process::exit(0);
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .env_remove("CUDA_CORE_DRIVER")
        .env(PROGRAM, program)
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[track_caller]
fn assert_ends(outcome: (i32, String), status: i32, words: &str) {
    assert!(outcome.0 == status && outcome.1.contains(words), "{outcome:?}");
}

#[test]
fn a_race_in_work_that_nobody_waited_for_fails_the_process() {
    assert_ends(run("race", &[]), 66, "cuda-sim: Race: a fill");
    assert_ends(run("race", &[("CUDA_SIM_SEED", "7")]), 66, "its seed was 7");
}

#[test]
fn leaks_fail_it_if_asked_and_an_unmodelled_call_does_not() {
    assert_ends(run("unmodelled", &[]), 0, "cuTexObjectDestroy is not modelled");
    assert_ends(run("unmodelled", &[("CUDA_SIM_LEAKS", "1")]), 66, "16 bytes of device memory");
}

#[test]
fn variables_describe_the_machine_or_are_refused() {
    let variables = [
        ("CUDA_SIM_DEVICES", "4"),
        ("CUDA_SIM_MEMORY_MIB", "2"),
        ("CUDA_SIM_DRIVER_VERSION", "12.6"),
    ];
    assert_ends(run("describe", &variables), 0, "4 2097152 12060");
    for name in ["DEVICES", "MEMORY_MIB", "DRIVER_VERSION", "SEED", "LEAKS"]
        .map(|name| format!("CUDA_SIM_{name}"))
    {
        assert_ends(
            run("describe", &[(&name, "-1")]),
            101,
            &format!("{name} is \"-1\", but must be"),
        );
    }
}

#[test]
fn a_driver_that_is_named_wins_over_init() {
    assert_ends(
        run("describe", &[("CUDA_CORE_DRIVER", "/nowhere/libcuda.so.1")]),
        101,
        "/nowhere/libcuda.so.1",
    );
}

#[test]
fn a_seed_replays_its_schedule_and_others_differ() {
    let [first, again] = [(); 2]
        .map(|()| ["0", "2", "3", "4"].map(|seed| run("schedule", &[("CUDA_SIM_SEED", seed)])));
    assert_eq!(first, again);
    assert_eq!(BTreeSet::from(first).len(), 4);
}

#[test]
#[should_panic = "the simulator reported"]
fn a_report_that_is_not_taken_fails_its_test() {
    Machine::new().run(|_| {
        open(0);
        let x = allocate(16);
        streams::<2>().into_iter().for_each(|stream| fill(stream, x, 1));
    });
}

#[test]
#[should_panic = "ended before the test did"]
fn a_part_that_exits_early_does_not_pass() {
    cuda_sim::isolate(&[], || std::process::exit(0));
}

#[test]
#[should_panic = "the second part"]
fn each_isolated_part_runs() {
    cuda_sim::isolate(&[], || {});
    cuda_sim::isolate(&[], || panic!("the second part"));
}
