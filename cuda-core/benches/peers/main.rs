//! This library beside raw driver calls, cudarc and other allocators. `docs/performance.md` has the
//! method.
//!
//! A part of a name on the command line picks contests, and `|` separates several.
//! `BENCH_JSON` names a file for the figures.

mod allocators;
mod awaiting;
mod compiling;
mod contest;
mod copies;
mod graphs;
mod growth;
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

type Contest = fn(&'static str, &Arena, &mut Criterion) -> Result<Vec<contest::Row>>;

const CONTESTS: [(&str, Contest); 18] = [
    ("launch", launch::launch),
    ("allocate-launch-drop", launch::allocate_launch_drop),
    ("allocate-drop", launch::allocate_drop),
    ("double-buffering", overlap::double_buffering),
    ("await-wake", awaiting::wake_up),
    ("await-cpu", awaiting::processor_time),
    ("pool-copy", allocators::copy_speed),
    ("pool-overlap", allocators::independent_streams),
    ("copy-1GiB", copies::large),
    ("copy-by-size", copies::by_size),
    ("copy-batch", copies::batched),
    ("pin", copies::pinning),
    ("grow-16GiB", growth::grow),
    ("graph-replay", graphs::replay),
    ("graph-steps", graphs::steps),
    ("compile-start", compiling::start_up),
    ("compile-miss", compiling::miss),
    ("compile-8-threads", compiling::parallel),
];

fn main() -> Result<()> {
    if let Ok(library) = env::var(compiling::SERVE) {
        return compiling::serve(&library);
    }
    let device = Device::open(0)?;
    device.make_current()?;
    let image = Program::new(include_str!("kernels.cu")).to_ptx(device.arch())?;
    let arena = Arena { module: Module::load(&device, &image)?, device, image };

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_secs(1))
        .measurement_time(Duration::from_secs(4))
        .sample_size(20)
        .configure_from_args();
    let filter = env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let is_picked = |name: &str| filter.split('|').any(|part| name.contains(part));
    let mut rows = Vec::new();
    for (name, contest) in CONTESTS.into_iter().filter(|(name, _)| is_picked(name)) {
        rows.extend(contest(name, &arena, &mut criterion)?);
    }
    let works = allocators::run(&arena, &is_picked)?;

    let (gpu, (major, minor)) = (&arena.device.properties().name, driver_version()?);
    println!("\n{gpu}, driver for CUDA {major}.{minor}");
    contest::print(&rows);
    if !works.is_empty() {
        allocators::print(&works);
    }
    if let Some(file) = env::var_os("BENCH_JSON") {
        let rows = Vec::from_iter(rows.iter().map(contest::Row::to_json));
        let works = Vec::from_iter(works.iter().map(allocators::Row::to_json));
        let driver = format!("{major}.{minor}");
        let all =
            serde_json::json!({ "gpu": gpu, "driver": driver, "rows": rows, "allocators": works });
        fs::write(file, format!("{all:#}\n"))?;
    }
    Ok(())
}
