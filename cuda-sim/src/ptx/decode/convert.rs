//! Decodes moves, conversions between types, and conversions between kinds of address.

use super::float::{FloatModifiers, take_rounding};
use super::statement::{Decoded, Operand, Statement};
use crate::ptx::float::{Format, NEAREST};
use crate::ptx::program::{Operation, lanewise, window};
use crate::ptx::types::Type;

/// The state spaces of `cvta`, except that of a cluster's shared memory.
const STATE_SPACES: &[&str] =
    &["global", "const", "local", "param", "param::entry", "shared", "shared::cta"];

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    match statement.name {
        "mov" => mov(statement),
        "cvt" => cvt(statement),
        // This is `cvta`.
        _ => {
            let ty = statement.take_type()?;
            let is_from_generic = statement.take("to");
            // Only shared addresses differ from their generic form.
            if !statement.require(STATE_SPACES)?.starts_with("shared") {
                statement.compute(1, ty, |[a, ..]| a)
            } else if is_from_generic {
                statement.compute(1, ty, |[a, ..]| window::split(a).1)
            } else {
                statement.compute(1, ty, |[a, ..]| window::SHARED | window::split(a).1)
            }
        }
    }
}

/// Decodes a plain move, or one that packs a vector into a register or unpacks it.
fn mov(statement: &mut Statement) -> Decoded {
    let ty = statement.take_type()?;
    if let Some(vector) = statement.take_any(&["v2", "v4"]) {
        let len = if vector == "v2" { 2 } else { 4 };
        let [to, from] = statement.operands()?;
        let registers = statement.registers(statement.vector(to, len)?)?;
        let copies = (0..len).map(|index| lanewise(move |values| values[index]));
        let sources = statement.sources(statement.vector(from, len)?, ty)?;
        return Ok(Operation::Compute {
            sources,
            results: registers.into_iter().zip(copies).collect(),
        });
    }
    let part_type = |parts: &[Operand]| match parts.len() {
        count @ (1 | 2 | 4) if ty.bits >= 8 => Ok(Type { bits: ty.bits / count as u32, ..ty }),
        _ => Err(statement.malformed("must pack two or four values")),
    };
    match statement.operands()? {
        [Operand::Vector(parts), whole] => {
            let bits = part_type(parts)?.bits;
            let results = parts.iter().zip(0..).map(|(part, index)| {
                Ok((statement.register(part)?, lanewise(move |[a, ..]| a >> (index * bits))))
            });
            let results = results.collect::<Result<_, _>>()?;
            Ok(Operation::Compute { sources: vec![statement.source(whole, ty)?], results })
        }
        [whole, Operand::Vector(parts)] => {
            let part = part_type(parts)?;
            let count = parts.len();
            let pack = lanewise(move |values| {
                let mut packed = 0;
                for (value, index) in values[..count].iter().zip(0..) {
                    packed |= part.trim(*value) << (index * part.bits);
                }
                packed
            });
            let results = vec![(statement.register(whole)?, pack)];
            Ok(Operation::Compute { sources: statement.sources(parts, part)?, results })
        }
        _ => statement.compute(1, ty, |[a, ..]| a),
    }
}

/// Takes a modifier that rounds a float to a whole number, and returns the function that does so.
fn take_integer_rounding(statement: &mut Statement) -> Option<fn(f64) -> f64> {
    statement.take_as(|modifier| match modifier {
        "rni" => Some(f64::round_ties_even as fn(f64) -> f64),
        "rzi" => Some(f64::trunc),
        "rmi" => Some(f64::floor),
        "rpi" => Some(f64::ceil),
        _ => None,
    })
}

fn cvt(statement: &mut Statement) -> Decoded {
    let to = statement.take_type()?;
    let from = statement.take_type()?;
    if to.format().is_none() && from.format().is_none() {
        if statement.take("sat") {
            return statement.compute(1, from, move |[a, ..]| to.saturate(from.extend(a)));
        }
        return statement.compute(1, from, move |[a, ..]| to.extend(from.extend(a) as u64) as u64);
    }

    let modifiers = FloatModifiers::take(statement);
    let round = take_rounding(statement).unwrap_or(NEAREST);
    let round_to_integer = take_integer_rounding(statement).unwrap_or(|value| value);
    // In a conversion, `.ftz` affects only f32 values.
    let modifiers_for = move |format| {
        let mut modifiers = modifiers;
        modifiers.flushes &= format == Format::Single;
        modifiers
    };
    let read = move |format: Format, bits| {
        round_to_integer(format.widen(modifiers_for(format).input(format, bits)))
    };
    match (to.format(), from.format()) {
        _ if from.is_pair() => Err(statement.unsupported()),
        (Some(format), Some(source)) => {
            // Conversions from f64, and from bf16 to f32, keep the sign and the payload of a NaN.
            let keeps_nan =
                source == Format::Double || (source, format) == (Format::BFloat, Format::Single);
            let stays_finite = statement.take("satfinite");
            let narrow = move |value| match format.narrow(value, round) {
                bits if stays_finite && bits & !format.sign() == format.infinity() => bits - 1,
                bits => bits,
            };
            let convert = move |a| match narrow(read(source, a)) {
                bits if keeps_nan && modifiers.keeps_nan() && format.widen(bits).is_nan() => {
                    if source == Format::BFloat {
                        from.trim(a) << 16
                    } else {
                        bits
                    }
                }
                bits => modifiers_for(format).result(format, bits),
            };
            if to.is_pair() {
                statement.compute(2, from, move |[a, b, ..]| convert(a) << 16 | convert(b))
            } else {
                statement.compute(1, from, move |[a, ..]| convert(a))
            }
        }
        (Some(format), None) => statement.compute(1, from, move |[a, ..]| {
            modifiers.result(format, format.round_integer(from.extend(a), round))
        }),
        (None, Some(source)) => {
            // A NaN becomes 0, unless either type has 64 bits. Then only the top bit is set.
            let is_wide = source == Format::Double || to.bits == 64;
            let nan_result = if is_wide { to.extend(1 << (to.bits - 1)) as u64 } else { 0 };
            statement.compute(1, from, move |[a, ..]| match read(source, a) {
                value if value.is_nan() => nan_result,
                value => to.saturate(value as i128),
            })
        }
        (None, None) => unreachable!("handled above"),
    }
}
