//! `cargo xtask test`.

use std::fs;

use anyhow::Result;

use crate::command::{self, root};
use crate::setup;

pub(crate) fn run() -> Result<()> {
    let machine = setup::for_tests()?;
    command::run(&mut machine.cargo("test --workspace --no-fail-fast"))?;
    if !machine.has_gpu {
        println!(
            "There is no GPU, so the tests marked `needs a GPU` and the examples were skipped."
        );
        return Ok(());
    }

    // One at a time, since they hold streams back and fill the device.
    command::run(&mut machine.cargo("test --workspace --tests -- --ignored --test-threads=1"))?;
    for example in fs::read_dir(root().join("cuda-core/examples"))? {
        let name = example?.path().with_extension("");
        command::run(machine.cargo("run --package cuda-core-rs --example").args(name.file_name()))?;
    }
    Ok(())
}
