//! Decodes the instructions at which threads wait for each other: shuffles, votes and barriers.

use super::memory::reduction;
use super::statement::{Decoded, SINK, Statement, ZERO};
use crate::ptx::program::{
    Barrier, Collective, CollectiveFn, CollectiveInputs, Operation, Source, Special, each_lane,
    lanewise,
};
use crate::ptx::types::Type;

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let name = statement.name;
    match name {
        "elect" => elect(statement),
        "activemask" => {
            let ty = statement.take_type()?;
            let (result, _) = statement.split(0, ty)?;
            let results = vec![(statement.register(result)?, lanewise(|[lanes, ..]| lanes))];
            Ok(Operation::Compute { sources: vec![Source::Special(Special::ActiveLanes)], results })
        }
        "bar" if statement.take("warp") => {
            statement.require(&["sync"])?;
            let [members] = statement.operands()?;
            let members = statement.source(members, Type::U32)?;
            let operands = [ZERO; 2];
            Ok(Operation::Collective(Collective {
                members,
                value: ZERO,
                operands,
                results: vec![],
            }))
        }
        "bar" | "barrier" => barrier(statement),
        _ => collective(statement),
    }
}

/// Decodes `elect`, which picks the first of its members.
fn elect(statement: &mut Statement) -> Decoded {
    statement.require(&["sync"])?;
    let (result, sources) = statement.split(1, Type::U32)?;
    let leader = |inputs: &CollectiveInputs| u64::from(inputs.members.trailing_zeros());
    let is_leader = move |inputs: &CollectiveInputs| (leader(inputs) == inputs.lane as u64).into();
    let result_fns: [CollectiveFn; 2] = [Box::new(leader), Box::new(is_leader)];
    let results = statement.pair(result)?.into_iter().zip(result_fns).collect();
    Ok(Operation::Collective(Collective {
        members: sources[0],
        value: ZERO,
        operands: [ZERO; 2],
        results,
    }))
}

/// Returns the mask of the members whose value passes `test`.
fn members_where(inputs: &CollectiveInputs, test: impl Fn(u64) -> bool) -> u32 {
    each_lane(inputs.members).filter(|&lane| test(inputs.values[lane])).map(|lane| 1 << lane).sum()
}

/// Decodes `shfl`, `vote`, `match` and `redux`.
fn collective(statement: &mut Statement) -> Decoded {
    statement.require(&["sync"])?;
    let ty = statement.take_type()?;
    let equal = move |inputs: &CollectiveInputs| {
        members_where(inputs, |value| ty.trim(value ^ inputs.values[inputs.lane]) == 0)
    };
    let true_votes = |inputs: &CollectiveInputs| members_where(inputs, |value| value & 1 == 1);
    let name = statement.name;
    let result_fns: Vec<CollectiveFn> = match name {
        "shfl" => {
            let source_lane = shuffle_source(statement.require(&["up", "down", "bfly", "idx"])?);
            vec![
                Box::new(move |inputs| inputs.values[source_lane(inputs).unwrap_or(inputs.lane)]),
                Box::new(move |inputs| source_lane(inputs).is_some().into()),
            ]
        }
        "vote" => vec![match statement.require(&["ballot", "any", "all", "uni"])? {
            "ballot" => Box::new(move |inputs| true_votes(inputs).into()),
            "any" => Box::new(move |inputs| (true_votes(inputs) != 0).into()),
            "all" => Box::new(move |inputs| (true_votes(inputs) == inputs.members).into()),
            _ => Box::new(move |inputs| {
                (true_votes(inputs) == 0 || true_votes(inputs) == inputs.members).into()
            }),
        }],
        "match" if statement.require(&["any", "all"])? == "any" => {
            vec![Box::new(move |inputs| equal(inputs).into())]
        }
        "match" => {
            let all_equal = move |inputs: &CollectiveInputs| equal(inputs) == inputs.members;
            vec![
                Box::new(move |inputs| if all_equal(inputs) { inputs.members.into() } else { 0 }),
                Box::new(move |inputs| all_equal(inputs).into()),
            ]
        }
        _ if ty.format().is_some() => return Err(statement.unsupported()),
        _ => {
            let combine =
                reduction(statement.require(&["add", "min", "max", "and", "or", "xor"])?, ty);
            vec![Box::new(move |inputs| {
                each_lane(inputs.members)
                    .map(|lane| inputs.values[lane])
                    .reduce(&combine)
                    .unwrap_or(0)
            })]
        }
    };
    let (result, sources) = statement.split(if statement.name == "shfl" { 4 } else { 2 }, ty)?;
    // The value comes first and the mask last. Only a shuffle has operands between them.
    let value = sources[0];
    let members = sources[sources.len() - 1];
    let operands = match sources[..] {
        [_, b, c, _] => [b, c],
        _ => [ZERO; 2],
    };
    let results = statement.pair(result)?.into_iter().zip(result_fns).collect();
    Ok(Operation::Collective(Collective { members, value, operands, results }))
}

