//! Decodes loads, stores and atomics.
//!
//! Only one warp runs at a time and nothing is cached, so scopes, memory fences and cache hints
//! have no effect.

use std::cmp::Ordering;

use super::float::{FloatModifiers, each_half};
use super::statement::{Decoded, Operand, SINK, STATE_SPACES, Statement, ZERO};
use crate::ptx::access::Access;
use crate::ptx::error::ParseError;
use crate::ptx::float::{Arithmetic, Format, NEAREST};
use crate::ptx::program::{Address, AtomicFn, Operation};
use crate::ptx::types::Type;

/// The modifiers that make a load or a store count as atomic when races are checked.
const ATOMIC_MODIFIERS: &[&str] = &["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
/// The scopes and cache hints, which are ignored.
const IGNORED_MODIFIERS: &[&str] = &[
    "weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "cta", "gl", "gpu", "sys", "L1", "L2",
];

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    if matches!(statement.name, "createpolicy" | "applypriority" | "discard") {
        return Err(statement.unsupported());
    }
    let is_atomic = statement.take_any(ATOMIC_MODIFIERS).is_some();
    // `.L2::cache_hint` adds an operand, so it is left in place to make the instruction
    // unsupported.
    statement.modifiers.retain(|modifier| {
        let is_policy = modifier.starts_with("L1::") || modifier.starts_with("L2::");
        !IGNORED_MODIFIERS.contains(modifier) && (!is_policy || *modifier == "L2::cache_hint")
    });
    let space = statement.take_any(STATE_SPACES);
    if matches!(statement.name, "prefetch" | "prefetchu" | "membar" | "fence") {
        return Ok(Operation::Nothing);
    }

    let element = statement.take_type()?;
    let address = |statement: &Statement, operand: &Operand| match operand {
        Operand::Address(base, offset) => Ok(Address {
            base: statement.source(base, Type::U32)?,
            offset: *offset,
            is_shared: space.is_some_and(|space| space.starts_with("shared")),
        }),
        _ => Err(statement.wrong_operand(operand, "an address in brackets")),
    };
    if matches!(statement.name, "atom" | "red") {
        let (count, update) =
            atomic_update(statement, element, matches!(space, None | Some("global")))?;
        // `red` is `atom` without the result.
        let (old, operands) = match (statement.name, &statement.operands[..]) {
            ("atom", [old, rest @ ..]) if rest.len() == 1 + count => {
                (statement.register(old)?, rest)
            }
            ("red", all) if all.len() == 1 + count => (SINK, all),
            _ => return Err(statement.malformed("has the wrong number of operands")),
        };
        let location = &operands[0];
        let sources = statement.sources(&operands[1..], element)?;
        let operands = [sources[0], sources.get(1).copied().unwrap_or(ZERO)];
        return Ok(Operation::Atomic {
            address: address(statement, location)?,
            element,
            operands,
            update,
            old,
        });
    }

    let count = match statement.take_any(&["v2", "v4"]) {
        Some("v2") => 2,
        Some(_) => 4,
        None => 1,
    };
    let [first, second] = statement.operands()?;
    let (location, values) = if statement.name == "st" { (first, second) } else { (second, first) };
    let address = address(statement, location)?;
    let values = values.elements();
    if values.len() != count {
        return Err(statement.malformed(&format!("needs {count} values")));
    }
    if statement.name == "st" {
        let access = if is_atomic { Access::AtomicWrite } else { Access::Write };
        return Ok(Operation::Store {
            address,
            element,
            access,
            values: statement.sources(values, element)?,
        });
    }
    let access = if is_atomic { Access::AtomicRead } else { Access::Read };
    let results = values.iter().map(|value| statement.register(value)).collect::<Result<_, _>>()?;
    Ok(Operation::Load { address, element, access, results })
}

/// Returns how many value operands an `atom` or `red` takes, and how it computes the new value.
fn atomic_update(
    statement: &mut Statement,
    ty: Type,
    is_global: bool,
) -> Result<(usize, AtomicFn), ParseError> {
    if statement.modifiers.iter().any(|modifier| matches!(*modifier, "v2" | "v4" | "v8")) {
        return Err(statement.unsupported());
    }
    statement.take("noftz");
    let name = statement
        .require(&["exch", "cas", "add", "inc", "dec", "min", "max", "and", "or", "xor"])?;
    let update: AtomicFn = match (name, ty.format()) {
        ("cas", None) => {
            return Ok((2, Box::new(move |old, b, c| if ty.trim(old ^ b) == 0 { c } else { old })));
        }
        ("add", Some(format)) => {
            // A GPU flushes subnormal f32 values when it adds in global memory. A generic address
            // is assumed to be global.
            let modifiers = FloatModifiers::flushing(format == Format::Single && is_global);
            Box::new(move |old, b, _| {
                each_half(ty, [old, b, 0], |values| {
                    let values = values.map(|value| modifiers.input(format, value));
                    modifiers.result(format, format.compute(Arithmetic::Add, NEAREST, values))
                })
            })
        }
        ("exch", _) => Box::new(|_, b, _| b),
        ("inc", None) => Box::new(move |old, b, _| if old >= ty.trim(b) { 0 } else { old + 1 }),
        ("dec", None) => {
            Box::new(move |old, b, _| if old == 0 || old > ty.trim(b) { b } else { old - 1 })
        }
        (_, None) => {
            let combine = reduction(name, ty);
            Box::new(move |old, b, _| combine(old, b))
        }
        _ => return Err(statement.unsupported()),
    };
    Ok((1, update))
}

/// Returns the integer operation called `name`: `add`, `min`, `max`, `and`, `or` or `xor`.
pub(super) fn reduction(name: &str, ty: Type) -> impl Fn(u64, u64) -> u64 + use<> {
    let combine: fn(Ordering, u64, u64) -> u64 = match name {
        "add" => |_, a, b| a.wrapping_add(b),
        "min" => |order, a, b| if order.is_le() { a } else { b },
        "max" => |order, a, b| if order.is_ge() { a } else { b },
        "and" => |_, a, b| a & b,
        "or" => |_, a, b| a | b,
        _ => |_, a, b| a ^ b,
    };
    move |a, b| combine(ty.extend(a).cmp(&ty.extend(b)), a, b)
}
