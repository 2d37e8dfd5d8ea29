//! Decodes conversions to and from the floats that only tensor cores compute with: fp8 and tf32.

use rustc_apfloat::{Float, FloatConvert, ieee};

use super::float::FloatModifiers;
use super::statement::{Decoded, Statement};
use crate::ptx::float::{Format, NEAREST};
use crate::ptx::types::{Kind, Type};

/// The bits of an f32 that tf32 keeps.
pub(super) const TF32_MASK: u64 = 0xFFFF_E000;

const F32: Type = Type { kind: Kind::Float(Format::Single), bits: 32 };

/// An 8-bit floating-point format. E4M3 has no infinities.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fp8 {
    E4M3,
    E5M2,
}

impl Fp8 {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "e4m3" => Some(Self::E4M3),
            "e5m2" => Some(Self::E5M2),
            _ => None,
        }
    }

    /// Converts the value in the lowest byte of `bits` to `f64`, which is always exact.
    pub(super) fn widen(self, bits: u64) -> f64 {
        match self {
            Self::E4M3 if bits & 0x7F == 0x7F => f64::NAN,
            // These are the exponent and the fraction of an f16 that is 256 times smaller.
            Self::E4M3 => 256.0 * Format::Half.widen((bits & 0x80) << 8 | (bits & 0x7F) << 7),
            Self::E5M2 => Format::Half.widen(bits << 8),
        }
    }

    /// Rounds `value` to the nearest finite value of this format. A NaN stays a NaN.
    fn narrow(self, value: f64) -> u64 {
        fn nearest_finite<F: Float>(value: ieee::Double) -> u64
        where
            ieee::Double: FloatConvert<F>,
        {
            let rounded: F = value.convert(&mut false).value;
            let finite = if rounded.is_finite() { rounded } else { F::largest() };
            finite.abs().to_bits() as u64 | u64::from(value.is_negative()) << 7
        }
        let soft = ieee::Double::from_bits(value.to_bits().into());
        match self {
            _ if value.is_nan() => 0x7F,
            Self::E4M3 => nearest_finite::<ieee::Float8E4M3FN>(soft),
            Self::E5M2 => nearest_finite::<ieee::Float8E5M2>(soft),
        }
    }
}

/// Returns the format of a pair such as `e4m3x2`.
fn fp8_pair(modifier: &str) -> Option<Fp8> {
    Fp8::named(modifier.strip_suffix("x2")?)
}

/// Whether `modifier` is one of the types that this module converts.
pub(super) fn is_type(modifier: &str) -> bool {
    modifier == "tf32" || fp8_pair(modifier).is_some()
}

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let to = statement.require(&["tf32", "e4m3x2", "e5m2x2", "f16x2"])?;
    if to == "tf32" {
        return to_tf32(statement);
    }
    statement.require(&["rn"])?;
    match fp8_pair(to) {
        Some(format) => to_fp8(statement, format),
        None => from_fp8(statement),
    }
}

fn to_fp8(statement: &mut Statement, format: Fp8) -> Decoded {
    statement.require(&["satfinite"])?;
    let rectifies = statement.take("relu");
    let convert = move |value| format.narrow(if rectifies && value <= 0.0 { 0.0 } else { value });
    let pack =
        move |from: Format, high, low| convert(from.widen(high)) << 8 | convert(from.widen(low));
    if statement.require(&["f32", "f16x2"])? == "f32" {
        statement.compute(2, F32, move |[a, b, ..]| pack(Format::Single, a, b))
    } else {
        statement.compute(1, Type::U32, move |[a, ..]| pack(Format::Half, a >> 16, a))
    }
}

fn from_fp8(statement: &mut Statement) -> Decoded {
    let format = statement.take_as(fp8_pair).ok_or_else(|| statement.unsupported())?;
    let modifiers = FloatModifiers::take(statement);
    let convert = move |bits| {
        modifiers.result(Format::Half, Format::Half.narrow(format.widen(bits), NEAREST))
    };
    statement.compute(1, Type::U32, move |[a, ..]| convert(a >> 8) << 16 | convert(a))
}

fn to_tf32(statement: &mut Statement) -> Decoded {
    /// The lowest bit of an f32 that tf32 keeps.
    const UNIT: u64 = 1 << TF32_MASK.trailing_zeros();
    statement.require(&["f32"])?;
    let rounding = statement.require(&["rna", "rn", "rz"])?;
    if rounding == "rna" {
        // A GPU does this with integer arithmetic, which gives a NaN no special treatment.
        let stays_finite = statement.take("satfinite");
        let is_finite = |bits| Format::Single.widen(bits).is_finite();
        return statement.compute(1, F32, move |[a, ..]| {
            let rounded = if is_finite(a) { F32.trim(a) + UNIT / 2 } else { a } & TF32_MASK;
            if stays_finite && !is_finite(rounded) { rounded - UNIT } else { rounded }
        });
    }
    let is_nearest = rounding == "rn";
    let modifiers = FloatModifiers::take(statement);
    statement.compute(1, F32, move |[a, ..]| {
        let bits = F32.trim(modifiers.result(Format::Single, a));
        if is_nearest && bits != Format::Single.nan() {
            // A tie carries into the lowest bit only if that bit is odd.
            (bits + UNIT / 2 - 1 + bits / UNIT % 2) & TF32_MASK
        } else {
            bits & TF32_MASK
        }
    })
}
