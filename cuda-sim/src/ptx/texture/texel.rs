//! The formats of a texel's channels, and their conversion to the values that a fetch returns.

use cuda_sys::driver::{CU_TRSF_READ_AS_INTEGER, CU_TRSF_SRGB, CUarray_format as Format};
use half::f16;

/// Returns the size of a channel, or `None` if its `format` is not modelled.
pub(crate) fn channel_bytes(format: Format) -> Option<u64> {
    match format {
        Format::CU_AD_FORMAT_UNSIGNED_INT8 | Format::CU_AD_FORMAT_SIGNED_INT8 => Some(1),
        Format::CU_AD_FORMAT_UNSIGNED_INT16
        | Format::CU_AD_FORMAT_SIGNED_INT16
        | Format::CU_AD_FORMAT_HALF => Some(2),
        Format::CU_AD_FORMAT_UNSIGNED_INT32
        | Format::CU_AD_FORMAT_SIGNED_INT32
        | Format::CU_AD_FORMAT_FLOAT => Some(4),
        _ => None,
    }
}

/// Converts the `bits` of a channel to those of a register. `flags` are the texture's.
pub(super) fn convert(bits: u32, format: Format, flags: u32, is_alpha: bool) -> u32 {
    let (integer, max) = match format {
        Format::CU_AD_FORMAT_UNSIGNED_INT8 => (bits as i32, 255),
        Format::CU_AD_FORMAT_UNSIGNED_INT16 => (bits as i32, 65535),
        Format::CU_AD_FORMAT_SIGNED_INT8 => ((bits as i8).into(), 127),
        Format::CU_AD_FORMAT_SIGNED_INT16 => ((bits as i16).into(), 32767),
        Format::CU_AD_FORMAT_HALF => return f16::from_bits(bits as u16).to_f32().to_bits(),
        _ => return bits,
    };
    if flags & CU_TRSF_READ_AS_INTEGER != 0 {
        return integer as u32;
    }
    let value = (integer as f32 / max as f32).max(-1.0);
    if flags & CU_TRSF_SRGB == 0 || is_alpha {
        value.to_bits()
    } else if value <= 0.04045 {
        (value / 12.92).to_bits()
    } else {
        ((value + 0.055) / 1.055).powf(2.4).to_bits()
    }
}
