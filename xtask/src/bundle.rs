//! `cargo xtask bundle`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, ensure};

use crate::command::{build, root};
use crate::peers;

const MOST_BYTES: u64 = 56 << 20;

/// The tests that are left out use no GPU.
const BUILD: &str = "--release --package cuda-core-rs --package cuda-nvrtc --package cuda-sim \
    --package cuda-mem --test suite --test agreement --test compile --test replay --examples \
    --bin cuda-doctor --bench peers";

pub(crate) fn run() -> Result<()> {
    let messages = build(BUILD)?;
    let bundle = root().join("target/bundle");
    if bundle.exists() {
        fs::remove_dir_all(&bundle)?;
    }

    let mut bytes = 0;
    for message in messages {
        let Some(executable) = message["executable"].as_str() else { continue };
        let target = &message["target"];
        let folder = bundle.join(target["kind"][0].as_str().context("a target has no kind")?);
        fs::create_dir_all(&folder)?;
        bytes += fs::copy(executable, folder.join(target["name"].as_str().context("no name")?))?;
    }
    peers::add_to(&bundle.join("peers"))?;
    for file in fs::read_dir(bundle.join("peers"))? {
        bytes += file?.metadata()?.len();
    }
    fs::write(bundle.join("run"), include_str!("bundle.sh"))?;
    fs::set_permissions(bundle.join("run"), fs::Permissions::from_mode(0o755))?;

    let size = format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
    ensure!(bytes < MOST_BYTES, "the bundle has {size}, and may have {}", MOST_BYTES >> 20);
    println!("Wrote {} ({size}). Copy it to a GPU machine and start its `run`.", bundle.display());
    Ok(())
}
