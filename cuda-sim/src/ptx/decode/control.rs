//! Decodes branches, calls, sleeps and the instructions that end a thread.

use super::statement::{Decoded, Operand, Statement, ZERO};
use crate::ptx::program::{Call, Operation};
use crate::ptx::types::Type;

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    if statement.name == "setmaxnreg" {
        return Err(statement.unsupported());
    }
    statement.take("uni");
    statement.take_any(match statement.name {
        "brx" => &["idx"],
        "nanosleep" => &["u32"],
        "griddepcontrol" => &["wait", "launch_dependents"],
        _ => &[],
    });
    // The parser fills in a branch's targets once it knows all of the function's labels.
    let branch = |index| Operation::Branch { index, targets: Vec::new() };
    Ok(match (statement.name, &statement.operands[..]) {
        ("bra", [Operand::Unknown(_)]) => branch(ZERO),
        ("brx", [index, Operand::Unknown(_)]) => branch(statement.source(index, Type::U32)?),
        ("ret", []) => Operation::Return,
        ("exit", []) => Operation::Exit,
        // There is nothing to wait for, because no kernel starts before those ahead of it have
        // finished.
        ("griddepcontrol", []) => Operation::Nothing,
        ("trap", []) => Operation::Trap,
        ("nanosleep", [time]) => Operation::Sleep(statement.source(time, Type::U32)?),
        ("call", [Operand::List(results), rest @ ..]) => call(statement, results, rest)?,
        ("call", rest) => call(statement, &[], rest)?,
        _ => return Err(statement.malformed("has the wrong operands")),
    })
}

/// Decodes a call. `rest` has the function, its arguments and, in a call through a pointer, a
/// prototype.
fn call(statement: &Statement, results: &[Operand], rest: &[Operand]) -> Decoded {
    let (function, arguments) = match rest {
        [function, Operand::List(arguments), ..] => (function, &arguments[..]),
        [function] | [function, Operand::Unknown(_)] => (function, &[][..]),
        _ => return Err(statement.malformed("has the wrong operands")),
    };
    let frame_ranges = |list: &[Operand]| {
        let frame_ranges = list.iter().map(|operand| match operand {
            Operand::InFrame(range) => Ok(range.clone()),
            _ => Err(statement.wrong_operand(operand, "its arguments in `.param` variables")),
        });
        frame_ranges.collect::<Result<_, _>>()
    };
    let function = statement.source(function, Type::U32)?;
    Ok(Operation::Call(Call {
        function,
        results: frame_ranges(results)?,
        arguments: frame_ranges(arguments)?,
    }))
}
