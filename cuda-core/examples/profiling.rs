//! Names its work for a profiler, and asks NVML about the same device. Needs the feature `nvtx`.
//!
//! Try `nsys profile` or `ncu --nvtx --nvtx-include "round 1/"` on it.

use cuda_core::{Buffer, Device, Grid, Program, nvtx};
use nvml_wrapper::Nvml;

const SOURCE: &str = "__global__ void count(unsigned* x) { x[threadIdx.x] += 1; }";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let device = Device::open(0)?;
    let stream = device.new_stream()?;
    nvtx::name_stream(&stream, "counting");
    let module =
        nvtx::scope("build", || cuda_core::build(&device, &Program::new(SOURCE).kernel("count")))?;
    let (count, mut x) = (module.kernel::<(*mut u32,)>("count")?, Buffer::zeros(&stream, 32)?);

    let all = nvtx::Range::start("all rounds");
    for round in 0..3 {
        // SAFETY: there is a value for each thread.
        let launch = || unsafe { count.launch(&stream, Grid::new([1], [32]), (&mut x,)) };
        nvtx::scope(format_args!("round {round}"), launch)?;
    }
    drop(all);
    assert_eq!(x.to_vec(&stream)?, [3; 32]);

    // NVML numbers devices in its own way, so the UUID is what the two have in common.
    let uuid = device.properties().uuid_text();
    let telemetry = Nvml::init().and_then(|nvml| {
        let same = nvml.device_by_uuid(uuid.as_str())?;
        Ok((same.memory_info()?.used >> 20, same.power_usage()? / 1000))
    });
    match telemetry {
        Ok((mebibytes, watts)) => println!("{uuid} uses {mebibytes} MiB and {watts} W"),
        Err(error) => println!("NVML has nothing on {uuid}: {error}"),
    }
    Ok(())
}
