//! Decodes loads, stores, atomics and fences.
//!
//! Only one warp runs at a time and nothing is cached, so cache hints have no effect, and fences
//! matter only to the detection of races.

use std::cmp::Ordering;

use super::float::{FloatModifiers, each_half};
use super::statement::{Decoded, Statement, ZERO};
use crate::ptx::access::Access;
use crate::ptx::error::ParseError;
use crate::ptx::float::{Arithmetic, Format, NEAREST};
use crate::ptx::memory_operation::{Atomic, AtomicFn, AtomicKind, Load, Scope, Store};
use crate::ptx::program::{Operation, lanewise};
use crate::ptx::types::{Kind, Type};

/// The modifiers that make a load or a store count as atomic when races are checked.
const ATOMIC_MODIFIERS: &[&str] = &["volatile", "relaxed", "acquire", "release", "acq_rel", "sc"];
const CACHE_HINTS: &[&str] = &["nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2"];
/// The state spaces besides global and shared memory.
const OTHER_SPACES: &[&str] = &["const", "local", "param", "param::entry", "param::func"];
/// A `.b128` value is two of these.
const HALF_OF_B128: Type = Type { kind: Kind::Unsigned, bits: 64 };
const MAX_ACCESS_BITS: usize = 256;

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    match statement.name {
        "mov" => move_b128(statement),
        "membar" | "fence" => fence(statement),
        // A policy is opaque, and has no effect.
        "createpolicy" => {
            statement.modifiers.clear();
            statement.operands.truncate(1);
            statement.compute(0, HALF_OF_B128, |_| 0)
        }
        "prefetch" | "prefetchu" | "applypriority" | "discard" => {
            statement.modifiers.clear();
            Ok(Operation::Nothing)
        }
        _ => access(statement),
    }
}

/// Removes the cache hints, and the last operand if it is a cache policy.
pub(super) fn take_cache_hints(statement: &mut Statement) {
    if statement.take("L2::cache_hint") {
        statement.operands.pop();
    }
    statement.modifiers.retain(|modifier| {
        !CACHE_HINTS.contains(modifier)
            && !modifier.starts_with("L1::")
            && !modifier.starts_with("L2::")
    });
}

/// Removes and returns a modifier that names shared memory.
pub(super) fn take_shared<'a>(statement: &mut Statement<'a>) -> Option<&'a str> {
    statement.take_any(&["shared", "shared::cta", "shared::cluster"])
}

fn take_scope(statement: &mut Statement) -> Scope {
    match statement.take_any(&["cta", "cluster", "gl", "gpu", "sys"]) {
        Some("cta" | "cluster") => Scope::Cluster,
        _ => Scope::Device,
    }
}

fn fence(statement: &mut Statement) -> Decoded {
    // Proxies are not modelled, and a read acquires without a fence.
    let has_no_effect =
        statement.modifiers.iter().any(|name| name.starts_with("proxy") || *name == "acquire");
    let scope = take_scope(statement);
    statement.modifiers.clear();
    Ok(if has_no_effect { Operation::Nothing } else { Operation::Fence(scope) })
}

/// Decodes a move between 128-bit registers, each of which is a pair of 64-bit ones.
fn move_b128(statement: &mut Statement) -> Decoded {
    statement.take("b128");
    let [to, from] = statement.operands()?;
    let ([low, high], from @ [_, _]) = (to.elements(), from.elements()) else {
        return Err(statement.unsupported());
    };
    let results = vec![
        (statement.register(low)?, lanewise(|[a, ..]| a)),
        (statement.register(high)?, lanewise(|[_, b, ..]| b)),
    ];
    Ok(Operation::Compute { sources: statement.sources(from, HALF_OF_B128)?, results })
}

