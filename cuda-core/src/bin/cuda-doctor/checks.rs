//! What is looked at. Each check uses the library as a program would.

use std::fs;
use std::path::Path;

use cuda_core::{
    Arch, Buffer, Cache, Device, Error, ErrorKind, Grid, Installation, Program, Properties, Result,
    driver_version, supported_archs,
};
use cuda_sys::ext;
use serde_json::json;

use crate::finding::{Finding, Status};

type Version = (u32, u32);

const OLDEST_DRIVER: Version = (12, 4);

/// One header from each package, and how bad it is to lack that.
const HEADERS: [(&str, Status); 3] = [
    ("cuda_fp16.h", Status::Failed),
    ("cuda/std/cstdint", Status::Warning),
    ("mma.h", Status::Warning),
];

const SQUARES: &str =
    "__global__ void squares(unsigned* to) { to[threadIdx.x] = threadIdx.x * threadIdx.x; }";

pub(crate) fn all() -> Vec<Finding> {
    let driver = driver_version();
    let devices = driver.is_ok().then(Device::list);
    let listed = devices.as_ref().and_then(|list| list.as_deref().ok()).unwrap_or_default();
    let compilers = compilers(driver.as_ref().ok(), listed);
    let failed = |check, error: &Error| Finding::new(check, Status::Failed, error);
    let skipped = |check, needs| Finding::new(check, Status::Skipped, format!("needs {needs}"));
    let no_versions = || skipped("versions", "the driver and NVRTC");

    let mut findings = vec![match driver {
        Ok(version) => found("driver", Some(version), ext::driver_file().as_deref()),
        Err(ref error) => failed("driver", error),
    }];
    if let Err(error) = &compilers {
        findings.extend([failed("NVRTC", error), skipped("headers", "NVRTC"), no_versions()]);
    }
    for compiler in compilers.iter().flatten() {
        ext::with_compiler(compiler.nvrtc, || {
            findings.push(found("NVRTC", Some(compiler.version), Some(compiler.nvrtc.path())));
            findings.push(match ext::linker() {
                Ok(linker) => found("nvJitLink", None, Some(linker.path())),
                Err(error) => Finding::new("nvJitLink", Status::Warning, error),
            });
            let headers = HEADERS.map(|(name, status)| header(compiler.nvrtc, name, status));
            findings.extend(headers);
            findings
                .push(driver.as_ref().map_or_else(|_| no_versions(), |&v| versions(v, compiler)));
        });
    }
    match &devices {
        None => findings.push(skipped("devices", "the driver")),
        Some(Err(error)) => findings.push(failed("devices", error)),
        Some(Ok(list)) if list.is_empty() => {
            findings.push(Finding::new("devices", Status::Failed, "the driver sees no GPU"));
        }
        Some(Ok(_)) => {}
    }
    for properties in listed {
        let check = format!("launch {}", properties.ordinal);
        let launched = match compilers.as_ref().map(|_| launch(properties.ordinal)) {
            Ok(Ok(())) => Finding::new(&check, Status::Ok, "a kernel gave the right values"),
            Ok(Err(error)) => Finding::new(&check, Status::Failed, error),
            Err(_) => Finding::new(&check, Status::Skipped, "needs NVRTC"),
        };
        findings.extend([device(properties), launched]);
    }
    findings
}

/// An NVRTC that `build` would use.
struct Compiler {
    nvrtc: &'static Installation,
    version: Version,
    /// The architectures of the devices that it would be used for.
    archs: Vec<Arch>,
}

