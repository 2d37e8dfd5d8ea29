//! Says which driver, GPUs and NVRTC a program would get, a line for each. `cargo xtask` reads it.

use cuda_sys::driver::{cuDeviceGetCount, cuDriverGetVersion, cuInit};
use cuda_sys::nvrtc::Installation;

fn main() {
    let (mut version, mut gpus) = (0, 0);
    // SAFETY: the pointers are valid for writes.
    let (driver, started) = unsafe {
        (cuDriverGetVersion(&mut version), cuInit(0).and_then(|()| cuDeviceGetCount(&mut gpus)))
    };
    let major = driver.map(|()| version.cast_unsigned() / 1000);
    let nvrtc = major.clone().map_or_else(|_| Installation::get(), Installation::for_driver);

    report("driver", major.map(|major| format!("{major}.{}", version % 1000 / 10)));
    report("gpus", started.map(|()| gpus.to_string()));
    let loaded = nvrtc.and_then(|nvrtc| nvrtc.version().map(|_| nvrtc.path()));
    report("nvrtc", loaded.map(|path| path.display().to_string()));
}

fn report(what: &str, found: cuda_sys::Result<String>) {
    match found {
        Ok(found) => println!("{what}: {found}"),
        Err(error) => println!("no {what}: {error}"),
    }
}
