//! Decodes logic, shift and bit-field instructions.

use super::statement::{Decoded, Statement};
use crate::ptx::program::{Operation, Source, lanewise};
use crate::ptx::types::{Kind, Type};

/// Returns a mask of the lowest `count` bits.
fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let ty = statement.take_type()?;
    let width = u64::from(ty.bits);
    match statement.name {
        "and" => statement.compute(2, ty, |[a, b, ..]| a & b),
        "or" => statement.compute(2, ty, |[a, b, ..]| a | b),
        "xor" => statement.compute(2, ty, |[a, b, ..]| a ^ b),
        "not" => statement.compute(1, ty, |[a, ..]| !a),
        "cnot" => statement.compute(1, ty, move |[a, ..]| (ty.trim(a) == 0).into()),
        "lop3" => lop3(statement, ty),
        "shl" => statement.compute(2, ty, |[a, b, ..]| a.checked_shl(b as u32).unwrap_or(0)),
        "shr" => {
            statement.compute(2, ty, move |[a, b, ..]| (ty.extend(a) >> (b as u32).min(64)) as u64)
        }
        "shf" => {
            let is_left = statement.require(&["l", "r"])? == "l";
            let wraps = statement.require(&["wrap", "clamp"])? == "wrap";
            statement.compute(3, ty, move |[a, b, c, _]| {
                let both = b << 32 | Type::U32.trim(a);
                let shift = bit_count(c, wraps);
                if is_left { both << shift >> 32 } else { both >> shift }
            })
        }
        "popc" => statement.compute(1, ty, move |[a, ..]| ty.trim(a).count_ones().into()),
        "clz" => statement
            .compute(1, ty, move |[a, ..]| u64::from(ty.trim(a).leading_zeros()) + width - 64),
        "brev" => statement.compute(1, ty, move |[a, ..]| a.reverse_bits() >> (64 - width)),
        "bfind" => {
            let gives_shift = statement.take("shiftamt");
            statement.compute(1, ty, move |[a, ..]| {
                let value = ty.extend(a);
                // In a negative value, the bit to find is the highest zero.
                match (value.max(!value) as u64).checked_ilog2() {
                    Some(top) if gives_shift => width - 1 - u64::from(top),
                    Some(top) => top.into(),
                    None => u64::MAX,
                }
            })
        }
        "bfe" => statement.compute(3, ty, move |[a, start, len, _]| {
            let field = (ty.extend(a) >> (start & 0xFF).min(64)) as u64;
            match (len & 0xFF).min(64) as u32 {
                0 => 0,
                bits => Type { bits, ..ty }.extend(field) as u64,
            }
        }),
        "bfi" => statement.compute(4, ty, |[a, b, start, len]| {
            let shift_into_place = |value: u64| value.checked_shl(start as u32 & 0xFF).unwrap_or(0);
            let mask = shift_into_place(ones(len & 0xFF));
            b & !mask | shift_into_place(a) & mask
        }),
        "szext" => {
            let wraps = statement.require(&["wrap", "clamp"])? == "wrap";
            statement.compute(2, ty, move |[a, b, ..]| match bit_count(b, wraps) {
                0 => 0,
                bits => Type { bits, ..ty }.extend(a) as u64,
            })
        }
        "bmsk" => {
            let wraps = statement.require(&["wrap", "clamp"])? == "wrap";
            statement.compute(2, ty, move |[a, b, ..]| {
                ones(bit_count(b, wraps).into()) << bit_count(a, wraps)
            })
        }
        "fns" => statement.compute(3, ty, |[mask, base, offset, _]| {
            let base = base % 32;
            let offset = offset as i32;
            let is_set = |bit: &u64| mask >> bit & 1 == 1;
            let found = match offset {
                0 => Some(base).filter(is_set),
                1.. => (base..32).filter(is_set).nth(offset as usize - 1),
                _ => (0..=base).rev().filter(is_set).nth(!offset as usize),
            };
            found.unwrap_or(u64::MAX)
        }),
        "prmt" => {
            let mode = statement.take_as(permutation_mode);
            statement.compute(3, ty, move |[a, b, c, _]| {
                let selectors = mode.map_or(c, |selectors| selectors[c as usize % 4]);
                let both = b << 32 | Type::U32.trim(a);
                let mut result = 0;
                for index in 0..4 {
                    // The low three bits of a selector pick a byte. The fourth asks for that byte's
                    // sign in its place.
                    let selector = selectors >> (4 * index);
                    let byte =
                        Type { kind: Kind::Signed, bits: 8 }.extend(both >> (8 * (selector & 7)));
                    let byte = if selector & 8 == 0 { byte } else { byte >> 8 };
                    result |= (byte as u64 & 0xFF) << (8 * index);
                }
                result
            })
        }
        _ => Err(statement.unsupported()),
    }
}

/// Decodes `lop3`. With `.and` or `.or`, it also combines a predicate with whether the result is
/// not zero.
fn lop3(statement: &mut Statement, ty: Type) -> Decoded {
    let apply = |[a, b, c, table]: [u64; 4]| {
        // Each set bit of the truth table stands for one combination of the three inputs.
        let matching = |value: u64, bit| if bit == 0 { !value } else { value };
        let mut result = 0;
        for row in (0..8).filter(|row| table >> row & 1 == 1) {
            result |= matching(a, row & 4) & matching(b, row & 2) & matching(c, row & 1);
        }
        result
    };
    let Some(combination) = statement.take_any(&["and", "or"]) else {
        return statement.compute(4, ty, apply);
    };
    let is_and = combination == "and";
    let (result, mut sources) = statement.split(5, ty)?;
    let Source::Constant(table) = sources.remove(3) else {
        return Err(statement.malformed("needs a constant truth table"));
    };
    let value = lanewise(move |[a, b, c, _]| apply([a, b, c, table]));
    let predicate = lanewise(move |[a, b, c, other]| {
        let is_set = u64::from(ty.trim(apply([a, b, c, table])) != 0);
        if is_and { is_set & other } else { is_set | other }
    });
    let results = statement.pair(result)?.into_iter().zip([value, predicate]).collect();
    Ok(Operation::Compute { sources, results })
}

/// Returns the selectors that a mode of `prmt` uses, for each value of the third operand's lowest
/// two bits.
fn permutation_mode(modifier: &str) -> Option<[u64; 4]> {
    Some(match modifier {
        "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
        "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
        "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
        "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
        "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
        "rc16" => [0x1010, 0x3232, 0x1010, 0x3232],
        _ => return None,
    })
}

/// Reads `operand` as a number of bits from 0 to 32. A larger number either wraps or is clamped.
pub(super) fn bit_count(operand: u64, wraps: bool) -> u32 {
    if wraps { operand as u32 % 32 } else { (operand as u32).min(32) }
}
