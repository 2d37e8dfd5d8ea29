//! Decodes branches, calls, sleeps and the instructions that end a thread.

use super::statement::{Decoded, Operand, Statement, ZERO};
use crate::ptx::lex::Literal;
use crate::ptx::program::{Call, Operation, Slot, Source};
use crate::ptx::types::Type;

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    if statement.name == "griddepcontrol" {
        let waits = statement.require(&["wait", "launch_dependents"])? == "wait";
        statement.operands::<0>()?;
        return Ok(if waits {
            Operation::WaitForEarlierKernels
        } else {
            Operation::StartLaterKernels
        });
    }
    if statement.name == "setmaxnreg" {
        // A thread here has as many registers as it needs.
        statement.require(&["inc", "dec"])?;
        statement.modifiers.retain(|modifier| !matches!(*modifier, "sync" | "aligned" | "u32"));
        return statement.operands::<1>().map(|_| Operation::Nothing);
    }
    statement.take("uni");
    statement.take_any(match statement.name {
        "brx" => &["idx"],
        "nanosleep" => &["u32"],
        _ => &[],
    });
    // The parser fills in a branch's targets once it knows all of the function's labels.
    let branch = |index| Operation::Branch { index, targets: Vec::new() };
    Ok(match (statement.name, &statement.operands[..]) {
        ("bra", [Operand::Unknown(_)]) => branch(ZERO),
        ("brx", [index, Operand::Unknown(_)]) => branch(statement.source(index, Type::U32)?),
        ("ret", []) => Operation::Return,
        ("exit", []) => Operation::Exit,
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
    let argument = |operand: &Operand| match operand {
        Operand::InFrame(range) => Ok(Slot::InFrame(range.clone())),
        // The type that a float literal would be encoded as is not known here.
        Operand::Literal(Literal::Double(_)) => Err(statement.unsupported()),
        _ => statement.source(operand, Type::U32).map(Slot::Value),
    };
    let result = |operand: &Operand| match operand {
        Operand::InFrame(range) => Ok(Slot::InFrame(range.clone())),
        _ => statement.register(operand).map(Source::Register).map(Slot::Value),
    };
    if results.iter().chain(arguments).any(|operand| matches!(operand, Operand::Vector(_))) {
        return Err(statement.unsupported());
    }
    Ok(Operation::Call(Call {
        function: statement.source(function, Type::U32)?,
        results: results.iter().map(result).collect::<Result<_, _>>()?,
        arguments: arguments.iter().map(argument).collect::<Result<_, _>>()?,
    }))
}
