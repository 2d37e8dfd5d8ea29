//! Running part of a test in a process of its own.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::{env, io, process, thread};

/// In a new process: which of its test's calls of `isolate` it is there for.
const CALL: &str = "CUDA_SIM_ISOLATED_CALL";
const FINISHED: &str = "[the isolated part of the test reached its end]";

thread_local! {
    /// How many calls this thread's test has made, or None inside one.
    static CALLS: Cell<Option<u32>> = const { Cell::new(Some(0)) };
}

/// Runs `part` of a test in a new process, which has these environment `variables` too. That is for
/// what a process can do only once, such as choosing a driver or faulting a context. Blocks until
/// that process has ended.
///
/// The new process runs the same test up to this call, leaving out the earlier isolated parts, and
/// exits after `part`. So call it on the test's own thread, and do not use CUDA before it.
///
/// # Panics
///
/// If the process fails, with all that it printed. Also inside another isolated part.
#[track_caller]
pub fn isolate(variables: &[(&str, &OsStr)], part: impl FnOnce()) {
    let call = CALLS.get().expect("a part of a test that is isolated cannot isolate another");
    CALLS.set(Some(call + 1));
    match env::var(CALL) {
        Ok(wanted) if wanted != call.to_string() => {}
        Ok(_) => {
            CALLS.set(None);
            // The harness must not see the panic, or it would pass a test that expects one.
            if catch_unwind(AssertUnwindSafe(part)).is_err() {
                process::exit(101);
            }
            writeln!(io::stdout(), "{FINISHED}").expect("the parent reads the output");
            process::exit(0);
        }
        Err(_) => start(call, variables),
    }
}

#[track_caller]
fn start(call: u32, variables: &[(&str, &OsStr)]) {
    let mut command = Command::new(env::current_exe().expect("the test knows its own file"));
    // The test harness names each thread after its test. A doc test runs on the main thread.
    match thread::current().name() {
        Some("main") => command.args(env::args_os().skip(1)),
        Some(test) => command.args(["--exact", test, "--include-ignored", "--nocapture"]),
        None => panic!("only the test's own thread can start an isolated part"),
    };
    command.env(CALL, call.to_string()).envs(variables.iter().copied()).stdin(Stdio::null());
    let output = command.output().expect("the test can start itself");
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    print!("{}", out.replace(FINISHED, ""));
    eprint!("{err}");
    assert!(output.status.success(), "the test's own process failed ({}):\n{err}", output.status);
    assert!(out.contains(FINISHED), "the test's own process ended before the test did");
}
