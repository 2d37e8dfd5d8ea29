//! Decodes the video instructions, such as `vadd`, `vmin2` and `vset4`.
//!
//! They compute on bytes, half-words or whole words, which a selector after an operand picks, as in
//! `%r1.b0`. A name that ends in 2 or 4 computes that many results at once.
//!
//! On today's GPUs, the instructions with one result depart from the manual in several ways. Their
//! results here are the GPU's. Their saturating forms are not modelled.

use super::bits::bit_count;
use super::compare::take_integer_test;
use super::statement::{Decoded, Operand, Statement, ZERO};
use crate::ptx::error::ParseError;
use crate::ptx::program::{Operation, Register, Source, lanewise};
use crate::ptx::types::Type;

/// Splits an instruction's name into its operation and the number of its results.
fn split_name(name: &str) -> (&str, u32) {
    match name.as_bytes().last() {
        Some(b'2') => (&name[..name.len() - 1], 2),
        Some(b'4') => (&name[..name.len() - 1], 4),
        _ => (name, 1),
    }
}

pub(super) fn is_instruction(name: &str) -> bool {
    matches!(
        split_name(name),
        ("vadd" | "vsub" | "vabsdiff" | "vmin" | "vmax" | "vset", _)
            | ("vavrg", 2 | 4)
            | ("vshl" | "vshr", 1)
    )
}

/// The parts that all video instructions have.
struct Video<'a> {
    /// The types of the result, of `a` and of `b`.
    types: [Type; 3],
    /// The selectors of the result, of `a` and of `b`.
    selectors: [Option<&'a str>; 3],
    operation: Box<dyn Fn(i128, i128) -> i128 + Send + Sync>,
    /// `a`, `b` and `c`. A missing `c` is zero.
    sources: Vec<Source>,
    result: Register,
}

fn take_type(statement: &mut Statement) -> Result<Type, ParseError> {
    Ok(if statement.require(&["u32", "s32"])? == "s32" { Type::S32 } else { Type::U32 })
}

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let (name, count) = split_name(statement.name);
    let first_type = take_type(statement)?;
    // `vset` names no type for its result, which has that of `a`.
    let left_type = if name == "vset" { first_type } else { take_type(statement)? };
    let types = [first_type, left_type, take_type(statement)?];
    let operation: Box<dyn Fn(i128, i128) -> i128 + Send + Sync> = match name {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vmin" => Box::new(i128::min),
        "vmax" => Box::new(i128::max),
        // An average is rounded away from zero.
        "vavrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "vset" => {
            let test = take_integer_test(statement).ok_or_else(|| statement.unsupported())?;
            Box::new(move |a, b| test(a, b).into())
        }
        _ => {
            let wraps = statement.require(&["wrap", "clamp"])? == "wrap";
            let is_left = name == "vshl";
            Box::new(move |a, b| {
                let shift = bit_count(b as u64, wraps);
                if is_left { a << shift } else { a >> shift }
            })
        }
    };
    let secondary = statement.take_any(if count == 1 { &["add", "min", "max"] } else { &["add"] });
    let saturates = count > 1 && statement.take("sat");

    let (first, c) = match &statement.operands[..] {
        [result, a, b] => ([result, a, b], ZERO),
        [result, a, b, c] => ([result, a, b], statement.source(c, Type::U32)?),
        _ => return Err(statement.malformed("takes 3 or 4 operands")),
    };
    let selectors = first.map(|operand| match operand {
        Operand::Selected(_, selector) => Some(*selector),
        _ => None,
    });
    let [result, a, b] = first.map(|operand| match operand {
        Operand::Selected(source, _) => Ok(*source),
        _ => statement.source(operand, Type::U32),
    });
    let result = statement.register(&Operand::Value(result?))?;
    let video = Video { types, selectors, operation, sources: vec![a?, b?, c], result };
    if count == 1 {
        scalar(statement, video, secondary)
    } else {
        packed(statement, video, count, saturates, secondary.is_some())
    }
}

