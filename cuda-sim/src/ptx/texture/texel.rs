//! The formats of a texel's channels, and their conversion to the values that a fetch returns.
//!
//! NVIDIA does not document how a blend is rounded. The rules here are fitted to an H200's results.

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

/// How a texture's channel is stored, and what a fetch makes of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Encoding {
    Integer {
        bits: u32,
        is_signed: bool,
    },
    /// An integer that is read as a fraction of its largest value.
    Normalized {
        bits: u32,
        is_signed: bool,
    },
    Srgb,
    Half,
    Float,
}

/// The bits of one texel's channel, and their weight in 256ths.
pub(super) type Weighted = (u32, u32);

impl Encoding {
    /// `flags` are the texture's. Alpha is never in sRGB.
    pub(super) fn new(format: Format, flags: u32, is_alpha: bool) -> Self {
        let bits = 8 * channel_bytes(format).unwrap_or(4) as u32;
        let is_signed = format.0 >= Format::CU_AD_FORMAT_SIGNED_INT8.0;
        match format {
            Format::CU_AD_FORMAT_HALF => Self::Half,
            Format::CU_AD_FORMAT_FLOAT => Self::Float,
            _ if bits == 32 || flags & CU_TRSF_READ_AS_INTEGER != 0 => {
                Self::Integer { bits, is_signed }
            }
            Format::CU_AD_FORMAT_UNSIGNED_INT8 if flags & CU_TRSF_SRGB != 0 && !is_alpha => {
                Self::Srgb
            }
            _ => Self::Normalized { bits, is_signed },
        }
    }

    /// Converts a `stored` channel to the bits of a register.
    pub(super) fn decode(self, stored: u32) -> u32 {
        match self {
            Self::Integer { bits, is_signed } => extend(stored, bits, is_signed) as u32,
            Self::Normalized { bits, is_signed } => {
                fraction(extend(stored, bits, is_signed), largest(bits, is_signed))
            }
            Self::Srgb => (round(from_srgb(stored), 8) as f32).to_bits(),
            Self::Half => f16::from_bits(stored as u16).to_f32().to_bits(),
            Self::Float => stored,
        }
    }

    /// Converts a channel of the border to the bits that a texel would store.
    pub(super) fn encode(self, border: f32) -> u32 {
        let scaled = |value: f32, max: i64| (value * max as f32).round_ties_even() as i32 as u32;
        match self {
            Self::Integer { .. } | Self::Float => border.to_bits(),
            Self::Normalized { bits, is_signed } => {
                let least = if is_signed { -1.0 } else { 0.0 };
                scaled(border.clamp(least, 1.0), largest(bits, is_signed))
            }
            Self::Srgb => {
                let is_nearer =
                    |&code: &u32| from_srgb(code) + from_srgb(code + 1) >= 2.0 * f64::from(border);
                (0..255).find(is_nearer).unwrap_or(255)
            }
            // The digits that do not fit are cut off.
            Self::Half => {
                f16::from_f32(f32::from_bits(border.to_bits() & !0x1fff)).to_bits().into()
            }
        }
    }

    /// Returns the bits of the weighted sum of the texels in `planes`, or `None` for integers,
    /// whose blend is not modelled. The weights add up to 256.
    pub(super) fn blend(self, planes: &[Vec<Weighted>]) -> Option<u32> {
        let value = |stored| f32::from_bits(self.decode(stored));
        let sum = |digits| planes.iter().map(|plane| sum_aligned(plane, value, digits)).sum();
        let canonical = |sum: f32, nan| if sum.is_nan() { nan } else { sum.to_bits() };
        Some(match self {
            Self::Integer { .. } => return None,
            // The sum is rounded to a 16-bit fraction.
            Self::Normalized { bits, is_signed } => {
                let term = |&(stored, weight)| extend(stored, bits, is_signed) * i64::from(weight);
                let sum: i64 = planes.iter().flatten().map(term).sum();
                let [from, to] = [bits, 16].map(|bits| largest(bits, is_signed));
                fraction((sum * to + 128 * from).div_euclid(256 * from), to)
            }
            Self::Srgb => (round(sum(15), 11) as f32).to_bits(),
            Self::Half => canonical(f16::from_f64(round(sum(15), 11)).to_f32(), 0x7fff_e000),
            Self::Float => canonical(flush(round(sum(28), 24) as f32), 0x7fff_ffff),
        })
    }
}

fn extend(stored: u32, bits: u32, is_signed: bool) -> i64 {
    let at_top = stored << (32 - bits);
    if is_signed { i64::from(at_top as i32) >> (32 - bits) } else { (at_top >> (32 - bits)).into() }
}

fn largest(bits: u32, is_signed: bool) -> i64 {
    (1 << (bits - u32::from(is_signed))) - 1
}

fn fraction(integer: i64, largest: i64) -> u32 {
    (integer as f32 / largest as f32).max(-1.0).to_bits()
}

fn from_srgb(code: u32) -> f64 {
    let value = f64::from(code) / 255.0;
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}

/// Replaces a subnormal number with a zero of the same sign.
pub(super) fn flush(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

/// Returns the value of the last of this many binary `digits` of `value`.
fn last_place(value: f64, digits: i32) -> f64 {
    let power_of_two = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
    if power_of_two.is_normal() { power_of_two * 2f64.powi(1 - digits) } else { 1.0 }
}

/// Rounds to this many binary `digits`, with ties away from zero.
fn round(value: f64, digits: i32) -> f64 {
    let unit = last_place(value, digits);
    (value / unit).round() * unit
}

/// Returns the weighted sum of `texels`, after cutting each off where the largest has this many
/// binary `digits`.
fn sum_aligned(texels: &[Weighted], value: impl Fn(u32) -> f32, digits: i32) -> f64 {
    let value = |stored| f64::from(flush(value(stored)));
    let largest = texels.iter().map(|&(stored, _)| value(stored).abs()).fold(0.0, f64::max);
    let unit = last_place(largest, digits);
    let term = |&(stored, weight): &Weighted| (value(stored) / unit).trunc() * f64::from(weight);
    texels.iter().map(term).sum::<f64>() * unit / 256.0
}
