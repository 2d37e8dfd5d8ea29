//! Decodes the instructions that test and convert addresses within a cluster.
//!
//! A shared address has the rank of its block in its upper bits, so it means the same to every
//! block of the cluster.

use super::statement::{Decoded, Statement};
use crate::ptx::program::{Operation, Source, Special, lanewise, window};
use crate::ptx::types::Type;

const RANK_MASK: u64 = 0xFF << window::RANK_SHIFT;

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    if statement.name == "isspacep" {
        return test_space(statement);
    }
    statement.take("shared::cluster");
    let ty = statement.take_type()?;
    let name = statement.name;
    match name {
        "mapa" => statement.compute(2, ty, |[a, rank, ..]| {
            a & !RANK_MASK | u64::from(rank as u32).min(0xFF) << window::RANK_SHIFT
        }),
        "getctarank" => statement.compute(1, ty, |[a, ..]| window::split_shared(a).0 as u64),
        // This is `cvta`.
        _ if statement.take("to") => statement.compute(1, ty, |[a, ..]| window::split(a).1),
        _ => statement.compute(1, ty, |[a, ..]| window::SHARED | window::split(a).1),
    }
}

/// Decodes `isspacep`.
fn test_space(statement: &mut Statement) -> Decoded {
    let is_in = statement.take_as(|space| {
        let is_in: fn(u64, bool) -> bool = match space {
            "global" => |window, _| window < window::SHARED,
            "local" => |window, _| window == window::LOCAL,
            "param" | "param::entry" => |window, _| window == window::PARAMETERS,
            "shared" | "shared::cta" => {
                |window, has_own_rank| window == window::SHARED && has_own_rank
            }
            "shared::cluster" => |window, _| window == window::SHARED,
            _ => return None,
        };
        Some(is_in)
    });
    let is_in = is_in.ok_or_else(|| statement.unsupported())?;
    let (result, mut sources) = statement.split(1, Type::U32)?;
    sources.push(Source::Special(Special::Rank));
    let test = lanewise(move |[a, rank, ..]| {
        is_in(window::split(a).0, window::split_shared(a).0 as u64 == rank).into()
    });
    Ok(Operation::Compute { sources, results: vec![(statement.register(result)?, test)] })
}
