//! Comparisons and selections.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::float::each_half;
use super::{Decoded, SINK, Statement};
use crate::ptx::float::NEAREST;
use crate::ptx::program::{Operation, lanewise};
use crate::ptx::types::Type;

const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// The outcomes for which a comparison holds.
fn outcomes(modifier: &str) -> Option<u8> {
    let ordered = |name| match name {
        "eq" => Some(EQUAL),
        "ne" => Some(LESS | GREATER),
        "lt" | "lo" => Some(LESS),
        "le" | "ls" => Some(LESS | EQUAL),
        "gt" | "hi" => Some(GREATER),
        "ge" | "hs" => Some(GREATER | EQUAL),
        _ => None,
    };
    match modifier {
        "num" => Some(LESS | EQUAL | GREATER),
        "nan" => Some(UNORDERED),
        _ => ordered(modifier).or_else(|| Some(ordered(modifier.strip_suffix('u')?)? | UNORDERED)),
    }
}

#[derive(Clone, Copy)]
struct Comparison {
    of: Type,
    outcomes: u8,
    flushes: bool,
}

impl Comparison {
    #[inline]
    fn holds(self, a: u64, b: u64) -> bool {
        let order = match self.of.format() {
            None => Some(self.of.extend(a).cmp(&self.of.extend(b))),
            Some(format) => {
                let [a, b] =
                    [a, b].map(|x| format.widen(if self.flushes { format.flush(x) } else { x }));
                a.partial_cmp(&b)
            }
        };
        let outcome = match order {
            Some(Less) => LESS,
            Some(Equal) => EQUAL,
            Some(Greater) => GREATER,
            None => UNORDERED,
        };
        self.outcomes & outcome != 0
    }
}

pub(super) fn decode(s: &mut Statement) -> Decoded {
    let t = s.take_type()?;
    if s.name == "selp" {
        return s.compute(3, t, |[a, b, c, _]| if c & 1 == 1 { a } else { b });
    }
    let (of, flushes) = (if s.name == "setp" { t } else { s.take_type()? }, s.take("ftz"));
    if s.name == "slct" {
        let sign = Comparison { of, outcomes: GREATER | EQUAL, flushes };
        return s.compute(3, t, move |[a, b, c, _]| if sign.holds(c, 0) { a } else { b });
    }

    let outcomes = s.take_as(outcomes).ok_or_else(|| s.unsupported())?;
    let test = Comparison { of, outcomes, flushes };
    // A truth table over the comparison and the third operand.
    let (count, table) = match s.take_any(&["and", "or", "xor"]) {
        Some("and") => (3, 0b1000),
        Some("or") => (3, 0b1110),
        Some(_) => (3, 0b0110),
        None => (2, 0b1100u64),
    };
    let join = move |holds: bool, c: u64| table >> (2 * u64::from(holds) + (c & 1)) & 1;

    if s.name == "set" {
        let yes = t.format().map_or(u64::MAX, |format| format.narrow(1.0, NEAREST));
        return s.compute(count, of, move |[a, b, c, _]| {
            each_half(of, [a, b, 0], |[a, b, _]| yes * join(test.holds(a, b), c))
        });
    }
    let (result, sources) = s.split(count, of)?;
    let [first, second] = s.pair(result)?;
    let mut results = vec![(first, lanewise(move |[a, b, c, _]| join(test.holds(a, b), c)))];
    if second != SINK {
        let other =
            move |a, b| if of.is_pair() { test.holds(a >> 16, b >> 16) } else { !test.holds(a, b) };
        results.push((second, lanewise(move |[a, b, c, _]| join(other(a, b), c))));
    }
    Ok(Operation::Compute { sources, results })
}
