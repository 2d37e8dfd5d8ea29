//! Floating-point arithmetic and functions.

use std::cmp::Ordering;

use super::{Decoded, Statement};
use crate::ptx::float::{Arithmetic, Format, NEAREST, Round};
use crate::ptx::types::Type;

/// What the modifiers `.ftz`, `.sat` and `.relu` do to an instruction's inputs and its result.
#[derive(Clone, Copy)]
pub(super) struct Edges {
    pub(super) flushes: bool,
    saturates: bool,
    rectifies: bool,
}

impl Edges {
    pub(super) fn flushing(flushes: bool) -> Self {
        Self { flushes, saturates: false, rectifies: false }
    }

    pub(super) fn take(s: &mut Statement) -> Self {
        Self { flushes: s.take("ftz"), saturates: s.take("sat"), rectifies: s.take("relu") }
    }

    pub(super) fn keeps_nan(self) -> bool {
        !self.saturates && !self.rectifies
    }

    #[inline]
    pub(super) fn input(self, format: Format, bits: u64) -> u64 {
        if self.flushes { format.flush(bits) } else { bits }
    }

    #[inline]
    pub(super) fn result(self, format: Format, bits: u64) -> u64 {
        let value = format.widen(bits);
        if value.is_nan() && !self.saturates {
            if format == Format::Double { bits } else { format.nan() }
        } else if (self.saturates || self.rectifies) && (value <= 0.0 || value.is_nan()) {
            0
        } else if self.saturates && value > 1.0 {
            format.narrow(1.0, NEAREST)
        } else {
            self.input(format, bits)
        }
    }
}

pub(super) fn take_rounding(s: &mut Statement) -> Option<Round> {
    s.take_as(|modifier| match modifier {
        "rn" => Some(NEAREST),
        "rz" => Some(Round::TowardZero),
        "rm" => Some(Round::TowardNegative),
        "rp" => Some(Round::TowardPositive),
        _ => None,
    })
}

/// Applies `compute` to a type's one value, or to each of its two.
#[inline]
pub(super) fn each_half(t: Type, values: [u64; 3], compute: impl Fn([u64; 3]) -> u64) -> u64 {
    let low = compute(values);
    if t.is_pair() { compute(values.map(|value| value >> 16)) << 16 | low & 0xFFFF } else { low }
}

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let t = s.take_type()?;
    let format = t.format().ok_or_else(|| s.unsupported())?;
    let (edges, sign) = (Edges::take(s), format.sign());
    // An approximation may be as good as it likes.
    let is_rough = s.take_any(&["approx", "full"]).is_some();
    let round = take_rounding(s).unwrap_or(NEAREST);
    let shape = Shape { t, format, edges };

    let compute = move |operation, values| match edges.flushes {
        true => format.compute_flushing(operation, round, values),
        false => format.compute(operation, round, values),
    };
    let arithmetic = |s: &Statement, count, operation| {
        shape.compute(s, count, move |values| compute(operation, values))
    };
    let function = |s: &Statement, function: fn(f64) -> f64| match is_rough {
        true => {
            shape.compute(s, 1, move |[a, ..]| format.narrow(function(format.widen(a)), NEAREST))
        }
        false => Err(s.malformed("must be `.approx`")),
    };
    match s.name {
        "add" => arithmetic(s, 2, Arithmetic::Add),
        "sub" => arithmetic(s, 2, Arithmetic::Subtract),
        "mul" => arithmetic(s, 2, Arithmetic::Multiply),
        "div" => arithmetic(s, 2, Arithmetic::Divide),
        "fma" | "mad" => arithmetic(s, 3, Arithmetic::MultiplyAdd),
        "rcp" => {
            let one = format.narrow(1.0, NEAREST);
            shape.compute(s, 1, move |[a, ..]| compute(Arithmetic::Divide, [one, a, 0]))
        }
        "sqrt" => shape.compute(s, 1, move |[a, ..]| format.square_root(a, round)),
        "rsqrt" => function(s, |x| x.sqrt().recip()),
        "sin" => function(s, f64::sin),
        "cos" => function(s, f64::cos),
        "lg2" => function(s, f64::log2),
        "ex2" => function(s, f64::exp2),
        "tanh" => function(s, f64::tanh),
        "abs" => shape.compute(s, 1, move |[a, ..]| a & !sign),
        "neg" => shape.compute(s, 1, move |[a, ..]| a ^ sign),
        "copysign" => s.compute(2, t, move |[a, b, ..]| a & sign | b & !sign),
        "min" | "max" => {
            let wanted = if s.name == "min" { Ordering::Less } else { Ordering::Greater };
            let keeps_nan = s.take("NaN");
            shape.compute(s, 2, move |[a, b, _]| {
                let has_nan = format.widen(a).is_nan() || format.widen(b).is_nan();
                if keeps_nan && has_nan { format.nan() } else { format.pick(wanted, a, b) }
            })
        }
        "testp" => {
            let test = s.take_as(class).ok_or_else(|| s.unsupported())?;
            s.compute(1, t, move |[a, ..]| test(format.widen(a), format.is_subnormal(a)).into())
        }
        _ => Err(s.unsupported()),
    }
}

/// A test of a value, which is also told whether that is subnormal.
fn class(modifier: &str) -> Option<fn(f64, bool) -> bool> {
    Some(match modifier {
        "finite" => |value, _| value.is_finite(),
        "infinite" => |value, _| value.is_infinite(),
        "number" => |value, _| !value.is_nan(),
        "notanumber" => |value, _| value.is_nan(),
        "normal" => |value, is_subnormal| value.is_finite() && !is_subnormal,
        "subnormal" => |_, is_subnormal| is_subnormal,
        _ => return None,
    })
}

#[derive(Clone, Copy)]
struct Shape {
    t: Type,
    format: Format,
    edges: Edges,
}

impl Shape {
    fn compute(
        self,
        s: &Statement,
        count: usize,
        compute: impl Fn([u64; 3]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        let Self { t, format, edges } = self;
        s.compute(count, t, move |[a, b, c, _]| {
            each_half(t, [a, b, c], |values| {
                edges.result(format, compute(values.map(|value| edges.input(format, value))))
            })
        })
    }
}
