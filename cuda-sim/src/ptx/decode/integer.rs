//! Decodes integer arithmetic.

use super::statement::{CARRY, Decoded, Statement, ZERO};
use crate::ptx::error::ParseError;
use crate::ptx::program::{Operation, Source, lanewise};
use crate::ptx::types::{Kind, Type};

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let ty = statement.take_type()?;
    if statement.name.ends_with('c') || statement.modifiers.contains(&"cc") {
        return with_carry(statement, ty);
    }
    let name = statement.name;
    match name {
        "add" if statement.take("sat") => {
            statement.compute(2, ty, move |[a, b, ..]| ty.saturate(ty.extend(a) + ty.extend(b)))
        }
        "sub" if statement.take("sat") => {
            statement.compute(2, ty, move |[a, b, ..]| ty.saturate(ty.extend(a) - ty.extend(b)))
        }
        "add" => statement.compute(2, ty, |[a, b, ..]| a.wrapping_add(b)),
        "sub" => statement.compute(2, ty, |[a, b, ..]| a.wrapping_sub(b)),
        "mul" | "mul24" => {
            let product = Product::new(statement, ty)?;
            statement.compute(2, ty, move |[a, b, ..]| product.compute(a, b))
        }
        "mad" | "mad24" => {
            let product = Product::new(statement, ty)?;
            if statement.take("sat") {
                return statement.compute(3, ty, move |[a, b, c, _]| {
                    ty.saturate(ty.extend(product.compute(a, b)) + ty.extend(c))
                });
            }
            statement.compute(3, ty, move |[a, b, c, _]| product.compute(a, b).wrapping_add(c))
        }
        // PTX does not specify the result of dividing by zero. Here all of its bits are set.
        "div" => statement.compute(2, ty, move |[a, b, ..]| {
            ty.extend(a).checked_div(ty.extend(b)).unwrap_or(-1) as u64
        }),
        "rem" => statement.compute(2, ty, move |[a, b, ..]| {
            ty.extend(a).checked_rem(ty.extend(b)).unwrap_or(-1) as u64
        }),
        "abs" => statement.compute(1, ty, move |[a, ..]| ty.extend(a).unsigned_abs() as u64),
        "neg" => statement.compute(1, ty, |[a, ..]| a.wrapping_neg()),
        "min" | "max" => {
            let is_min = statement.name == "min";
            let floor = if statement.take("relu") { 0 } else { i128::MIN };
            statement.compute(2, ty, move |[a, b, ..]| {
                let a = ty.extend(a);
                let b = ty.extend(b);
                floor.max(if is_min { a.min(b) } else { a.max(b) }) as u64
            })
        }
        "sad" => statement.compute(3, ty, move |[a, b, c, _]| {
            c.wrapping_add(ty.extend(a).abs_diff(ty.extend(b)) as u64)
        }),
        "dp4a" | "dp2a" => {
            let left = Type { bits: if name == "dp4a" { 8 } else { 16 }, ..ty };
            let right = Type { bits: 8, ..statement.take_type()? };
            let skipped_bits =
                if name == "dp2a" && statement.require(&["lo", "hi"])? == "hi" { 16 } else { 0 };
            statement.compute(3, ty, move |[a, b, c, _]| {
                let product = |index| {
                    left.extend(a >> (index * left.bits))
                        * right.extend(b >> (skipped_bits + index * 8))
                };
                c.wrapping_add((0..32 / left.bits).map(product).sum::<i128>() as u64)
            })
        }
        _ => Err(statement.unsupported()),
    }
}

/// A multiplication that gives the part of the product which `.lo`, `.hi` or `.wide` asks for.
#[derive(Clone, Copy)]
struct Product {
    factor: Type,
    shift: u32,
}

impl Product {
    fn new(statement: &mut Statement, ty: Type) -> Result<Self, ParseError> {
        let is_high = statement.require(&["lo", "hi", "wide"])? == "hi";
        let (bits, shift) =
            if statement.name.ends_with("24") { (24, 16) } else { (ty.bits, ty.bits) };
        Ok(Self { factor: Type { bits, ..ty }, shift: if is_high { shift } else { 0 } })
    }

    #[inline]
    fn compute(self, a: u64, b: u64) -> u64 {
        (self.factor.extend(a).wrapping_mul(self.factor.extend(b)) >> self.shift) as u64
    }
}

/// Decodes the forms of `add`, `sub` and `mad` that read the carry flag, set it, or do both.
fn with_carry(statement: &mut Statement, ty: Type) -> Decoded {
    let name = statement.name.trim_end_matches('c');
    let reads_carry = name != statement.name;
    let unsigned = Type { kind: Kind::Unsigned, ..ty };
    let (product, sign) = match name {
        "add" => (None, 1),
        "sub" => (None, -1),
        "mad" => (Some(Product::new(statement, ty)?), 1),
        _ => return Err(statement.unsupported()),
    };
    let sets_carry = statement.take("cc");
    let (result, mut sources) = statement.split(if product.is_some() { 3 } else { 2 }, ty)?;
    sources.resize(3, ZERO);
    sources.push(if reads_carry { Source::Register(CARRY) } else { ZERO });

    let exact = move |[a, b, c, carry]: [u64; 4]| {
        let (a, b) = product.map_or((a, b), |product| (product.compute(a, b), c));
        unsigned.extend(a) + sign * (unsigned.extend(b) + i128::from(carry & 1))
    };
    let mut results =
        vec![(statement.register(result)?, lanewise(move |values| exact(values) as u64))];
    if sets_carry {
        results.push((CARRY, lanewise(move |values| (exact(values) >> ty.bits) as u64)));
    }
    Ok(Operation::Compute { sources, results })
}
