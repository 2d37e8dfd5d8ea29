//! `cargo xtask demo`: runs the demo on the GPU, or on the simulator if there is no GPU.

use anyhow::Result;

use crate::{command, setup, simulator};

pub(crate) fn run() -> Result<()> {
    let machine = setup::for_programs()?;
    let mut demo = machine.cargo("run --example demo");
    if !machine.has_gpu {
        demo.env(simulator::DRIVER_VARIABLE, simulator::build(&machine)?);
        println!("There is no GPU, so the demo runs on the simulator, which checks it for races.");
    }
    command::run(&mut demo)
}
