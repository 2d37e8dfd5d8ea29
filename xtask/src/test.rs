//! `cargo xtask test`.

use std::ffi::OsStr;
use std::{env, fs};

use anyhow::Result;

use crate::command::{self, root};
use crate::setup::{self, Machine};
use crate::simulator::{self, DRIVER};

/// The tests that run on any driver.
const ON_ANY_DRIVER: &str = "test --workspace --test suite --test agreement --test replay \
    --test soak -- --include-ignored --skip on_the_simulator::";

pub(crate) fn run() -> Result<()> {
    let machine = setup::for_tests()?;
    // An image from before a change to the compiler layer could hide a fault in it.
    command::clear(&root().join("target/compile-cache"))?;
    command::run(machine.cargo("test --workspace --no-fail-fast").env_remove(DRIVER))?;

    for nvrtc in machine.other_nvrtcs() {
        for tests in ["--test compile", "--test suite -- building:: signatures::"] {
            let mut run = machine.cargo(&format!("test --workspace {tests}"));
            command::run(run.env_remove(DRIVER).env("CUDA_CORE_NVRTC", &nvrtc))?;
        }
    }

    // That was the laziest schedule, with the simulator linked in. This is the most eager one, with
    // the simulator loaded as any driver is.
    let library = simulator::build()?;
    let mut suite =
        machine.cargo("test --workspace --test suite -- --include-ignored --skip on_a_gpu");
    command::run(suite.env(DRIVER, &library).env("CUDA_SIM_SEED", "1"))?;
    let mut strict = machine.cargo("test --workspace --test suite");
    command::run(strict.env_remove(DRIVER).env("CUDA_SIM_STRICT", "1"))?;
    // Only a driver with a heap of its own lets the soak check the process's heap for leaks.
    let mut soak = machine.cargo("test --workspace --test soak -- --skip on_the_simulator::");
    command::run(soak.env(DRIVER, &library).env("CUDA_SIM_SEED", "1").env("SOAK_SEED", "2"))?;
    examples(&machine, library.as_ref())?;
    command::run(&mut command::cargo("test --package xtask --features upkeep"))?;

    if !machine.has_gpu {
        println!("All that the simulator can run has passed. There is no GPU for the rest.");
        return Ok(());
    }
    let driver =
        env::var_os(DRIVER).filter(|file| !file.is_empty()).unwrap_or("libcuda.so.1".into());
    command::run(machine.cargo(ON_ANY_DRIVER).env(DRIVER, &driver))?;
    examples(&machine, &driver)
}

fn examples(machine: &Machine, driver: &OsStr) -> Result<()> {
    let mut skipped = Vec::new();
    for example in fs::read_dir(root().join("cuda-core/examples"))? {
        let name = example?.path().with_extension("");
        // With no package named, the features are those of the tests, so nothing is built again.
        let mut run = machine.cargo("run --example");
        run.args(name.file_name()).env(DRIVER, driver).env("CUDA_SIM_DEVICES", "4");
        if !command::run_example(&mut run)? {
            skipped.extend(name.file_name().map(|name| name.to_string_lossy().into_owned()));
        }
    }
    if !skipped.is_empty() {
        println!("Skipped the examples that need more of the machine: {}.", skipped.join(", "));
    }
    python_extension(machine, driver)
}

fn python_extension(machine: &Machine, driver: &OsStr) -> Result<()> {
    // With the tests' features, little is built again.
    let built = command::build("--workspace --lib --tests")?;
    let folder = root().join("target/python");
    fs::create_dir_all(&folder)?;
    fs::copy(command::library(&built, "librust_kernels.so")?, folder.join("rust_kernels.so"))?;
    let tests = command::program("python3", "-B examples/python/tests/test_extension.py");
    let mut tests = machine.with_nvrtc(tests);
    command::run(tests.env("PYTHONPATH", folder).env(DRIVER, driver))
}
