//! How a product adds a row of A times a column of B to an element of C.
//!
//! Values are passed as `f64`, which holds each element exactly. Except for f64 elements, it also
//! holds the product of two.

use std::iter::zip;

use crate::ptx::float::{Arithmetic, Format, NEAREST, Round};

/// The number of bits that a tensor core keeps after the binary point of the largest term.
const FRACTION_BITS: i32 = 25;
/// The lowest exponent to which a tensor core aligns its terms.
const MIN_EXPONENT: i32 = -133;

#[derive(Clone, Copy)]
pub(super) enum Accumulation {
    /// An exact sum of products of integers. The caller wraps it around.
    Wrapping,
    /// The same, clamped to the range of an `i32`.
    Saturating,
    /// A count of the positions at which the bits differ.
    Differences,
    /// One IEEE multiply-add of f64 after another.
    Double(Round),
    /// Steps of a tensor core, each of which adds `len` products.
    Steps { core: TensorCore, len: usize },
    /// The way in which a GPU multiplies fp8, which is as f16. One step takes the first two of
    /// every four products, another takes the rest, and an ordinary addition brings in C.
    Fp8(TensorCore),
    /// The ordinary f32 arithmetic with which a GPU emulates `mma.m8n8k4` on f16. It sums `len`
    /// products, starting from `zero`, before each addition to C.
    Emulated { len: usize, zero: f32 },
}

impl Accumulation {
    /// Returns `c` plus the products of `a` and `b`. The caller rounds that to the nearest value of
    /// D's type.
    pub(super) fn apply(self, a: &[f64], b: &[f64], c: f64) -> f64 {
        let pairs = zip(a.iter().copied(), b.iter().copied());
        match self {
            Self::Wrapping => pairs.fold(c, |sum, (a, b)| sum + a * b),
            Self::Saturating => {
                Self::Wrapping.apply(a, b, c).clamp(i32::MIN.into(), i32::MAX.into())
            }
            Self::Differences => c + pairs.filter(|(a, b)| a != b).count() as f64,
            Self::Double(round) => pairs.fold(c, |sum, (a, b)| {
                let operands = [a, b, sum].map(f64::to_bits);
                f64::from_bits(Format::Double.compute(Arithmetic::MultiplyAdd, round, operands))
            }),
            Self::Steps { core, len } => zip(a.chunks(len), b.chunks(len))
                .fold(c, |sum, (a, b)| core.step(zip(a.iter().copied(), b.iter().copied()), sum)),
            Self::Fp8(core) => {
                let half = |which| {
                    let numbered = pairs.clone().enumerate();
                    numbered
                        .filter_map(move |(index, pair)| (index / 2 % 2 == which).then_some(pair))
                };
                core.step(half(1), core.step(half(0), 0.0)) + c
            }
            Self::Emulated { len, zero } => {
                let part = |(a, b): (&[f64], &[f64])| {
                    zip(a, b).fold(zero, |sum, (a, b)| sum + (a * b) as f32)
                };
                zip(a.chunks(len), b.chunks(len))
                    .map(part)
                    .fold(c as f32, |sum, part| sum + part)
                    .into()
            }
        }
    }
}

/// The floating-point unit of a tensor core, set to the formats of its operands.
#[derive(Clone, Copy)]
pub(super) struct TensorCore {
    pub(super) factors: Format,
    /// f16 or f32.
    pub(super) sum: Format,
}

impl TensorCore {
    /// Adds the products of `pairs` to `c` in one step.
    ///
    /// The products are exact and are not normalised, so the exponent of each is the sum of its
    /// factors' exponents. All terms are aligned to the largest exponent, and lose the bits below
    /// [`FRACTION_BITS`]. Their exact sum is then cut off to an f32, or rounded to the nearest f16.
    fn step(self, pairs: impl Iterator<Item = (f64, f64)> + Clone, c: f64) -> f64 {
        let min_factor = min_exponent(self.factors);
        let mut plain_sum = c;
        let mut top = if c == 0.0 { MIN_EXPONENT } else { exponent(c).max(min_exponent(self.sum)) };
        for (a, b) in pairs.clone() {
            plain_sum += a * b;
            if a * b != 0.0 {
                top = top.max(exponent(a).max(min_factor) + exponent(b).max(min_factor));
            }
        }
        if !plain_sum.is_finite() {
            return plain_sum;
        }

        let scale = power_of_two(FRACTION_BITS - top);
        let units = pairs.fold((c * scale) as i64, |sum, (a, b)| sum + (a * b * scale) as i64);
        let exact = units as f64 / scale;
        let rounded = match self.sum {
            Format::Single => cut_to_single(exact),
            format => format.widen(format.narrow(exact, NEAREST)),
        };
        // A result of zero is always positive.
        rounded + 0.0
    }
}

/// Rounds towards zero to an f32, except that a value beyond the range of f32 becomes infinite.
fn cut_to_single(value: f64) -> f64 {
    let nearest = value as f32;
    if f64::from(nearest).abs() > value.abs() && exponent(value) < f32::MAX_EXP {
        f32::from_bits(nearest.to_bits() - 1).into()
    } else {
        nearest.into()
    }
}

/// The exponent of the highest bit of `value`.
fn exponent(value: f64) -> i32 {
    (value.to_bits() >> 52 & 0x7FF) as i32 - 1023
}

/// The exponent of the smallest normal value of `format`, which its subnormal values share.
fn min_exponent(format: Format) -> i32 {
    if format == Format::Half { -14 } else { -126 }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}
