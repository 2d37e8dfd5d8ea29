//! Decodes asynchronous copies, and the barrier objects that wait for them.

use super::memory::{take_cache_hints, take_shared};
use super::statement::{Decoded, Operand, SINK, Statement, ZERO};
use crate::ptx::error::ParseError;
use crate::ptx::lex::Literal;
use crate::ptx::memory_operation::{AsyncCopy, CopyStart, Mbarrier, MbarrierAction};
use crate::ptx::program::{Operation, Source};
use crate::ptx::types::Type;

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    if statement.name == "mbarrier" {
        return mbarrier(statement);
    }
    statement.require(&["async"])?;
    take_cache_hints(statement);
    let copy = match statement.modifiers[..] {
        ["bulk", "prefetch", "global"] => None,
        ["commit_group"] => Some(AsyncCopy::Commit),
        ["wait_all"] => Some(AsyncCopy::WaitForAll),
        ["wait_group"] => {
            Some(AsyncCopy::WaitForGroups(constant(statement, &statement.operands::<1>()?[0])?))
        }
        ["shared" | "shared::cta", "global"] => Some(AsyncCopy::Start(start(statement)?)),
        ["bulk", "shared::cluster" | "shared::cta", "global", "mbarrier::complete_tx::bytes"] => {
            let [to, from, size, barrier] = statement.operands()?;
            Some(AsyncCopy::StartBulk {
                to: statement.address(to, Some("shared"))?,
                from: statement.address(from, None)?,
                size: statement.source(size, Type::U32)?,
                barrier: statement.address(barrier, Some("shared"))?,
            })
        }
        ["mbarrier", "arrive", .., "b64"] => {
            statement.modifiers.drain(..2);
            statement.take_type()?;
            let is_expected = statement.take("noinc");
            let shared = take_shared(statement);
            let [barrier] = statement.operands()?;
            let barrier = statement.address(barrier, shared)?;
            return Ok(Operation::AsyncCopy(AsyncCopy::Arrive { barrier, is_expected }));
        }
        _ => return Err(statement.unsupported()),
    };
    statement.modifiers.clear();
    Ok(copy.map_or(Operation::Nothing, Operation::AsyncCopy))
}

fn constant(statement: &Statement, operand: &Operand) -> Result<u64, ParseError> {
    match *operand {
        Operand::Literal(Literal::Integer(value)) => Ok(value),
        _ => Err(statement.wrong_operand(operand, "a constant")),
    }
}

fn start(statement: &Statement) -> Result<CopyStart, ParseError> {
    let (to, from, size, limit) = match &statement.operands[..] {
        [to, from, size] => (to, from, size, size),
        [to, from, size, limit] => (to, from, size, limit),
        _ => return Err(statement.malformed("takes 3 or 4 operands")),
    };
    let size @ (4 | 8 | 16) = constant(statement, size)? else {
        return Err(statement.malformed("must copy 4, 8 or 16 bytes"));
    };
    Ok(CopyStart {
        to: statement.address(to, Some("shared"))?,
        from: statement.address(from, None)?,
        size: size as usize,
        limit: statement.source(limit, Type::U32)?,
        // The parser sets this, because it knows how the register was declared.
        limit_is_predicate: false,
    })
}

fn mbarrier(statement: &mut Statement) -> Decoded {
    // Every arrival and every successful test counts as ordering accesses, whatever these say.
    const IGNORED: [&str; 7] =
        ["release", "acquire", "relaxed", "cta", "cluster", "noComplete", "b64"];
    statement.modifiers.retain(|modifier| !IGNORED.contains(modifier));
    let shared = take_shared(statement);
    let arrive = |drops, expects_bytes| MbarrierAction::Arrive { drops, expects_bytes };
    let action = match statement.modifiers[..] {
        ["init"] => MbarrierAction::Initialise,
        ["inval"] => MbarrierAction::Invalidate,
        ["expect_tx"] => MbarrierAction::ExpectBytes,
        ["complete_tx"] => MbarrierAction::CompleteBytes,
        [name @ ("arrive" | "arrive_drop")] => arrive(name == "arrive_drop", false),
        [name @ ("arrive" | "arrive_drop"), "expect_tx"] => arrive(name == "arrive_drop", true),
        ["test_wait" | "try_wait"] => MbarrierAction::Test { by_parity: false },
        ["test_wait" | "try_wait", "parity"] => MbarrierAction::Test { by_parity: true },
        // The low half of an arrival's result is the count.
        ["pending_count"] => {
            statement.modifiers.clear();
            return statement.compute(1, Type::U32, |[state, ..]| state);
        }
        _ => return Err(statement.unsupported()),
    };
    statement.modifiers.clear();

    let (result, operands) = match (action, &statement.operands[..]) {
        (MbarrierAction::Arrive { .. } | MbarrierAction::Test { .. }, [result, rest @ ..]) => {
            (statement.register(result)?, rest)
        }
        (_, all) => (SINK, all),
    };
    let (object, operand) = match (action, operands) {
        (MbarrierAction::Invalidate, [object]) => (object, ZERO),
        (MbarrierAction::Arrive { expects_bytes: false, .. }, [object]) => {
            (object, Source::Constant(1))
        }
        // The last operand of `try_wait` says how long it may wait, and it need not wait at all.
        (MbarrierAction::Test { .. }, [object, operand, _]) | (_, [object, operand]) => {
            (object, statement.source(operand, Type::U32)?)
        }
        _ => return Err(statement.malformed("has the wrong number of operands")),
    };
    let address = statement.address(object, shared)?;
    Ok(Operation::Mbarrier(Mbarrier { address, action, operand, result }))
}
