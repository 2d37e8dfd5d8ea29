//! Arrays, and the textures and surfaces that kernels reach them through.

mod array;
mod objects;
mod sampling;
mod shape;
mod texel;

pub use array::{Array, Mipmap};
use cuda_sys::driver::CUdevice_attribute as Attribute;
pub use objects::{Surface, Texture};
pub use sampling::{Edge, Sampling};
pub use shape::ArrayShape;
pub use texel::Texel;

use crate::{Device, Result};

fn require_textures(device: &Device) -> Result<()> {
    device.require(Attribute::CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH, "textures").map(drop)
}
