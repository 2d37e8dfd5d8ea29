//! Decodes `wmma.load` and `wmma.store`, which move a matrix between memory and its fragments.

use super::element::{Element, F16, F32, F64, S32};
use super::fragment::{Layout, Place, Role, Shape};
use crate::ptx::compound::{Execution, LaneFault, Lanes};
use crate::ptx::decode::statement::{Decoded, Operand, Statement};
use crate::ptx::error::{Cause, ParseError};
use crate::ptx::program::{Compound, Operation, Source};
use crate::ptx::types::Type;

/// A matrix in memory. It is a sequence of *lines*, which are its rows or its columns.
struct Stored {
    layout: Layout,
    /// Whether the lines are the rows of `layout`.
    is_by_rows: bool,
}

impl Stored {
    /// Takes the modifiers that describe a matrix. `names` are those that can say which it is.
    fn take(statement: &mut Statement, names: &[&str]) -> Result<Self, ParseError> {
        let role = match statement.require(names)? {
            "a" => Role::A,
            "b" => Role::B,
            _ => Role::Accumulator,
        };
        let is_by_rows = (statement.require(&["row", "col"])? == "row") != (role == Role::B);
        let shape = statement.take_as(Shape::named).ok_or_else(|| statement.unsupported())?;
        let element = statement.take_as(Element::named).ok_or_else(|| statement.unsupported())?;
        let is_known = match (role, element) {
            (Role::Accumulator, F16 | F64) => shape.suits_wmma(element),
            (Role::Accumulator, F32) => shape.suits_wmma(F16) || shape.suits_wmma(Element::Tf32),
            (Role::Accumulator, S32) => [1, 4, 8]
                .iter()
                .any(|&bits| shape.suits_wmma(Element::Integer(Type { bits, ..Type::U32 }))),
            (Role::Accumulator, _) => false,
            _ => shape.suits_wmma(element),
        };
        if !is_known {
            return Err(statement.unsupported());
        }
        Ok(Self { layout: Layout::of_wmma(shape, role, element), is_by_rows })
    }

    /// The number of elements in a line.
    fn line_len(&self) -> usize {
        if self.is_by_rows { self.layout.columns } else { self.layout.rows }
    }

    /// Splits the instruction's operands into the first two and the stride, which is the number of
    /// elements from the start of one line to the next.
    fn operands<'s, 'a>(
        &self,
        statement: &'s Statement<'a>,
    ) -> Result<([&'s Operand<'a>; 2], Source), ParseError> {
        match &statement.operands[..] {
            [first, second] => Ok(([first, second], Source::Constant(self.line_len() as u64))),
            [first, second, stride] => Ok(([first, second], statement.source(stride, Type::U32)?)),
            _ => Err(statement.malformed("takes 2 or 3 operands")),
        }
    }

    /// Returns the address of the byte in which an element starts, and the number of its first bit
    /// in that byte.
    fn locate(
        &self,
        place: &Place,
        addresses: &Lanes,
        strides: &Lanes,
    ) -> Result<(u64, usize), LaneFault> {
        let lane = place.lane;
        let stride = strides[lane] as u32;
        if addresses[lane] != addresses[0] || stride != strides[0] as u32 {
            return Err((
                lane,
                Cause::Undefined(
                    "gives `wmma` another address or stride than the rest of its warp",
                ),
            ));
        }
        let (line, index) =
            if self.is_by_rows { (place.row, place.column) } else { (place.column, place.row) };
        let bits = self.layout.element.bits();
        let start = addresses[lane].wrapping_add((line * bits) as u64 * u64::from(stride) / 8);
        // A GPU may access up to 16 bytes of a line at once.
        let size = (self.line_len() * bits / 8).min(16);
        if start & (size as u64 - 1) != 0 {
            return Err((lane, Cause::Misaligned { address: start, size }));
        }
        Ok((start.wrapping_add((index * bits / 8) as u64), index * bits % 8))
    }
}

const STATE_SPACES: &[&str] = &["global", "shared", "shared::cta"];

pub(super) fn load(statement: &mut Statement) -> Decoded {
    let matrix = Stored::take(statement, &["a", "b", "c"])?;
    let space = statement.take_any(STATE_SPACES);
    let ([results, address], stride) = matrix.operands(statement)?;
    let results = matrix.layout.results(statement, results)?;
    let size = matrix.layout.element.bits().div_ceil(8);
    let execute = move |Execution { addresses, sources, results, memory, .. }: Execution| {
        for place in matrix.layout.places() {
            let (address, first_bit) = matrix.locate(&place, addresses, &sources[0])?;
            let mut bytes = [0; 8];
            memory.read(place.lane, address, &mut bytes[..size])?;
            place.set(results, u64::from_le_bytes(bytes) >> first_bit);
        }
        matrix.layout.repeat(results);
        Ok(())
    };
    Ok(Operation::Compound(Compound {
        address: Some(statement.address(address, space)?),
        sources: vec![stride],
        results,
        is_warp_wide: true,
        execute: Box::new(execute),
    }))
}

pub(super) fn store(statement: &mut Statement) -> Decoded {
    let matrix = Stored::take(statement, &["d"])?;
    let space = statement.take_any(STATE_SPACES);
    let ([address, fragment], stride) = matrix.operands(statement)?;
    let sources = [vec![stride], matrix.layout.sources(statement, fragment)?].concat();
    let size = matrix.layout.element.bits() / 8;
    let execute = move |Execution { addresses, sources, memory, .. }: Execution| {
        for place in matrix.layout.places() {
            let (address, _) = matrix.locate(&place, addresses, &sources[0])?;
            memory.write(place.lane, address, &place.get(&sources[1..]).to_le_bytes()[..size])?;
        }
        Ok(())
    };
    Ok(Operation::Compound(Compound {
        address: Some(statement.address(address, space)?),
        sources,
        results: Vec::new(),
        is_warp_wide: true,
        execute: Box::new(execute),
    }))
}
