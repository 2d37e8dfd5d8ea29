//! Running a test in a process of its own.

use std::ffi::OsStr;
use std::process::Command;
use std::{any, env};

const CHILD: &str = "CUDA_CORE_TEST_CHILD";
const FINISHED: &str = "the isolated test reached its end";

/// Whether this is the process that `isolated` started.
pub(crate) fn is_child() -> bool {
    env::var_os(CHILD).is_some()
}

/// Runs `test`, a closure in a test function, in a new process that has these variables too.
pub(crate) fn isolated<F: FnOnce()>(variables: &[(&str, &OsStr)], test: F) {
    if is_child() {
        test();
        return println!("{FINISHED}");
    }
    let (_crate, path) = any::type_name::<F>().split_once("::").unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args([
            "--exact",
            path.trim_end_matches("::{{closure}}"),
            "--include-ignored",
            "--nocapture",
        ])
        .env(CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success() && out.contains(FINISHED), "{}\n{out}\n{err}", output.status);
}