/// Each NVRTC that one of `devices` would get, or the default if there is no device.
fn compilers(driver: Option<&Version>, devices: &[Properties]) -> Result<Vec<Compiler>> {
    let default = match driver {
        Some(driver) => Installation::for_driver(driver.0.max(OLDEST_DRIVER.0)),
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

fn dotted((major, minor): Version) -> String {
    format!("{major}.{minor}")
}

fn found(check: &str, version: Option<Version>, file: Option<&Path>) -> Finding {
    let (version, file) = (version.map(dotted), file.map(|file| file.display().to_string()));
    let parts = [version.as_ref().map(|version| format!("CUDA {version}")), file.clone()];
    let message = Vec::from_iter(parts.into_iter().flatten()).join(", ");
    Finding::new(check, Status::Ok, message).with(json!({ "version": version, "path": file }))
}

/// The compiler's error for a missing one says what to install.
fn header(nvrtc: &Installation, name: &str, if_missing: Status) -> Finding {
    let program = Program::new(format!("#include <{name}>")).cache(&Cache::off());
    let file = nvrtc.include_folders().into_iter().map(|f| f.join(name)).find(|f| f.is_file());
    match supported_archs().and_then(|archs| program.to_ptx(archs[archs.len() / 2])) {
        Ok(_) => found(name, None, file.as_deref()),
        Err(error) => Finding::new(name, if_missing, error),
    }
}

fn header_version(nvrtc: &Installation) -> Option<Version> {
    let read = |folder: &Path| fs::read_to_string(folder.join("cuda_runtime_api.h")).ok();
    let text = nvrtc.include_folders().iter().find_map(|folder| read(folder))?;
    let number = text.lines().find_map(|line| line.strip_prefix("#define CUDART_VERSION"))?;
    number.trim().parse().ok().map(|number: u32| (number / 1000, number % 1000 / 10))
}

/// `compiler` must be the one that is selected on this thread.
fn versions(driver: Version, compiler: &Compiler) -> Finding {
    let (nvrtc, headers) = (compiler.version, header_version(compiler.nvrtc));
    let oldest_known = supported_archs().ok().and_then(|archs| archs.first().copied());
    let too_old = compiler.archs.iter().find(|&&arch| Some(arch) < oldest_known);
    let facts =
        json!({ "driver": dotted(driver), "nvrtc": dotted(nvrtc), "headers": headers.map(dotted) });
    let both = format!("NVRTC {} and the driver of CUDA {}", dotted(nvrtc), dotted(driver));
    let (status, message) = match (headers, too_old) {
        _ if driver < OLDEST_DRIVER => (
            Status::Failed,
            format!("the driver serves CUDA {}. Install driver 550 or newer", dotted(driver)),
        ),
        _ if nvrtc.0 > driver.0 => (
            Status::Failed,
            format!(
                "{both} do not fit. Update the driver, or install NVRTC {}, as with `pip install \
                 nvidia-cuda-nvrtc-cu12`",
                driver.0
            ),
        ),
        (_, Some(arch)) => (
            Status::Failed,
            format!(
                "NVRTC {} cannot compile for a device of {arch}. From sm_50 on, install NVRTC 12, \
                 as with `pip install nvidia-cuda-nvrtc-cu12`",
                dotted(nvrtc)
            ),
        ),
        (Some(headers), _) if headers.0 != nvrtc.0 => (
            Status::Failed,
            format!(
                "the headers are those of CUDA {}. Install those of NVRTC's CUDA {}",
                dotted(headers),
                nvrtc.0
            ),
        ),
        _ if nvrtc > driver => (
            Status::Warning,
            format!("{both} fit for cubins, which `build` uses. For PTX, update the driver"),
        ),
        _ => (Status::Ok, format!("{both} fit")),
    };
    Finding::new("versions", status, message).with(facts)
}

fn device(device: &Properties) -> Finding {
    let Properties { name, arch, sm_count, max_threads_per_block, .. } = device;
    let message = format!(
        "{name}, {arch}, {sm_count} SMs, {} MiB, {} MiB of L2 cache\n\
         blocks of up to {max_threads_per_block} threads and {} KiB of shared memory\n{}",
        device.total_memory >> 20,
        device.l2_cache_bytes >> 20,
        device.max_shared_bytes_per_block >> 10,
        device.uuid_text(),
    );
    Finding::new(&format!("device {}", device.ordinal), Status::Ok, message).with(json!({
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

fn launch(ordinal: usize) -> Result<()> {
    const LEN: u32 = 32;
    let device = Device::open(ordinal)?;
    let program = Program::new(SQUARES).kernel("squares").cache(&Cache::off());
    let squares = cuda_core::build(&device, &program)?.kernel::<(*mut u32,)>("squares")?;
    let stream = device.new_stream()?;
    let mut values = Buffer::zeros(&stream, LEN as usize)?;
    // SAFETY: there is a value for each thread.
    unsafe { squares.launch(&stream, Grid::new([1], [LEN]), (&mut values,)) }?;
    let values = values.to_vec(&stream)?;
    if values.iter().copied().eq((0..LEN).map(|n| n * n)) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Other, format!("a kernel that squares 0, 1, 2, … gave {values:?}")))
}
