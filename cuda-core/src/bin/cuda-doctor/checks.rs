//! The checks of the driver, NVRTC, its headers and each device. Each check uses the library as any
//! program would.

use std::fs;
use std::path::Path;

use cuda_core::{
    Arch, Buffer, Cache, Device, Error, ErrorKind, Grid, Installation, Program, Properties, Result,
    driver_version, supported_archs,
};
use cuda_sys::ext;
use serde_json::json;

use crate::finding::{Finding, Status};

/// A CUDA version, as major and minor.
type Version = (u32, u32);

const OLDEST_DRIVER: Version = (12, 4);

/// One header from each of NVIDIA's packages, with the status to report if it is missing.
const HEADERS: [(&str, Status); 3] = [
    ("cuda_fp16.h", Status::Failed),
    ("cuda/std/cstdint", Status::Warning),
    ("mma.h", Status::Warning),
];

const SQUARES: &str =
    "__global__ void squares(unsigned* to) { to[threadIdx.x] = threadIdx.x * threadIdx.x; }";

/// Runs every check, and returns the findings in the order in which they are printed.
pub(crate) fn all() -> Vec<Finding> {
    let mut findings = Vec::new();
    let driver = match driver_version() {
        Ok(version) => {
            findings.push(found("driver", Some(version), ext::driver_file().as_deref()));
            Some(version)
        }
        Err(error) => {
            findings.push(Finding::new("driver", Status::Failed, error));
            None
        }
    };
    // The devices decide which NVRTCs are checked, but are reported after them.
    let devices = list_devices(driver);
    let compilers = compilers(driver, devices.as_deref().unwrap_or_default());
    match &compilers {
        Ok(compilers) => {
            for compiler in compilers {
                findings.extend(ext::with_compiler(compiler.nvrtc, || {
                    check_compiler(compiler, driver)
                }));
            }
        }
        Err(error) => findings.extend([
            Finding::new("NVRTC", Status::Failed, error),
            Finding::skipped("headers", "NVRTC"),
            versions_skipped(),
        ]),
    }
    match devices {
        Ok(devices) => {
            for device in &devices {
                findings.push(describe_device(device));
                findings.push(check_launch(device.ordinal, compilers.is_ok()));
            }
        }
        Err(finding) => findings.push(finding),
    }
    findings
}

/// The devices, or the finding that says why there are none.
fn list_devices(driver: Option<Version>) -> Result<Vec<Properties>, Finding> {
    if driver.is_none() {
        return Err(Finding::skipped("devices", "the driver"));
    }
    let devices = Device::list().map_err(|error| Finding::new("devices", Status::Failed, error))?;
    if devices.is_empty() {
        return Err(Finding::new("devices", Status::Failed, "the driver sees no GPU"));
    }
    Ok(devices)
}

/// An NVRTC that `build` would use.
struct Compiler {
    nvrtc: &'static Installation,
    version: Version,
    /// The architectures of the devices that it would be used for.
    archs: Vec<Arch>,
}

/// Each NVRTC that `build` would use for one of `devices`, or the default one if there is no
/// device.
fn compilers(driver: Option<Version>, devices: &[Properties]) -> Result<Vec<Compiler>> {
    let default = match driver {
        Some((major, _)) => Installation::for_driver(major.max(OLDEST_DRIVER.0)),
        None => Installation::get(),
    }?;
    let mut compilers = Vec::<Compiler>::new();
    for device in devices {
        let nvrtc = ext::compiler_for(device.arch, default)?;
        match compilers.iter_mut().find(|known| known.nvrtc.path() == nvrtc.path()) {
            Some(known) => known.archs.push(device.arch),
            None => {
                let version = nvrtc.version()?;
                compilers.push(Compiler { nvrtc, version, archs: vec![device.arch] });
            }
        }
    }
    if compilers.is_empty() {
        compilers.push(Compiler { nvrtc: default, version: default.version()?, archs: Vec::new() });
    }
    Ok(compilers)
}

/// Checks an NVRTC, its linker and its headers. `compiler` must be selected on this thread.
fn check_compiler(compiler: &Compiler, driver: Option<Version>) -> Vec<Finding> {
    let mut findings = vec![found("NVRTC", Some(compiler.version), Some(compiler.nvrtc.path()))];
    findings.push(match ext::linker_file() {
        Ok(linker) => found("nvJitLink", None, Some(linker.path())),
        Err(error) => Finding::new("nvJitLink", Status::Warning, error),
    });
    findings
        .extend(HEADERS.map(|(name, if_missing)| check_header(compiler.nvrtc, name, if_missing)));
    findings.push(match driver {
        Some(driver) => check_versions(driver, compiler),
        None => versions_skipped(),
    });
    findings
}

fn versions_skipped() -> Finding {
    Finding::skipped("versions", "the driver and NVRTC")
}

fn dotted((major, minor): Version) -> String {
    format!("{major}.{minor}")
}

/// The finding for a library or a header that is installed.
fn found(check: &str, version: Option<Version>, file: Option<&Path>) -> Finding {
    let version = version.map(dotted);
    let file = file.map(|file| file.display().to_string());
    let mut parts = Vec::new();
    parts.extend(version.as_ref().map(|version| format!("CUDA {version}")));
    parts.extend(file.clone());
    let facts = json!({ "version": version, "path": file });
    Finding::new(check, Status::Ok, parts.join(", ")).with_facts(facts)
}

