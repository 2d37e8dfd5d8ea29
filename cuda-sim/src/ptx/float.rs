//! IEEE arithmetic in four formats and four rounding modes, on bits.

use std::cmp::Ordering;

pub(super) use rustc_apfloat::Round;
use rustc_apfloat::{Float, FloatConvert, ieee};

pub(super) const NEAREST: Round = Round::NearestTiesToEven;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Format {
    Half,
    Brain,
    Single,
    Double,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    MultiplyAdd,
}

/// Evaluates `$body`, a soft float of the type `$F` that `$format` names, to its bits.
macro_rules! soft {
    ($format:expr, $F:ident => $body:expr) => {
        soft!($format, $F => $body; Half Half, Brain BFloat, Single Single, Double Double)
    };
    ($format:expr, $F:ident => $body:expr; $($variant:ident $type:ident),*) => {
        match $format {$(
            Format::$variant => {
                type $F = ieee::$type;
                let value: $F = $body.value;
                value.to_bits() as u64
            }
        )*}
    };
}

macro_rules! native {
    ($operation:expr, $values:expr) => {{
        let [a, b, c] = $values;
        match $operation {
            Arithmetic::Add => a + b,
            Arithmetic::Subtract => a - b,
            Arithmetic::Multiply => a * b,
            Arithmetic::Divide => a / b,
            Arithmetic::MultiplyAdd => a.mul_add(b, c),
        }
        .to_bits()
    }};
}

impl Format {
    pub(super) fn bits(self) -> u32 {
        match self {
            Self::Half | Self::Brain => 16,
            Self::Single => 32,
            Self::Double => 64,
        }
    }

    pub(super) fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that a GPU makes.
    pub(super) fn nan(self) -> u64 {
        self.sign() - 1
    }

    /// The value, exactly.
    #[inline]
    pub(super) fn widen(self, bits: u64) -> f64 {
        match self {
            Self::Half => half::f16::from_bits(bits as u16).into(),
            Self::Brain => half::bf16::from_bits(bits as u16).into(),
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Double => f64::from_bits(bits),
        }
    }

    pub(super) fn narrow(self, value: f64, round: Round) -> u64 {
        match self {
            Self::Double => value.to_bits(),
            Self::Single if round == NEAREST => (value as f32).to_bits().into(),
            _ => {
                let value = ieee::Double::from_bits(value.to_bits().into());
                soft!(self, F => value.convert_r(round, &mut false))
            }
        }
    }

    pub(super) fn round_integer(self, value: i128, round: Round) -> u64 {
        match i32::try_from(value) {
            Ok(small) => self.narrow(small.into(), round),
            Err(_) => soft!(self, F => F::from_i128_r(value, round)),
        }
    }

    fn least_normal(self) -> u64 {
        match self {
            Self::Half => 1 << 10,
            Self::Brain => 1 << 7,
            Self::Single => 1 << 23,
            Self::Double => 1 << 52,
        }
    }

    pub(super) fn is_subnormal(self, bits: u64) -> bool {
        (1..self.least_normal()).contains(&(bits & (self.sign() - 1)))
    }

    /// Zero, with its sign, in place of a subnormal value.
    pub(super) fn flush(self, bits: u64) -> u64 {
        if self.is_subnormal(bits) { bits & self.sign() } else { bits }
    }

    #[inline]
    pub(super) fn compute(self, operation: Arithmetic, round: Round, bits: [u64; 3]) -> u64 {
        match (self, round) {
            (Self::Single, NEAREST) => {
                native!(operation, bits.map(|bits| f32::from_bits(bits as u32))).into()
            }
            (Self::Double, NEAREST) => native!(operation, bits.map(f64::from_bits)),
            _ => self.compute_softly(operation, round, bits),
        }
    }

    /// With `.ftz`, a result is zero also if only a subnormal's coarser steps make it normal.
    pub(super) fn compute_flushing(
        self,
        operation: Arithmetic,
        round: Round,
        bits: [u64; 3],
    ) -> u64 {
        let result = self.compute(operation, round, bits);
        if self != Self::Single || result & !self.sign() != self.least_normal() {
            return result;
        }
        let wide =
            Self::Double.compute(operation, round, bits.map(|bits| self.widen(bits).to_bits()));
        let doubled = self.narrow(2.0 * f64::from_bits(wide), round) & !self.sign();
        if doubled < 2 * self.least_normal() { result & self.sign() } else { result }
    }

    fn compute_softly(self, operation: Arithmetic, round: Round, bits: [u64; 3]) -> u64 {
        let bits = bits.map(|bits| u128::from(bits & (u64::MAX >> (64 - self.bits()))));
        soft!(self, F => {
            let [a, b, c] = bits.map(F::from_bits);
            match operation {
                Arithmetic::Add => a.add_r(b, round),
                Arithmetic::Subtract => a.sub_r(b, round),
                Arithmetic::Multiply => a.mul_r(b, round),
                Arithmetic::Divide => a.div_r(b, round),
                Arithmetic::MultiplyAdd => a.mul_add_r(b, c, round),
            }
        })
    }

    pub(super) fn square_root(self, bits: u64, round: Round) -> u64 {
        let value = self.widen(bits);
        let nearest = self.narrow(value.sqrt(), NEAREST);
        // Scaled so that the residual of a tiny value does not underflow.
        let scale = if value < 1e-200 { 1u128 << 100 } else { 1 } as f64;
        let root = self.widen(nearest) * scale;
        match (round, root.mul_add(root, -value * scale * scale).partial_cmp(&0.0)) {
            (Round::TowardZero | Round::TowardNegative, Some(Ordering::Greater)) => nearest - 1,
            (Round::TowardPositive, Some(Ordering::Less)) => nearest + 1,
            _ => nearest,
        }
    }

    /// The lesser or greater value. A number beats a NaN, and -0 is less than +0.
    pub(super) fn pick(self, wanted: Ordering, a: u64, b: u64) -> u64 {
        let (x, y) = (self.widen(a), self.widen(b));
        if y.is_nan() || (!x.is_nan() && x.total_cmp(&y) == wanted) { a } else { b }
    }
}