/// Decodes `ld`, `ldu`, `st`, `atom` and `red`.
fn access(statement: &mut Statement) -> Decoded {
    let is_uncached = statement.take_any(&["cv", "mmio"]).is_some();
    let semantics = statement.take_any(ATOMIC_MODIFIERS);
    let is_atomic = is_uncached || semantics.is_some();
    let scope = take_scope(statement);
    let release = matches!(semantics, Some("release" | "acq_rel" | "sc")).then_some(scope);
    take_cache_hints(statement);
    statement.take("weak");
    let shared = take_shared(statement);
    let may_be_global = shared.is_none() && statement.take_any(OTHER_SPACES).is_none();
    let is_global = statement.take("global");

    let vector = statement.take_as(|modifier| modifier.strip_prefix('v')?.parse::<usize>().ok());
    let (element, count) = match vector {
        None if statement.take("b128") => (HALF_OF_B128, 2),
        None => (statement.take_type()?, 1),
        Some(count @ (2 | 4 | 8)) => (statement.take_type()?, count),
        Some(_) => return Err(statement.unsupported()),
    };
    if element.bits as usize * count > MAX_ACCESS_BITS {
        return Err(statement.malformed("accesses more than 256 bits"));
    }
    let update = match statement.name {
        "atom" | "red" => Some(atomic_update(statement, element, may_be_global)?),
        _ => None,
    };
    // Forms such as `st.async` have other operands.
    if !statement.modifiers.is_empty() {
        return Err(statement.unsupported());
    }

    let statement = &*statement;
    let sources = |operand| statement.sources(statement.vector(operand, count)?, element);
    let registers = |operand| statement.registers(statement.vector(operand, count)?);
    if let Some((kind, update)) = update {
        // `red` is `atom` without the result.
        let (results, operands) = match (statement.name, &statement.operands[..]) {
            ("atom", [old, rest @ ..]) => (registers(old)?, rest),
            (_, all) => (Vec::new(), all),
        };
        let (location, b, c) = match (kind == AtomicKind::CompareAndSwap, operands) {
            (true, [location, b, c]) => (location, sources(b)?, sources(c)?),
            (false, [location, b]) => (location, sources(b)?, vec![ZERO; count]),
            _ => return Err(statement.malformed("has the wrong number of operands")),
        };
        let address = statement.address(location, shared)?;
        let operands = b.into_iter().zip(c).map(|(b, c)| [b, c]).collect();
        return Ok(Operation::Atomic(Atomic {
            address,
            element,
            kind,
            release,
            update,
            operands,
            results,
        }));
    }
    let [first, second] = statement.operands()?;
    Ok(if statement.name == "st" {
        let address = statement.address(first, shared)?;
        let access = if is_atomic { Access::AtomicWrite } else { Access::Write };
        let values = sources(second)?;
        Operation::Store(Store { address, element, access, release, is_global, values })
    } else {
        let address = statement.address(second, shared)?;
        let access = if is_atomic { Access::AtomicRead } else { Access::Read };
        Operation::Load(Load { address, element, access, results: registers(first)? })
    })
}

/// Returns the kind of an `atom` or `red`, and how it computes the new value of each element.
fn atomic_update(
    statement: &mut Statement,
    ty: Type,
    may_be_global: bool,
) -> Result<(AtomicKind, AtomicFn), ParseError> {
    statement.take("noftz");
    let name = statement
        .require(&["exch", "cas", "add", "inc", "dec", "min", "max", "and", "or", "xor"])?;
    let update: AtomicFn = match (name, ty.format()) {
        ("cas", None) => Box::new(move |old, b, c| if ty.trim(old ^ b) == 0 { c } else { old }),
        ("add", Some(format)) => {
            // A GPU flushes subnormal f32 values when it adds in global memory. A generic address
            // is assumed to be global.
            let modifiers = FloatModifiers::flushing(format == Format::Single && may_be_global);
            Box::new(move |old, b, _| {
                each_half(ty, [old, b, 0], |values| {
                    let values = values.map(|value| modifiers.input(format, value));
                    modifiers.result(format, format.compute(Arithmetic::Add, NEAREST, values))
                })
            })
        }
        ("min" | "max", Some(format)) => {
            let wanted = if name == "min" { Ordering::Less } else { Ordering::Greater };
            let modifiers = FloatModifiers::flushing(false);
            Box::new(move |old, b, _| {
                each_half(ty, [old, b, 0], |[a, b, _]| {
                    modifiers.result(format, format.pick(wanted, a, b))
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
    let kind = match name {
        "cas" => AtomicKind::CompareAndSwap,
        "add" | "inc" | "dec" | "xor" => AtomicKind::Accumulate,
        _ => AtomicKind::Other,
    };
    Ok((kind, update))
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
