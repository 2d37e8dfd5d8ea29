//! The element types of arrays and textures.

use bytemuck::Pod;
use cuda_sys::driver::CUarray_format as Format;

/// An element type of an array or a texture: an integer of 8, 16 or 32 bits, an `f16`, an `f32`, or
/// an array of 2 or 4 of one of these.
pub trait Texel: Pod + Channels {}

/// Seals [`Texel`], and describes the type to the driver.
pub trait Channels {
    /// The format of each channel.
    const FORMAT: Format;
    /// The number of channels.
    const COUNT: u32;
}

/// Implements [`Texel`] for each listed scalar, and for arrays of 2 and 4 of it.
macro_rules! texels {
    (@one $type:ty, $format:ident, $count:literal) => {
        impl Texel for $type {}
        impl Channels for $type {
            const FORMAT: Format = Format::$format;
            const COUNT: u32 = $count;
        }
    };
    ($($type:ty => $format:ident,)*) => {$(
        texels!(@one $type, $format, 1);
        texels!(@one [$type; 2], $format, 2);
        texels!(@one [$type; 4], $format, 4);
    )*};
}
texels! {
    u8 => CU_AD_FORMAT_UNSIGNED_INT8,
    u16 => CU_AD_FORMAT_UNSIGNED_INT16,
    u32 => CU_AD_FORMAT_UNSIGNED_INT32,
    i8 => CU_AD_FORMAT_SIGNED_INT8,
    i16 => CU_AD_FORMAT_SIGNED_INT16,
    i32 => CU_AD_FORMAT_SIGNED_INT32,
    f32 => CU_AD_FORMAT_FLOAT,
}
#[cfg(feature = "half")]
texels! {
    half::f16 => CU_AD_FORMAT_HALF,
}
