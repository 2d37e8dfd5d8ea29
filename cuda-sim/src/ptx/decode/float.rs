//! Decodes floating-point arithmetic and functions.

use std::cmp::Ordering;

use super::statement::{Decoded, Statement};
use crate::ptx::float::{Arithmetic, Format, NEAREST, Round};
use crate::ptx::types::Type;

/// The modifiers that adjust an instruction's inputs and its result.
#[derive(Clone, Copy)]
pub(super) struct FloatModifiers {
    /// `.ftz`: subnormal values become zero.
    pub(super) flushes: bool,
    /// `.sat`: the result is clamped to the range from 0 to 1, and a NaN becomes 0.
    saturates: bool,
    /// `.relu`: a negative result becomes 0.
    rectifies: bool,
}

impl FloatModifiers {
    pub(super) fn flushing(flushes: bool) -> Self {
        Self { flushes, saturates: false, rectifies: false }
    }

    pub(super) fn take(statement: &mut Statement) -> Self {
        Self {
            flushes: statement.take("ftz"),
            saturates: statement.take("sat"),
            rectifies: statement.take("relu"),
        }
    }

    /// Whether the modifiers let a NaN keep its sign and payload.
    pub(super) fn keeps_nan(self) -> bool {
        !self.saturates && !self.rectifies
    }

    /// Applies the modifiers to an input.
    #[inline]
    pub(super) fn input(self, format: Format, bits: u64) -> u64 {
        if self.flushes { format.flush(bits) } else { bits }
    }

    /// Applies the modifiers to a result. Except in f64, a NaN becomes the GPU's own NaN.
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

pub(super) fn take_rounding(statement: &mut Statement) -> Option<Round> {
    statement.take_as(|modifier| match modifier {
        "rn" => Some(NEAREST),
        "rz" => Some(Round::TowardZero),
        "rm" => Some(Round::TowardNegative),
        "rp" => Some(Round::TowardPositive),
        _ => None,
    })
}

/// Applies `compute` to `values`, or separately to their two halves if the type is a packed pair.
#[inline]
pub(super) fn each_half(ty: Type, values: [u64; 3], compute: impl Fn([u64; 3]) -> u64) -> u64 {
    let low = compute(values);
    if ty.is_pair() { compute(values.map(|value| value >> 16)) << 16 | low & 0xFFFF } else { low }
}

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let ty = statement.take_type()?;
    let format = ty.format().ok_or_else(|| statement.unsupported())?;
    let modifiers = FloatModifiers::take(statement);
    let sign = format.sign();
    // PTX only bounds the error of an approximation, so an accurate result is a valid one.
    let is_approximate = statement.take_any(&["approx", "full"]).is_some();
    let round = take_rounding(statement).unwrap_or(NEAREST);
    let instruction = FloatInstruction { ty, format, modifiers };

    let compute = move |operation, values| {
        if modifiers.flushes {
            format.compute_flushing(operation, round, values)
        } else {
            format.compute(operation, round, values)
        }
    };
    let arithmetic = |statement: &Statement, count, operation| {
        instruction.compute(statement, count, move |values| compute(operation, values))
    };
    let approximation = |statement: &Statement, function: fn(f64) -> f64| {
        if !is_approximate {
            return Err(statement.malformed("must be `.approx`"));
        }
        instruction
            .compute(statement, 1, move |[a, ..]| format.narrow(function(format.widen(a)), NEAREST))
    };
    match statement.name {
        "add" => arithmetic(statement, 2, Arithmetic::Add),
        "sub" => arithmetic(statement, 2, Arithmetic::Subtract),
        "mul" => arithmetic(statement, 2, Arithmetic::Multiply),
        "div" => arithmetic(statement, 2, Arithmetic::Divide),
        "fma" | "mad" => arithmetic(statement, 3, Arithmetic::MultiplyAdd),
        "rcp" => {
            let one = format.narrow(1.0, NEAREST);
            instruction
                .compute(statement, 1, move |[a, ..]| compute(Arithmetic::Divide, [one, a, 0]))
        }
        "sqrt" => instruction.compute(statement, 1, move |[a, ..]| format.square_root(a, round)),
        "rsqrt" => approximation(statement, |x| x.sqrt().recip()),
        "sin" => approximation(statement, f64::sin),
        "cos" => approximation(statement, f64::cos),
        "lg2" => approximation(statement, f64::log2),
        "ex2" => approximation(statement, f64::exp2),
        "tanh" => approximation(statement, f64::tanh),
        "abs" => instruction.compute(statement, 1, move |[a, ..]| a & !sign),
        "neg" => instruction.compute(statement, 1, move |[a, ..]| a ^ sign),
        "copysign" => statement.compute(2, ty, move |[a, b, ..]| a & sign | b & !sign),
        "min" | "max" => {
            let wanted = if statement.name == "min" { Ordering::Less } else { Ordering::Greater };
            let keeps_nan = statement.take("NaN");
            // `.xorsign.abs` compares magnitudes, and gives the result the sign of the product.
            let multiplies_signs = statement.take("xorsign");
            if multiplies_signs != statement.take("abs") || statement.operands.len() == 4 {
                return Err(statement.unsupported());
            }
            let sign = if multiplies_signs { sign } else { 0 };
            instruction.compute(statement, 2, move |[a, b, _]| {
                let has_nan = format.widen(a).is_nan() || format.widen(b).is_nan();
                if keeps_nan && has_nan {
                    format.nan()
                } else {
                    format.pick(wanted, a & !sign, b & !sign) | (a ^ b) & sign
                }
            })
        }
        "testp" => {
            let test = statement.take_as(class_test).ok_or_else(|| statement.unsupported())?;
            statement
                .compute(1, ty, move |[a, ..]| test(format.widen(a), format.is_subnormal(a)).into())
        }
        _ => Err(statement.unsupported()),
    }
}

/// Returns the test that a modifier of `testp` names. The test takes the value as an `f64`, and
/// whether it is subnormal in its own format.
fn class_test(modifier: &str) -> Option<fn(f64, bool) -> bool> {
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

/// The type and the modifiers of a floating-point instruction.
#[derive(Clone, Copy)]
struct FloatInstruction {
    ty: Type,
    format: Format,
    modifiers: FloatModifiers,
}

impl FloatInstruction {
    /// Decodes an instruction that applies `compute` to each packed value, with the modifiers
    /// applied to its inputs and its result.
    fn compute(
        self,
        statement: &Statement,
        count: usize,
        compute: impl Fn([u64; 3]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        let Self { ty, format, modifiers } = self;
        statement.compute(count, ty, move |[a, b, c, _]| {
            each_half(ty, [a, b, c], |values| {
                modifiers
                    .result(format, compute(values.map(|value| modifiers.input(format, value))))
            })
        })
    }
}
