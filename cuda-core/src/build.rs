//! From source to a loaded module.

use cuda_nvrtc::ext::Recipe;
use cuda_sys::ext;

use crate::{
    Device, ErrorKind, Installation, Linker, Module, Program, Result, driver_version,
    supported_archs,
};

/// What [`build`] takes: a [`Program`] or a [`Linker`].
pub trait Buildable: Recipe {}

impl Buildable for Program {}
impl Buildable for Linker {}

/// Compiles or links `code` for `device`, and loads it. Blocks for both. With a hit in the
/// [cache](crate::Cache), NVRTC is not even loaded. Where NVRTC 12 and 13 are both installed, it
/// uses one that suits the driver and the device.
///
/// It loads a cubin, from 9.0 on with the [instructions](crate::Arch::specific) that the device
/// alone has. It loads PTX, which the driver translates, in two cases:
///
/// - NVRTC is too old to know the device. Options for the assembler are then refused.
/// - The driver has no use for the cubin, as the simulator has not. Those options have then been
///   checked, but have no effect.
///
/// # Errors
///
/// As [`Program::to_cubin`], [`Linker::to_cubin`] and [`Module::load`].
pub fn build(device: &Device, code: &impl Buildable) -> Result<Module> {
    let nvrtc = ext::compiler_for(device.arch(), Installation::for_driver(driver_version()?.0)?)?;
    ext::with_compiler(nvrtc, || compile_and_load(device, code))
}

fn compile_and_load(device: &Device, code: &impl Buildable) -> Result<Module> {
    let arch = device.arch();
    let cubin = match code.cubin(if arch.major() >= 9 { arch.specific() } else { arch }) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            let older = supported_archs()?.into_iter().filter(|&known| known < arch).max();
            return Module::load(device, &code.ptx(older.ok_or(error)?)?);
        }
        cubin => cubin?,
    };
    match Module::load(device, &cubin) {
        Err(e) if matches!(e.kind(), ErrorKind::IncompatibleImage | ErrorKind::InvalidImage) => {
            let mut code = code.clone();
            code.forget_assembler();
            let ptx = code.ptx(arch).map_err(|error| error.context(format!("{e}\nMaking PTX")))?;
            Module::load(device, &ptx)
        }
        loaded => loaded,
    }
}
