//! Logic, shifts and bit fields.

use super::{Decoded, Statement};
use crate::ptx::types::{Kind, Type};

/// The lowest `count` bits set.
fn ones(count: u64) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let t = s.take_type()?;
    let width = u64::from(t.bits);
    match s.name {
        "and" => s.compute(2, t, |[a, b, ..]| a & b),
        "or" => s.compute(2, t, |[a, b, ..]| a | b),
        "xor" => s.compute(2, t, |[a, b, ..]| a ^ b),
        "not" => s.compute(1, t, |[a, ..]| !a),
        "cnot" => s.compute(1, t, move |[a, ..]| (t.trim(a) == 0).into()),
        "lop3" => s.compute(4, t, |[a, b, c, table]| {
            let side = |value: u64, bit| if bit == 0 { !value } else { value };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |bits, row| bits | side(a, row & 4) & side(b, row & 2) & side(c, row & 1))
        }),
        "shl" => s.compute(2, t, |[a, b, ..]| a.checked_shl(b as u32).unwrap_or(0)),
        "shr" => s.compute(2, t, move |[a, b, ..]| (t.extend(a) >> (b as u32).min(64)) as u64),
        "shf" => {
            let is_left = s.require(&["l", "r"])? == "l";
            let wraps = s.require(&["wrap", "clamp"])? == "wrap";
            s.compute(3, t, move |[a, b, c, _]| {
                let (both, by) = (b << 32 | Type::U32.trim(a), amount(c, wraps));
                if is_left { both << by >> 32 } else { both >> by }
            })
        }
        "popc" => s.compute(1, t, move |[a, ..]| t.trim(a).count_ones().into()),
        "clz" => s.compute(1, t, move |[a, ..]| u64::from(t.trim(a).leading_zeros()) + width - 64),
        "brev" => s.compute(1, t, move |[a, ..]| a.reverse_bits() >> (64 - width)),
        "bfind" => {
            let gives_shift = s.take("shiftamt");
            s.compute(1, t, move |[a, ..]| {
                let value = t.extend(a);
                match (value.max(!value) as u64).checked_ilog2() {
                    Some(top) if gives_shift => width - 1 - u64::from(top),
                    Some(top) => top.into(),
                    None => u64::MAX,
                }
            })
        }
        "bfe" => s.compute(3, t, move |[a, start, len, _]| {
            let field = (t.extend(a) >> (start & 0xFF).min(64)) as u64;
            match (len & 0xFF).min(64) as u32 {
                0 => 0,
                bits => Type { bits, ..t }.extend(field) as u64,
            }
        }),
        "bfi" => s.compute(4, t, |[a, b, start, len]| {
            let place = |value: u64| value.checked_shl(start as u32 & 0xFF).unwrap_or(0);
            let mask = place(ones(len & 0xFF));
            b & !mask | place(a) & mask
        }),
        "szext" => {
            let wraps = s.require(&["wrap", "clamp"])? == "wrap";
            s.compute(2, t, move |[a, b, ..]| match amount(b, wraps) {
                0 => 0,
                bits => Type { bits, ..t }.extend(a) as u64,
            })
        }
        "bmsk" => {
            let wraps = s.require(&["wrap", "clamp"])? == "wrap";
            s.compute(2, t, move |[a, b, ..]| ones(amount(b, wraps).into()) << amount(a, wraps))
        }
        "fns" => s.compute(3, t, |[mask, base, offset, _]| {
            let (base, offset) = (base % 32, offset as i32);
            let is_set = |bit: &u64| mask >> bit & 1 == 1;
            let found = match offset {
                0 => Some(base).filter(is_set),
                1.. => (base..32).filter(is_set).nth(offset as usize - 1),
                _ => (0..=base).rev().filter(is_set).nth(!offset as usize),
            };
            found.unwrap_or(u64::MAX)
        }),
        "prmt" => s.compute(3, t, |[a, b, c, _]| {
            let both = b << 32 | Type::U32.trim(a);
            (0..4).fold(0, |result, place| {
                let selector = c >> (4 * place);
                let byte =
                    Type { kind: Kind::Signed, bits: 8 }.extend(both >> (8 * (selector & 7)));
                let byte = if selector & 8 == 0 { byte } else { byte >> 8 };
                result | (byte as u64 & 0xFF) << (8 * place)
            })
        }),
        _ => Err(s.unsupported()),
    }
}

/// A number of bits, from 0 to 32.
fn amount(operand: u64, wraps: bool) -> u32 {
    if wraps { operand as u32 % 32 } else { (operand as u32).min(32) }
}
