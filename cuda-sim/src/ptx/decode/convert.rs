//! Moves, and conversions between types and between kinds of address.

use super::float::{Edges, take_rounding};
use super::{Decoded, Operand, Statement};
use crate::ptx::float::{Format, NEAREST};
use crate::ptx::program::{Operation, lanewise, window};
use crate::ptx::types::Type;

pub(super) fn decode(s: &mut Statement) -> Decoded {
    match s.name {
        "mov" => mov(s),
        "cvt" => cvt(s),
        "cvta" => {
            let (t, is_from_generic) = (s.take_type()?, s.take("to"));
            match s.require(&["global", "const", "local", "param", "shared", "shared::cta"])? {
                space if !space.starts_with("shared") => s.compute(1, t, |[a, ..]| a),
                _ if is_from_generic => s.compute(1, t, |[a, ..]| window::split(a).1),
                _ => s.compute(1, t, |[a, ..]| window::SHARED | window::split(a).1),
            }
        }
        _ => {
            let is_in: fn(u64) -> bool = match s.require(&["global", "local", "shared"])? {
                "global" => |window| window < window::SHARED,
                "local" => |window| window == window::LOCAL,
                _ => |window| window == window::SHARED,
            };
            s.compute(1, Type::U32, move |[a, ..]| is_in(window::split(a).0).into())
        }
    }
}

fn mov(s: &mut Statement) -> Decoded {
    let t = s.take_type()?;
    let part = |parts: &[Operand]| match parts.len() {
        count @ (1 | 2 | 4) if t.bits >= 8 => Ok(Type { bits: t.bits / count as u32, ..t }),
        _ => Err(s.malformed("packs two or four values")),
    };
    match s.operands()? {
        [Operand::Vector(parts), whole] => {
            let bits = part(parts)?.bits;
            let results = parts.iter().zip(0..).map(|(part, index)| {
                Ok((s.register(part)?, lanewise(move |[a, ..]| a >> (index * bits))))
            });
            let results = results.collect::<Result<_, _>>()?;
            Ok(Operation::Compute { sources: vec![s.source(whole, t)?], results })
        }
        [whole, Operand::Vector(parts)] => {
            let (part, count) = (part(parts)?, parts.len());
            let pack = lanewise(move |values| {
                (0..count).fold(0, |all, at| all | part.trim(values[at]) << (at as u32 * part.bits))
            });
            let results = vec![(s.register(whole)?, pack)];
            Ok(Operation::Compute { sources: s.sources(parts, part)?, results })
        }
        _ => s.compute(1, t, |[a, ..]| a),
    }
}

fn take_integer_rounding(s: &mut Statement) -> Option<fn(f64) -> f64> {
    s.take_as(|modifier| match modifier {
        "rni" => Some(f64::round_ties_even as fn(f64) -> f64),
        "rzi" => Some(f64::trunc),
        "rmi" => Some(f64::floor),
        "rpi" => Some(f64::ceil),
        _ => None,
    })
}

fn cvt(s: &mut Statement) -> Decoded {
    let (to, from) = (s.take_type()?, s.take_type()?);
    if to.format().is_none() && from.format().is_none() {
        return match s.take("sat") {
            true => s.compute(1, from, move |[a, ..]| to.saturate(from.extend(a))),
            false => s.compute(1, from, move |[a, ..]| to.extend(from.extend(a) as u64) as u64),
        };
    }

    let (edges, round) = (Edges::take(s), take_rounding(s).unwrap_or(NEAREST));
    let whole = take_integer_rounding(s).unwrap_or(|value| value);
    // Here `.ftz` concerns only f32.
    let edges_of = move |format| {
        let mut edges = edges;
        edges.flushes &= format == Format::Single;
        edges
    };
    let read =
        move |format: Format, bits| whole(format.widen(edges_of(format).input(format, bits)));
    match (to.format(), from.format()) {
        _ if from.is_pair() => Err(s.unsupported()),
        (Some(format), Some(source)) => {
            // These two keep the sign and payload of a NaN.
            let keeps_nan =
                source == Format::Double || (source, format) == (Format::Brain, Format::Single);
            let convert = move |a| match format.narrow(read(source, a), round) {
                bits if keeps_nan && edges.keeps_nan() && format.widen(bits).is_nan() => {
                    if source == Format::Brain { from.trim(a) << 16 } else { bits }
                }
                bits => edges_of(format).result(format, bits),
            };
            match to.is_pair() {
                true => s.compute(2, from, move |[a, b, ..]| convert(a) << 16 | convert(b)),
                false => s.compute(1, from, move |[a, ..]| convert(a)),
            }
        }
        (Some(format), None) => s.compute(1, from, move |[a, ..]| {
            edges.result(format, format.round_integer(from.extend(a), round))
        }),
        (None, Some(source)) => {
            let is_wide = source == Format::Double || to.bits == 64;
            let of_nan = if is_wide { to.extend(1 << (to.bits - 1)) as u64 } else { 0 };
            s.compute(1, from, move |[a, ..]| match read(source, a) {
                value if value.is_nan() => of_nan,
                value => to.saturate(value as i128),
            })
        }
        (None, None) => unreachable!("handled above"),
    }
}
