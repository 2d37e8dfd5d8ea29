//! Loads, stores and atomics.
//!
//! One warp runs at a time and nothing is cached, so scopes, fences and cache hints change nothing.

use std::cmp::Ordering;

use super::float::{Edges, each_half};
use super::{Decoded, Operand, SINK, Statement, ZERO};
use crate::ptx::Refusal;
use crate::ptx::float::{Arithmetic, Format, NEAREST};
use crate::ptx::program::{Access, Address, Operation, Update};
use crate::ptx::types::Type;

const ATOMIC: &[&str] = &["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
const HINTS: &[&str] = &[
    "weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "cta", "gl", "gpu", "sys", "L1", "L2",
];

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let is_atomic = s.take_any(ATOMIC).is_some();
    s.modifiers.retain(|modifier| {
        let is_policy = modifier.starts_with("L1::") || modifier.starts_with("L2::");
        !HINTS.contains(modifier) && (!is_policy || *modifier == "L2::cache_hint")
    });
    let space = s.take_any(&["global", "const", "local", "param", "shared", "shared::cta"]);
    if matches!(s.name, "prefetch" | "prefetchu" | "membar" | "fence") {
        return Ok(Operation::Nothing);
    }

    let element = s.take_type()?;
    let address = |s: &Statement, operand: &Operand| match operand {
        Operand::Address(base, offset) => Ok(Address {
            base: s.source(base, Type::U32)?,
            offset: *offset,
            is_shared: space.is_some_and(|space| space.starts_with("shared")),
        }),
        _ => Err(s.misfit(operand, "an address in brackets")),
    };
    if matches!(s.name, "atom" | "red") {
        let (count, update) = update(s, element, matches!(space, None | Some("global")))?;
        let (old, at, operands) = match (s.name, &s.operands[..]) {
            ("atom", [old, at, rest @ ..]) if rest.len() == count => (s.register(old)?, at, rest),
            ("red", [at, rest @ ..]) if rest.len() == count => (SINK, at, rest),
            _ => return Err(s.malformed("has the wrong number of operands")),
        };
        let sources = s.sources(operands, element)?;
        let operands = [sources[0], sources.get(1).copied().unwrap_or(ZERO)];
        return Ok(Operation::Atomic { address: address(s, at)?, element, operands, update, old });
    }

    let count = match s.take_any(&["v2", "v4"]) {
        Some("v2") => 2,
        Some(_) => 4,
        None => 1,
    };
    let [first, second] = s.operands()?;
    let (at, values) = if s.name == "st" { (first, second) } else { (second, first) };
    let (address, values) = (address(s, at)?, values.elements());
    if values.len() != count {
        return Err(s.malformed(&format!("moves {count} values")));
    }
    if s.name == "st" {
        let access = if is_atomic { Access::AtomicWrite } else { Access::Write };
        return Ok(Operation::Store {
            address,
            element,
            access,
            values: s.sources(values, element)?,
        });
    }
    let access = if is_atomic { Access::AtomicRead } else { Access::Read };
    let results = values.iter().map(|value| s.register(value)).collect::<Result<_, _>>()?;
    Ok(Operation::Load { address, element, access, results })
}

/// An atomic's number of operands, and what it does.
fn update(s: &mut Statement, t: Type, is_global: bool) -> Result<(usize, Update), Refusal> {
    if s.modifiers.iter().any(|modifier| matches!(*modifier, "v2" | "v4" | "v8")) {
        return Err(s.unsupported());
    }
    s.take("noftz");
    let name =
        s.require(&["exch", "cas", "add", "inc", "dec", "min", "max", "and", "or", "xor"])?;
    let update: Update = match (name, t.format()) {
        ("cas", None) => {
            return Ok((2, Box::new(move |old, b, c| if t.trim(old ^ b) == 0 { c } else { old })));
        }
        ("add", Some(format)) => {
            // The unit that adds in global memory has no subnormal f32. A generic address is
            // taken to be global.
            let edges = Edges::flushing(format == Format::Single && is_global);
            Box::new(move |old, b, _| {
                each_half(t, [old, b, 0], |values| {
                    let values = values.map(|value| edges.input(format, value));
                    edges.result(format, format.compute(Arithmetic::Add, NEAREST, values))
                })
            })
        }
        ("exch", _) => Box::new(|_, b, _| b),
        ("inc", None) => Box::new(move |old, b, _| if old >= t.trim(b) { 0 } else { old + 1 }),
        ("dec", None) => {
            Box::new(move |old, b, _| if old == 0 || old > t.trim(b) { b } else { old - 1 })
        }
        (_, None) => {
            let combine = reduction(name, t);
            Box::new(move |old, b, _| combine(old, b))
        }
        _ => return Err(s.unsupported()),
    };
    Ok((1, update))
}

/// `add`, `min`, `max`, `and`, `or` or `xor` of integers.
pub(super) fn reduction(name: &str, t: Type) -> impl Fn(u64, u64) -> u64 + use<> {
    let combine: fn(Ordering, u64, u64) -> u64 = match name {
        "add" => |_, a, b| a.wrapping_add(b),
        "min" => |order, a, b| if order.is_le() { a } else { b },
        "max" => |order, a, b| if order.is_ge() { a } else { b },
        "and" => |_, a, b| a & b,
        "or" => |_, a, b| a | b,
        _ => |_, a, b| a ^ b,
    };
    move |a, b| combine(t.extend(a).cmp(&t.extend(b)), a, b)
}
