//! Turns an instruction's name, modifiers and operands into an operation.
//!
//! Each file here except `statement` decodes one family of instructions. A decoder removes the
//! modifiers that it understands from the statement. Any modifier that is left makes the
//! instruction unsupported, so none is ignored by accident.
//!
//! The closures that compute results call their operands `a`, `b` and `c`, as NVIDIA's PTX manual
//! does.

mod async_copy;
mod bits;
mod cluster;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod matrix;
mod memory;
mod packed;
mod small_floats;
mod statement;
mod texture;
mod video;
mod warp;

use self::statement::Decoded;
pub(super) use self::statement::{FIRST_DECLARED_REGISTER, Operand, SINK, Statement};
use super::error::ParseError;
use super::types::Type;

/// Decodes `statement`. A modifier that no decoder knows makes it unsupported, whatever its
/// operands are, because such a modifier may call for other operands.
pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let Some(decoder) = family(statement) else {
        return Err(statement.malformed("is not an instruction"));
    };
    match decoder(statement) {
        Ok(_) | Err(ParseError::Malformed { .. }) if !statement.modifiers.is_empty() => {
            Err(statement.unsupported())
        }
        outcome => outcome,
    }
}

/// Returns the decoder for the family of instructions that `statement` belongs to.
fn family(statement: &Statement) -> Option<fn(&mut Statement) -> Decoded> {
    let has = |test: fn(&str) -> bool| statement.modifiers.iter().any(|modifier| test(modifier));
    let first_type = statement.modifiers.iter().find_map(|name| Type::named(name));
    let is_float = first_type.is_some_and(|ty| ty.format().is_some());
    Some(match statement.name {
        "add" | "min" | "max" if has(packed::is_pair) => packed::arithmetic,
        "cvt" if has(|modifier| modifier == "pack") => packed::pack,
        "cvt" if has(small_floats::is_type) => small_floats::decode,
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_float => {
            float::decode
        }
        "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign"
        | "testp" => float::decode,
        "add" | "addc" | "sub" | "subc" | "mul" | "mad" | "madc" | "mul24" | "mad24" | "div"
        | "rem" | "abs" | "neg" | "min" | "max" | "sad" | "dp4a" | "dp2a" => integer::decode,
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz"
        | "bfind" | "brev" | "bfe" | "bfi" | "szext" | "bmsk" | "fns" | "prmt" => bits::decode,
        "setp" | "set" | "selp" | "slct" => compare::decode,
        "mov" if has(|modifier| modifier == "b128") => memory::decode,
        "cvta" if has(|modifier| modifier == "shared::cluster") => cluster::decode,
        "mov" | "cvt" | "cvta" => convert::decode,
        "ld" | "ldu" | "st" | "atom" | "red" | "prefetch" | "prefetchu" | "membar" | "fence"
        | "createpolicy" | "applypriority" | "discard" => memory::decode,
        "cp" | "mbarrier" => async_copy::decode,
        "mapa" | "getctarank" | "isspacep" => cluster::decode,
        "tex" | "suld" | "sust" => texture::decode,
        "shfl" | "vote" | "match" | "redux" | "activemask" | "bar" | "barrier" | "elect" => {
            warp::decode
        }
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "nanosleep" | "griddepcontrol"
        | "setmaxnreg" => control::decode,
        "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => matrix::decode,
        name if video::is_instruction(name) => video::decode,
        _ => return None,
    })
}
