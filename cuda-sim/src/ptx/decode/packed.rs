//! Decodes the integer instructions that keep several values in one register: arithmetic on pairs,
//! and `cvt.pack`. The video instructions, which do so too, have their own module.

use super::statement::{Decoded, Statement};
use crate::ptx::types::{Kind, Type};

/// Whether `modifier` is the type of a pair of integers.
pub(super) fn is_pair(modifier: &str) -> bool {
    matches!(modifier, "u16x2" | "s16x2")
}

/// Decodes `add`, `min` and `max` on pairs.
pub(super) fn arithmetic(statement: &mut Statement) -> Decoded {
    let is_signed = statement.require(&["u16x2", "s16x2"])? == "s16x2";
    let half = Type { bits: 16, ..if is_signed { Type::S32 } else { Type::U32 } };
    let rectifies = statement.name != "add" && statement.take("relu");
    let operation: fn(i128, i128) -> i128 = match statement.name {
        "add" => |a, b| a + b,
        "min" => i128::min,
        _ => i128::max,
    };
    let compute = move |a, b| {
        let result = operation(half.extend(a), half.extend(b));
        if rectifies && result < 0 { 0 } else { half.trim(result as u64) }
    };
    statement
        .compute(2, Type::U32, move |[a, b, ..]| compute(a >> 16, b >> 16) << 16 | compute(a, b))
}

/// Decodes `cvt.pack`, which saturates two values and puts them side by side. Where they do not
/// fill the register, the bits of a third operand follow.
pub(super) fn pack(statement: &mut Statement) -> Decoded {
    statement.require(&["pack"])?;
    statement.require(&["sat"])?;
    let name = statement.require(&["u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"])?;
    let kind = if name.starts_with('s') { Kind::Signed } else { Kind::Unsigned };
    let to = Type { kind, bits: name[1..].parse().expect("each of those names has a width") };
    statement.require(&["s32"])?;
    let count = if statement.take("b32") { 3 } else { 2 };
    let convert = move |value| to.trim(to.saturate(Type::S32.extend(value)));
    statement.compute(count, Type::S32, move |[a, b, c, _]| {
        (c << to.bits | convert(a)) << to.bits | convert(b)
    })
}
