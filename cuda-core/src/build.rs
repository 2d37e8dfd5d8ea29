//! From source to a loaded module.

use crate::{
    Device, ErrorKind, Installation, Module, Program, Result, driver_version, supported_archs,
};

/// Compiles `program` for `device` and loads it. Blocks for both.
///
/// It loads a cubin. If NVRTC is too old to know the device, or the driver has no use for the
/// cubin, it loads PTX, which the driver translates.
///
/// # Errors
///
/// As [`Program::to_cubin`] and [`Module::load`].
pub fn build(device: &Device, program: &Program) -> Result<Module> {
    Installation::for_driver(driver_version()?.0)?;
    let known = supported_archs()?.into_iter().filter(|&arch| arch <= device.arch()).max();
    // For a device older than all that NVRTC knows, compiling says which those are.
    let arch = known.unwrap_or(device.arch());
    if arch == device.arch() {
        match Module::load(device, &program.to_cubin(arch)?) {
            Err(e)
                if matches!(e.kind(), ErrorKind::IncompatibleImage | ErrorKind::InvalidImage) => {}
            loaded => return loaded,
        }
    }
    Module::load(device, &program.to_ptx(arch)?)
}
