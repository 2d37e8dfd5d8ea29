//! Decodes `mma` and `wmma.mma`.

use super::accumulate::{Accumulation, TensorCore};
use super::element::{BF16, Element, F16, F32, F64, S32};
use super::fragment::{Layout, Role, Shape};
use crate::ptx::compound::{Execution, Lanes};
use crate::ptx::decode::float::{FloatModifiers, take_rounding};
use crate::ptx::decode::statement::{Decoded, Statement};
use crate::ptx::float::{Format, NEAREST};
use crate::ptx::program::{Compound, Operation};

/// `D = A * B + C`.
struct Product {
    a: Layout,
    b: Layout,
    c: Layout,
    d: Layout,
    accumulation: Accumulation,
}

impl Product {
    /// Computes the registers of D from those of A, B and C.
    fn compute(&self, sources: &[Lanes], results: &mut [Lanes]) {
        let (a, rest) = sources.split_at(self.a.registers);
        let (b, c) = rest.split_at(self.b.registers);
        let a = self.a.values(a);
        let b = self.b.values(b);
        let c = self.c.values(c);
        let k = self.a.columns;
        let n = self.d.columns;
        let is_stacked = self.b.rows > n;
        self.d.places().for_each(|place| {
            // Where several products are stacked, each has `n` rows of every matrix.
            let first_of_b = if is_stacked { place.row / n * n } else { 0 };
            let value = self.accumulation.apply(
                &a[place.row * k..][..k],
                &b[(first_of_b + place.column) * k..][..k],
                c[place.row * n + place.column],
            );
            let bits = match self.d.element {
                Element::Float(format) => {
                    FloatModifiers::flushing(false).result(format, format.narrow(value, NEAREST))
                }
                _ => value as i64 as u64,
            };
            place.set(results, bits);
        });
    }
}

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let product = take_product(statement).ok_or_else(|| statement.unsupported())?;
    let [d, a, b, c] = statement.operands()?;
    let sources = [
        product.a.sources(statement, a)?,
        product.b.sources(statement, b)?,
        product.c.sources(statement, c)?,
    ];
    Ok(Operation::Compound(Compound {
        address: None,
        sources: sources.concat(),
        results: product.d.results(statement, d)?,
        is_warp_wide: true,
        execute: Box::new(move |Execution { sources, results, .. }| {
            product.compute(sources, results);
            Ok(())
        }),
    }))
}

/// Takes the instruction's modifiers. Returns `None` if they describe no product that is modelled.
fn take_product(statement: &mut Statement) -> Option<Product> {
    let is_wmma = statement.name == "wmma";
    let shape = statement.take_as(Shape::named)?;
    let a_is_by_rows = statement.take_any(&["row", "col"])? == "row";
    let b_is_by_columns = statement.take_any(&["row", "col"])? == "col";
    let elements = Vec::from_iter(std::iter::from_fn(|| statement.take_as(Element::named)));
    let [d, a, b, c] = match elements[..] {
        [d, c] if is_wmma => [d, F16, F16, c],
        _ => elements.try_into().ok()?,
    };
    let mut accumulation = take_accumulation(statement, [d, a, b, c])?;

    let layout: &dyn Fn(Role, Element) -> Layout = if is_wmma {
        // The fragments of `wmma` are the same whichever way their matrices were stored.
        if !shape.suits_wmma(a) {
            return None;
        }
        &|role, element| Layout::of_wmma(shape, role, element)
    } else if a == F16 && shape == (Shape { m: 8, n: 8, k: 4 }) {
        accumulation = match (d, c) {
            (F16, F16) => Accumulation::Emulated { len: 2, zero: -0.0 },
            _ => Accumulation::Emulated { len: 4, zero: 0.0 },
        };
        &|role, element| {
            let runs_along_k = if role == Role::A { a_is_by_rows } else { b_is_by_columns };
            Layout::of_four_products(role, element, runs_along_k)
        }
    } else if shape.suits_mma(a) && a_is_by_rows && b_is_by_columns {
        &|role, element| Layout::of_mma(shape, role, element)
    } else {
        return None;
    };
    Some(Product {
        a: layout(Role::A, a),
        b: layout(Role::B, b),
        c: layout(Role::Accumulator, c),
        d: layout(Role::Accumulator, d),
        accumulation,
    })
}

/// Takes the modifiers that affect the arithmetic on the given types of D, A, B and C.
fn take_accumulation(statement: &mut Statement, elements: [Element; 4]) -> Option<Accumulation> {
    let sum = if elements[0] == F16 && elements[3] == F16 { Format::Half } else { Format::Single };
    let steps = |factors, len| Accumulation::Steps { core: TensorCore { factors, sum }, len };
    Some(match elements {
        [F16 | F32, F16, F16, F16 | F32] => steps(Format::Half, 16),
        [F32, BF16, BF16, F32] => steps(Format::BFloat, 16),
        [F32, Element::Tf32, Element::Tf32, F32] => {
            steps(Format::Single, if statement.name == "wmma" { 4 } else { 8 })
        }
        [d @ (F16 | F32), Element::Fp8(_), Element::Fp8(_), c] if c == d => {
            Accumulation::Fp8(TensorCore { factors: Format::Half, sum })
        }
        [F64, F64, F64, F64] => Accumulation::Double(take_rounding(statement).unwrap_or(NEAREST)),
        [S32, Element::Integer(a), Element::Integer(b), S32] if a.bits == b.bits => match a.bits {
            1 => {
                statement.take_any(&["popc"])?;
                let is_xor = statement.take_any(&["and", "xor"])? == "xor";
                if is_xor { Accumulation::Differences } else { Accumulation::Wrapping }
            }
            4 | 8 if statement.take("satfinite") => Accumulation::Saturating,
            4 | 8 => Accumulation::Wrapping,
            _ => return None,
        },
        _ => return None,
    })
}
