//! Instructions at which threads meet: shuffles, votes and barriers.

use super::memory::reduction;
use super::{Decoded, SINK, Statement, ZERO};
use crate::ptx::program::{
    Barrier, Collective, Conclusion, Meeting, Operation, Source, Special, each, lanewise,
};
use crate::ptx::types::Type;

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let name = s.name;
    match name {
        "activemask" => {
            let t = s.take_type()?;
            let results = vec![(s.register(s.split(0, t)?.0)?, lanewise(|[lanes, ..]| lanes))];
            Ok(Operation::Compute { sources: vec![Source::Special(Special::ActiveLanes)], results })
        }
        "bar" if s.take("warp") => {
            s.require(&["sync"])?;
            let [members] = s.operands()?;
            let (members, operands) = (s.source(members, Type::U32)?, [ZERO; 2]);
            Ok(Operation::Collective(Collective {
                members,
                value: ZERO,
                operands,
                results: vec![],
            }))
        }
        "bar" | "barrier" => barrier(s),
        _ => collective(s),
    }
}

/// The members whose value passes `test`.
fn those(meeting: &Meeting, test: impl Fn(u64) -> bool) -> u32 {
    each(meeting.members).filter(|&lane| test(meeting.values[lane])).map(|lane| 1 << lane).sum()
}

fn collective(s: &mut Statement) -> Decoded {
    s.require(&["sync"])?;
    let t = s.take_type()?;
    let equal = move |m: &Meeting| those(m, |value| t.trim(value ^ m.values[m.lane]) == 0);
    let ayes = |m: &Meeting| those(m, |value| value & 1 == 1);
    let name = s.name;
    let conclusions: Vec<Conclusion> = match name {
        "shfl" => {
            let partner = partner(s.require(&["up", "down", "bfly", "idx"])?);
            vec![
                Box::new(move |m| m.values[partner(m).unwrap_or(m.lane)]),
                Box::new(move |m| partner(m).is_some().into()),
            ]
        }
        "vote" => vec![match s.require(&["ballot", "any", "all", "uni"])? {
            "ballot" => Box::new(move |m| ayes(m).into()),
            "any" => Box::new(move |m| (ayes(m) != 0).into()),
            "all" => Box::new(move |m| (ayes(m) == m.members).into()),
            _ => Box::new(move |m| (ayes(m) == 0 || ayes(m) == m.members).into()),
        }],
        "match" if s.require(&["any", "all"])? == "any" => vec![Box::new(move |m| equal(m).into())],
        "match" => vec![
            Box::new(move |m| if equal(m) == m.members { m.members.into() } else { 0 }),
            Box::new(move |m| (equal(m) == m.members).into()),
        ],
        _ if t.format().is_some() => return Err(s.unsupported()),
        _ => {
            let combine = reduction(s.require(&["add", "min", "max", "and", "or", "xor"])?, t);
            vec![Box::new(move |m| {
                each(m.members).map(|lane| m.values[lane]).reduce(&combine).unwrap_or(0)
            })]
        }
    };
    let (result, sources) = s.split(if s.name == "shfl" { 4 } else { 2 }, t)?;
    let (value, operands, members) = match sources[..] {
        [value, b, c, members] => (value, [b, c], members),
        _ => (sources[0], [ZERO; 2], sources[1]),
    };
    let results = s.pair(result)?.into_iter().zip(conclusions).collect();
    Ok(Operation::Collective(Collective { members, value, operands, results }))
}

/// The lane that a shuffle reads, unless that is outside the lane's segment.
fn partner(mode: &str) -> impl Fn(&Meeting) -> Option<usize> + Copy + use<> {
    let is_up = mode == "up";
    let choose: fn(i32, i32, i32) -> i32 = match mode {
        "up" => |lane, b, _| lane - b,
        "down" => |lane, b, _| lane + b,
        "bfly" => |lane, b, _| lane ^ b,
        _ => |lane, b, segment| lane & segment | b & !segment,
    };
    move |m| {
        let (lane, [b, c]) = (m.lane as i32, m.operands.map(|operand| operand as i32));
        let segment = c >> 8 & 31;
        let (chosen, bound) = (choose(lane, b & 31, segment), lane & segment | c & 31 & !segment);
        (if is_up { chosen >= bound } else { chosen <= bound }).then_some(chosen as usize)
    }
}

fn barrier(s: &mut Statement) -> Decoded {
    s.modifiers.retain(|modifier| !matches!(*modifier, "cta" | "aligned"));
    if s.take("cluster") {
        return Err(s.unsupported());
    }
    let mode = s.require(&["sync", "arrive", "red"])?;
    let mut tally: fn(u32, u32) -> u32 = |ayes, _| ayes;
    if mode == "red" {
        s.take_type()?;
        match s.require(&["popc", "and", "or"])? {
            "and" => tally = |ayes, all| (ayes == all).into(),
            "or" => tally = |ayes, _| (ayes > 0).into(),
            _ => {}
        }
    }
    let (result, operands, vote) = match (mode, &s.operands[..]) {
        ("red", [result, rest @ .., vote]) => {
            (s.register(result)?, rest, s.source(vote, Type::U32)?)
        }
        (_, operands) => (SINK, operands, ZERO),
    };
    let (number, threads) = match s.sources(operands, Type::U32)?[..] {
        [number] => (number, ZERO),
        [number, threads] => (number, threads),
        _ => return Err(s.malformed("takes a barrier's number, and may take a count")),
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
