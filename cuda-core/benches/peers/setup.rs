//! What every benchmark starts from: the device, the kernels and a result type.

use cuda_core::{Device, Image, Module, Program};

/// A result that can hold the error of any library that is measured.
pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The device and the kernels, which all contestants share.
pub(crate) struct Setup {
    pub(crate) device: Device,
    /// The PTX of `kernels.cu`, which cudarc loads for itself.
    pub(crate) image: Image,
    pub(crate) module: Module,
}

impl Setup {
    /// Opens device 0, and makes its context current on this thread for the raw driver calls.
    pub(crate) fn new() -> Result<Self> {
        let device = Device::open(0)?;
        device.make_current()?;
        let image = Program::new(include_str!("kernels.cu")).to_ptx(device.arch())?;
        let module = Module::load(&device, &image)?;
        Ok(Self { device, image, module })
    }
}
