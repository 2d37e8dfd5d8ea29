//! This library beside raw driver calls and cudarc. `docs/performance.md` has the method.
//!
//! A name on the command line picks contests. `BENCH_JSON` names a file for the figures.

mod contest;
mod launch;
mod overlap;
mod peer;

use std::time::Duration;
use std::{env, fs};

use criterion::Criterion;
use cuda_core::{Device, Image, Module, Program, driver_version};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The device and the kernels, which all contestants share.
struct Arena {
    device: Device,
    image: Image,
    module: Module,
}

fn main() -> Result<()> {
    let device = Device::open(0)?;
    device.make_current()?;
    let image = Program::new(include_str!("kernels.cu")).to_ptx(device.arch())?;
    let arena = Arena { module: Module::load(&device, &image)?, device, image };

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(4))
        .sample_size(20)
        .configure_from_args();
    let contests = [
        launch::launch,
        launch::allocate_launch_drop,
        launch::allocate_drop,
        overlap::double_buffering,
    ];
    let mut rows = Vec::new();
    for contest in contests {
        rows.extend(contest(&arena, &mut criterion)?);
    }

    let (gpu, (major, minor)) = (&arena.device.properties().name, driver_version()?);
    println!("\n{gpu}, driver for CUDA {major}.{minor}");
    contest::print(&rows);
    if let Some(file) = env::var_os("BENCH_JSON") {
        let rows = Vec::from_iter(rows.iter().map(contest::Row::to_json));
        let all =
            serde_json::json!({ "gpu": gpu, "driver": format!("{major}.{minor}"), "rows": rows });
        fs::write(file, format!("{all:#}\n"))?;
    }
    Ok(())
}