/// Returns a function that finds the lane from which a shuffle reads. That function gives `None` if
/// the lane is outside the reader's segment of the warp.
fn shuffle_source(mode: &str) -> impl Fn(&CollectiveInputs) -> Option<usize> + Copy + use<> {
    let is_up = mode == "up";
    let choose: fn(i32, i32, i32) -> i32 = match mode {
        "up" => |lane, b, _| lane - b,
        "down" => |lane, b, _| lane + b,
        "bfly" => |lane, b, _| lane ^ b,
        _ => |lane, b, segment| lane & segment | b & !segment,
    };
    move |inputs| {
        let lane = inputs.lane as i32;
        let [b, c] = inputs.operands.map(|operand| operand as i32);
        // `c` packs the mask of the bits that number a segment, and the limit within a segment.
        let segment = c >> 8 & 31;
        let bound = lane & segment | c & 31 & !segment;
        let chosen = choose(lane, b & 31, segment);
        let is_in_segment = if is_up { chosen >= bound } else { chosen <= bound };
        is_in_segment.then_some(chosen as usize)
    }
}

fn barrier(statement: &mut Statement) -> Decoded {
    statement.modifiers.retain(|modifier| !matches!(*modifier, "cta" | "aligned"));
    if statement.take("cluster") {
        // Even a relaxed arrival counts as ordering accesses, since a fence usually comes before
        // it.
        statement.take_any(&["release", "acquire", "relaxed"]);
        let waits = statement.require(&["arrive", "wait"])? == "wait";
        statement.operands::<0>()?;
        return Ok(if waits {
            Operation::WaitAtClusterBarrier
        } else {
            Operation::ArriveAtClusterBarrier
        });
    }
    let mode = statement.require(&["sync", "arrive", "red"])?;
    let mut tally: fn(u32, u32) -> u32 = |true_votes, _| true_votes;
    if mode == "red" {
        statement.take_type()?;
        match statement.require(&["popc", "and", "or"])? {
            "and" => tally = |true_votes, all| (true_votes == all).into(),
            "or" => tally = |true_votes, _| (true_votes > 0).into(),
            _ => {}
        }
    }
    let mut result = SINK;
    let mut vote = ZERO;
    let mut operands = &statement.operands[..];
    if let ("red", [first, middle @ .., last]) = (mode, operands) {
        result = statement.register(first)?;
        vote = statement.source(last, Type::U32)?;
        operands = middle;
    }
    let (number, threads) = match statement.sources(operands, Type::U32)?[..] {
        [number] => (number, ZERO),
        [number, threads] => (number, threads),
        _ => return Err(statement.malformed("takes a barrier number and an optional thread count")),
    };
    Ok(Operation::Barrier(Barrier {
        number,
        threads,
        waits: mode != "arrive",
        vote,
        result,
        tally,
    }))
}
