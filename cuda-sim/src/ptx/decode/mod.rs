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
mod memory;
mod statement;
mod texture;
mod warp;

use self::statement::Decoded;
pub(super) use self::statement::{FIRST_DECLARED_REGISTER, Operand, SINK, Statement};
use super::types::Type;

/// Decodes `statement` with the decoder for its family.
pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let first_type = statement.modifiers.iter().find_map(|name| Type::named(name));
    let is_float = first_type.is_some_and(|ty| ty.format().is_some());
    let operation = match statement.name {
        "add" | "sub" | "mul" | "mad" | "div" | "abs" | "neg" | "min" | "max" if is_float => {
            float::decode(statement)
        }
        "fma" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos" | "lg2" | "ex2" | "tanh" | "copysign"
        | "testp" => float::decode(statement),
        "add" | "addc" | "sub" | "subc" | "mul" | "mad" | "madc" | "mul24" | "mad24" | "div"
        | "rem" | "abs" | "neg" | "min" | "max" | "sad" | "dp4a" | "dp2a" => {
            integer::decode(statement)
        }
        "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz"
        | "bfind" | "brev" | "bfe" | "bfi" | "szext" | "bmsk" | "fns" | "prmt" => {
            bits::decode(statement)
        }
        "setp" | "set" | "selp" | "slct" => compare::decode(statement),
        "mov" | "cvt" | "cvta" | "isspacep" => convert::decode(statement),
        "ld" | "ldu" | "st" | "atom" | "red" | "prefetch" | "prefetchu" | "membar" | "fence"
        | "createpolicy" | "applypriority" | "discard" => memory::decode(statement),
        "cp" | "mbarrier" => async_copy::decode(statement),
        "mapa" | "getctarank" => cluster::decode(statement),
        "tex" | "suld" | "sust" => texture::decode(statement),
        "shfl" | "vote" | "match" | "redux" | "activemask" | "bar" | "barrier" | "elect" => {
            warp::decode(statement)
        }
        "bra" | "brx" | "call" | "ret" | "exit" | "trap" | "nanosleep" | "griddepcontrol"
        | "setmaxnreg" => control::decode(statement),
        _ => Err(statement.malformed("is not an instruction")),
    }?;
    if !statement.modifiers.is_empty() {
        return Err(statement.unsupported());
    }
    Ok(operation)
}
