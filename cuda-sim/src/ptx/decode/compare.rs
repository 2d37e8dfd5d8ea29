//! Decodes comparisons and selections.

use std::cmp::Ordering::{Equal, Greater, Less};

use super::float::each_half;
use super::statement::{Decoded, SINK, Statement};
use crate::ptx::float::NEAREST;
use crate::ptx::program::{Operation, lanewise};
use crate::ptx::types::Type;

// The possible outcomes of comparing two values, as bits of a set.
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const UNORDERED: u8 = 8;

/// Returns the set of outcomes for which the comparison named by `modifier` is true. A final `u`,
/// as in `ltu`, adds the unordered outcome.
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
    compared: Type,
    outcomes: u8,
    /// Whether subnormal operands count as zero.
    flushes: bool,
}

impl Comparison {
    #[inline]
    fn holds(self, a: u64, b: u64) -> bool {
        let order = match self.compared.format() {
            None => Some(self.compared.extend(a).cmp(&self.compared.extend(b))),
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

/// Takes a modifier such as `.lt`, and returns the comparison of integers that it names.
pub(super) fn take_integer_test(
    statement: &mut Statement,
) -> Option<impl Fn(i128, i128) -> bool + use<>> {
    let compared = Type { bits: 64, ..Type::S32 };
    let test = Comparison { compared, outcomes: statement.take_as(outcomes)?, flushes: false };
    Some(move |a, b| test.holds(a as u64, b as u64))
}

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let ty = statement.take_type()?;
    if statement.name == "selp" {
        return statement.compute(3, ty, |[a, b, c, _]| if c & 1 == 1 { a } else { b });
    }
    // `set` and `slct` have a second type, which is that of the values to compare.
    let compared = if statement.name == "setp" { ty } else { statement.take_type()? };
    let flushes = statement.take("ftz");
    if statement.name == "slct" {
        let sign = Comparison { compared, outcomes: GREATER | EQUAL, flushes };
        return statement.compute(3, ty, move |[a, b, c, _]| if sign.holds(c, 0) { a } else { b });
    }

    let outcomes = statement.take_as(outcomes).ok_or_else(|| statement.unsupported())?;
    let test = Comparison { compared, outcomes, flushes };
    // A modifier can combine the comparison with a third operand. `table` is the truth table of
    // that combination.
    let (count, table) = match statement.take_any(&["and", "or", "xor"]) {
        Some("and") => (3, 0b1000),
        Some("or") => (3, 0b1110),
        Some(_) => (3, 0b0110),
        None => (2, 0b1100u64),
    };
    let combine = move |holds: bool, c: u64| table >> (2 * u64::from(holds) + (c & 1)) & 1;

    if statement.name == "set" {
        let true_value = ty.format().map_or(u64::MAX, |format| format.narrow(1.0, NEAREST));
        return statement.compute(count, compared, move |[a, b, c, _]| {
            each_half(compared, [a, b, 0], |[a, b, _]| true_value * combine(test.holds(a, b), c))
        });
    }
    let (result, sources) = statement.split(count, compared)?;
    let [first, second] = statement.pair(result)?;
    let mut results = vec![(first, lanewise(move |[a, b, c, _]| combine(test.holds(a, b), c)))];
    if second != SINK {
        // The second result is for the upper half of a pair, or else the negation of the first.
        let other = move |a, b| {
            if compared.is_pair() { test.holds(a >> 16, b >> 16) } else { !test.holds(a, b) }
        };
        results.push((second, lanewise(move |[a, b, c, _]| combine(other(a, b), c))));
    }
    Ok(Operation::Compute { sources, results })
}
