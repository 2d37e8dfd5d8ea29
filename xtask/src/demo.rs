//! `cargo xtask demo`.

use anyhow::Result;

use crate::{command, setup};

pub(crate) fn run() -> Result<()> {
    command::run(&mut setup::for_programs()?.cargo("run --package cuda-core-rs --example demo"))
}