/// Decodes an instruction with one result. That is either combined with `c` by the `secondary`
/// operation, or replaces the part of `c` that its selector picks.
fn scalar(statement: &Statement, video: Video, secondary: Option<&str>) -> Decoded {
    // Returns the type and the lowest bit of the part that an operand's selector picks.
    let part = |operand: usize| {
        let (bits, index) = match video.selectors[operand].map(str::as_bytes) {
            None => (32, 0),
            Some(&[b'b', digit @ b'0'..=b'3']) => (8, digit - b'0'),
            Some(&[b'h', digit @ b'0'..=b'1']) => (16, digit - b'0'),
            Some(_) => return Err(statement.malformed("has an invalid selector")),
        };
        Ok((Type { bits, ..video.types[operand] }, bits * u32::from(index)))
    };
    let (to, to_shift) = part(0)?;
    let (left, left_shift) = part(1)?;
    let (right, right_shift) = part(2)?;
    let combine: fn(i128, i128) -> i128 = match secondary {
        Some("add") => |value, c| value + c,
        Some("min") => i128::min,
        Some(_) => i128::max,
        None => |value, _| value,
    };
    // The secondary operation works on 64 bits. A sum or a difference first wraps around to 32.
    let wide = Type { bits: 64, ..to };
    let wraps = matches!(statement.name, "vadd" | "vsub");
    // `.h1` stores the upper half of the value. Every other selector stores its lowest bits.
    let value_shift = if to.bits == 16 { 0 } else { to_shift };
    let mask = to.trim(u64::MAX) << to_shift;
    let Video { operation, sources, result, .. } = video;
    let compute = lanewise(move |[a, b, c, _]| {
        let value = operation(left.extend(a >> left_shift), right.extend(b >> right_shift));
        let value = if wraps { Type::S32.extend(value as u64) } else { value };
        let value = combine(wide.extend(value as u64), to.extend(c)) as u64;
        c & !mask | value << value_shift & mask
    });
    Ok(Operation::Compute { sources, results: vec![(result, compute)] })
}

/// Decodes an instruction with `count` results. Those that the result's selector picks are either
/// added to `c`, if the instruction `accumulates`, or replace their parts of `c`.
fn packed(
    statement: &Statement,
    video: Video,
    count: u32,
    saturates: bool,
    accumulates: bool,
) -> Decoded {
    let bits = 32 / count;
    // Returns the digits of an operand's selector, last digit first. The parts of `a` and `b` are
    // numbered in one sequence, and with no selector the digits count up from `first`.
    let digits = |operand: usize, first: u32| -> Result<Vec<u32>, ParseError> {
        let Some(selector) = video.selectors[operand] else {
            return Ok((first..first + count).collect());
        };
        let radix = if operand == 0 { count } else { 2 * count };
        let digits = selector
            .strip_prefix(if count == 2 { 'h' } else { 'b' })
            .filter(|digits| operand == 0 || digits.len() == count as usize)
            .and_then(|digits| digits.chars().rev().map(|digit| digit.to_digit(radix)).collect());
        digits.ok_or_else(|| statement.malformed("has an invalid selector"))
    };
    let picked = digits(0, 0)?;
    let left_parts = digits(1, 0)?;
    let right_parts = digits(2, count)?;
    let [to, left, right] = video.types.map(|ty| Type { bits, ..ty });
    let Video { operation, sources, result, .. } = video;
    let compute = lanewise(move |[a, b, mut c, _]| {
        let both = b << 32 | Type::U32.trim(a);
        for &index in &picked {
            let value = operation(
                left.extend(both >> (bits * left_parts[index as usize])),
                right.extend(both >> (bits * right_parts[index as usize])),
            );
            let value = if saturates { to.saturate(value) } else { value as u64 };
            let shift = bits * index;
            c = if accumulates {
                c.wrapping_add(value)
            } else {
                c & !(to.trim(u64::MAX) << shift) | to.trim(value) << shift
            };
        }
        c
    });
    Ok(Operation::Compute { sources, results: vec![(result, compute)] })
}