/// Compiles a program that includes the header `name`. If it is missing, the compiler's error says
/// what to install.
fn check_header(nvrtc: &Installation, name: &str, if_missing: Status) -> Finding {
    let program = Program::new(format!("#include <{name}>")).cache(&Cache::off());
    let mut candidates = nvrtc.include_folders().into_iter().map(|folder| folder.join(name));
    let file = candidates.find(|file| file.is_file());
    // The check needs no device, so it takes an architecture from the middle of NVRTC's range.
    match supported_archs().and_then(|archs| program.to_ptx(archs[archs.len() / 2])) {
        Ok(_) => found(name, None, file.as_deref()),
        Err(error) => Finding::new(name, if_missing, error),
    }
}

/// The CUDA version of the headers that `nvrtc` would include.
fn header_version(nvrtc: &Installation) -> Option<Version> {
    let read = |folder: &Path| fs::read_to_string(folder.join("cuda_runtime_api.h")).ok();
    let text = nvrtc.include_folders().iter().find_map(|folder| read(folder))?;
    let number = text.lines().find_map(|line| line.strip_prefix("#define CUDART_VERSION"))?;
    // The number is 1000 * major + 10 * minor.
    let number: u32 = number.trim().parse().ok()?;
    Some((number / 1000, number % 1000 / 10))
}

/// Checks that the driver, NVRTC, the headers and the devices work together. `compiler` must be
/// selected on this thread.
fn check_versions(driver: Version, compiler: &Compiler) -> Finding {
    let nvrtc = compiler.version;
    let headers = header_version(compiler.nvrtc);
    let facts =
        json!({ "driver": dotted(driver), "nvrtc": dotted(nvrtc), "headers": headers.map(dotted) });
    let report = |status, message| Finding::new("versions", status, message).with_facts(facts);
    let both = format!("NVRTC {} and the driver of CUDA {}", dotted(nvrtc), dotted(driver));

    if driver < OLDEST_DRIVER {
        let message =
            format!("the driver supports CUDA {}. Install driver 550 or newer", dotted(driver));
        return report(Status::Failed, message);
    }
    if nvrtc.0 > driver.0 {
        let message = format!(
            "{both} are not compatible. Update the driver, or install NVRTC {}, as with `pip \
             install nvidia-cuda-nvrtc-cu12`",
            driver.0
        );
        return report(Status::Failed, message);
    }
    let oldest_supported = supported_archs().ok().and_then(|archs| archs.first().copied());
    if let Some(arch) = compiler.archs.iter().find(|&&arch| Some(arch) < oldest_supported) {
        let message = format!(
            "NVRTC {} cannot compile for a device of {arch}. For sm_50 and newer, install NVRTC 12, \
             as with `pip install nvidia-cuda-nvrtc-cu12`",
            dotted(nvrtc)
        );
        return report(Status::Failed, message);
    }
    if let Some(headers) = headers
        && headers.0 != nvrtc.0
    {
        let message = format!(
            "the headers are from CUDA {}. Install the headers of CUDA {}, to match NVRTC",
            dotted(headers),
            nvrtc.0
        );
        return report(Status::Failed, message);
    }
    if nvrtc > driver {
        let message = format!(
            "{both} are compatible for cubins, which `build` uses. For PTX, update the driver"
        );
        return report(Status::Warning, message);
    }
    report(Status::Ok, format!("{both} are compatible"))
}

fn describe_device(device: &Properties) -> Finding {
    let Properties { name, arch, sm_count, max_threads_per_block, .. } = device;
    let message = format!(
        "{name}, {arch}, {sm_count} SMs, {} MiB, {} MiB of L2 cache\n\
         blocks of up to {max_threads_per_block} threads and {} KiB of shared memory\n{}",
        device.total_memory >> 20,
        device.l2_cache_bytes >> 20,
        device.max_shared_bytes_per_block >> 10,
        device.uuid_text(),
    );
    Finding::new(&format!("device {}", device.ordinal), Status::Ok, message).with_facts(json!({
        "ordinal": device.ordinal,
        "name": name,
        "uuid": device.uuid_text(),
        "arch": arch.to_string(),
        "total_memory": device.total_memory,
        "l2_cache_bytes": device.l2_cache_bytes,
        "sm_count": sm_count,
        "warp_size": device.warp_size,
        "max_threads_per_block": max_threads_per_block,
        "max_block": device.max_block,
        "max_grid": device.max_grid,
        "max_shared_bytes_per_block": device.max_shared_bytes_per_block,
    }))
}

fn check_launch(ordinal: usize, has_nvrtc: bool) -> Finding {
    let check = format!("launch {ordinal}");
    if !has_nvrtc {
        return Finding::skipped(&check, "NVRTC");
    }
    match launch_squares(ordinal) {
        Ok(()) => Finding::new(&check, Status::Ok, "a kernel gave the right values"),
        Err(error) => Finding::new(&check, Status::Failed, error),
    }
}

/// Compiles and launches [`SQUARES`] on a device, and checks its result.
fn launch_squares(ordinal: usize) -> Result<()> {
    const LEN: u32 = 32;
    let device = Device::open(ordinal)?;
    let program = Program::new(SQUARES).kernel("squares").cache(&Cache::off());
    let squares = cuda_core::build(&device, &program)?.kernel::<(*mut u32,)>("squares")?;
    let stream = device.new_stream()?;
    let mut values = Buffer::zeros(&stream, LEN as usize)?;
    // SAFETY: each of the `LEN` threads writes one element, and `values` has that many.
    unsafe { squares.launch(&stream, Grid::new([1], [LEN]), (&mut values,)) }?;
    let values = values.to_vec(&stream)?;
    if values.iter().copied().eq((0..LEN).map(|n| n * n)) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Other, format!("a kernel that squares 0, 1, 2, … gave {values:?}")))
}
