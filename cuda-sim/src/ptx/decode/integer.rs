//! Integer arithmetic.

use super::{CARRY, Decoded, Statement, ZERO};
use crate::ptx::program::{Operation, Source, lanewise};
use crate::ptx::types::{Kind, Type};

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let t = s.take_type()?;
    if s.name.ends_with('c') || s.modifiers.contains(&"cc") {
        return with_carry(s, t);
    }
    let name = s.name;
    match name {
        "add" if s.take("sat") => {
            s.compute(2, t, move |[a, b, ..]| t.saturate(t.extend(a) + t.extend(b)))
        }
        "sub" if s.take("sat") => {
            s.compute(2, t, move |[a, b, ..]| t.saturate(t.extend(a) - t.extend(b)))
        }
        "add" => s.compute(2, t, |[a, b, ..]| a.wrapping_add(b)),
        "sub" => s.compute(2, t, |[a, b, ..]| a.wrapping_sub(b)),
        "mul" | "mul24" => {
            let product = Product::new(s, t)?;
            s.compute(2, t, move |[a, b, ..]| product.of(a, b))
        }
        "mad" | "mad24" => {
            let product = Product::new(s, t)?;
            s.compute(3, t, move |[a, b, c, _]| product.of(a, b).wrapping_add(c))
        }
        // PTX leaves the result of dividing by zero open.
        "div" => s.compute(2, t, move |[a, b, ..]| {
            t.extend(a).checked_div(t.extend(b)).unwrap_or(-1) as u64
        }),
        "rem" => s.compute(2, t, move |[a, b, ..]| {
            t.extend(a).checked_rem(t.extend(b)).unwrap_or(-1) as u64
        }),
        "abs" => s.compute(1, t, move |[a, ..]| t.extend(a).unsigned_abs() as u64),
        "neg" => s.compute(1, t, |[a, ..]| a.wrapping_neg()),
        "min" | "max" => {
            let (is_min, floor) = (s.name == "min", if s.take("relu") { 0 } else { i128::MIN });
            s.compute(2, t, move |[a, b, ..]| {
                let (a, b) = (t.extend(a), t.extend(b));
                floor.max(if is_min { a.min(b) } else { a.max(b) }) as u64
            })
        }
        "sad" => s.compute(3, t, move |[a, b, c, _]| {
            c.wrapping_add(t.extend(a).abs_diff(t.extend(b)) as u64)
        }),
        "dp4a" | "dp2a" => {
            let left = Type { bits: if name == "dp4a" { 8 } else { 16 }, ..t };
            let right = Type { bits: 8, ..s.take_type()? };
            let skipped = if name == "dp2a" && s.require(&["lo", "hi"])? == "hi" { 16 } else { 0 };
            s.compute(3, t, move |[a, b, c, _]| {
                let product =
                    |at| left.extend(a >> (at * left.bits)) * right.extend(b >> (skipped + at * 8));
                c.wrapping_add((0..32 / left.bits).map(product).sum::<i128>() as u64)
            })
        }
        _ => Err(s.unsupported()),
    }
}

/// The part of a product that `.lo`, `.hi` or `.wide` asks for.
#[derive(Clone, Copy)]
struct Product {
    factor: Type,
    shift: u32,
}

impl Product {
    fn new(s: &mut Statement, t: Type) -> Result<Self, crate::ptx::Refusal> {
        let is_high = s.require(&["lo", "hi", "wide"])? == "hi";
        let (bits, shift) = if s.name.ends_with("24") { (24, 16) } else { (t.bits, t.bits) };
        Ok(Self { factor: Type { bits, ..t }, shift: if is_high { shift } else { 0 } })
    }

    #[inline]
    fn of(self, a: u64, b: u64) -> u64 {
        (self.factor.extend(a).wrapping_mul(self.factor.extend(b)) >> self.shift) as u64
    }
}

/// `add`, `sub` and `mad` that read the carry flag, set it, or both.
fn with_carry(s: &mut Statement, t: Type) -> Decoded {
    let (name, unsigned) = (s.name.trim_end_matches('c'), Type { kind: Kind::Unsigned, ..t });
    let (product, sign) = match name {
        "add" => (None, 1),
        "sub" => (None, -1),
        "mad" => (Some(Product::new(s, t)?), 1),
        _ => return Err(s.unsupported()),
    };
    let sets_carry = s.take("cc");
    let (result, mut sources) = s.split(if product.is_some() { 3 } else { 2 }, t)?;
    sources.resize(3, ZERO);
    sources.push(if name == s.name { ZERO } else { Source::Register(CARRY) });

    let exact = move |[a, b, c, carry]: [u64; 4]| {
        let (a, b) = product.map_or((a, b), |product| (product.of(a, b), c));
        unsigned.extend(a) + sign * (unsigned.extend(b) + i128::from(carry & 1))
    };
    let mut results = vec![(s.register(result)?, lanewise(move |values| exact(values) as u64))];
    if sets_carry {
        results.push((CARRY, lanewise(move |values| (exact(values) >> t.bits) as u64)));
    }
    Ok(Operation::Compute { sources, results })
}
