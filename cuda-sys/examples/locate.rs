//! Prints the driver version, the number of GPUs and the NVRTC that a program would get, one line
//! for each. `cargo xtask` reads this output.

use cuda_sys::Result;
use cuda_sys::driver::{cuDeviceGetCount, cuDriverGetVersion, cuInit};
use cuda_sys::nvrtc::Installation;

fn main() {
    report("driver", driver_version().map(|(major, minor)| format!("{major}.{minor}")));
    report("gpus", gpu_count().map(|count| count.to_string()));
    report("nvrtc", nvrtc_path());
}

fn driver_version() -> Result<(u32, u32)> {
    let mut version = 0;
    // SAFETY: the pointer is valid for a write.
    unsafe { cuDriverGetVersion(&mut version) }?;
    let version = version.cast_unsigned();
    Ok((version / 1000, version % 1000 / 10))
}

fn gpu_count() -> Result<i32> {
    let mut count = 0;
    // SAFETY: `cuInit` has no requirements, and the pointer is valid for a write.
    unsafe {
        cuInit(0)?;
        cuDeviceGetCount(&mut count)?;
    }
    Ok(count)
}

fn nvrtc_path() -> Result<String> {
    let nvrtc = match driver_version() {
        Ok((major, _)) => Installation::for_driver(major)?,
        Err(_) => Installation::get()?,
    };
    // Asking for the version checks that the library loads.
    nvrtc.version()?;
    Ok(nvrtc.path().display().to_string())
}

fn report(label: &str, result: Result<String>) {
    match result {
        Ok(value) => println!("{label}: {value}"),
        Err(error) => println!("no {label}: {error}"),
    }
}
