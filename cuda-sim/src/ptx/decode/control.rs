//! Branches, calls and ways to stop.

use super::{Decoded, Operand, Statement, ZERO};
use crate::ptx::program::{Call, Operation};
use crate::ptx::types::Type;

pub(super) fn decode(s: &mut Statement) -> Decoded {
    s.take("uni");
    s.take_any(match s.name {
        "brx" => &["idx"],
        "nanosleep" => &["u32"],
        "griddepcontrol" => &["wait", "launch_dependents"],
        _ => &[],
    });
    // A branch gets its targets when the function's labels are all known.
    let branch = |index| Operation::Branch { index, targets: Vec::new() };
    Ok(match (s.name, &s.operands[..]) {
        ("bra", [Operand::Unknown(_)]) => branch(ZERO),
        ("brx", [index, Operand::Unknown(_)]) => branch(s.source(index, Type::U32)?),
        ("ret", []) => Operation::Return,
        ("exit", []) => Operation::Exit,
        // No kernel starts before those ahead of it have finished.
        ("griddepcontrol", []) => Operation::Nothing,
        ("trap", []) => Operation::Trap,
        ("nanosleep", [time]) => Operation::Sleep(s.source(time, Type::U32)?),
        ("call", [Operand::List(results), rest @ ..]) => call(s, results, rest)?,
        ("call", rest) => call(s, &[], rest)?,
        _ => return Err(s.malformed("has the wrong operands")),
    })
}

/// `rest` is the function, its arguments and, for a pointer, a prototype.
fn call(s: &Statement, results: &[Operand], rest: &[Operand]) -> Decoded {
    let (function, arguments) = match rest {
        [function, Operand::List(arguments), ..] => (function, &arguments[..]),
        [function] | [function, Operand::Unknown(_)] => (function, &[][..]),
        _ => return Err(s.malformed("has the wrong operands")),
    };
    let places = |list: &[Operand]| {
        let places = list.iter().map(|operand| match operand {
            Operand::InFrame(range) => Ok(range.clone()),
            _ => Err(s.misfit(operand, "its arguments in `.param` variables")),
        });
        places.collect::<Result<_, _>>()
    };
    let function = s.source(function, Type::U32)?;
    Ok(Operation::Call(Call { function, results: places(results)?, arguments: places(arguments)? }))
}
