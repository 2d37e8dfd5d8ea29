//! Decodes `ldmatrix`, `stmatrix` and `movmatrix`, which move 8×8 matrices of 16-bit elements.
//!
//! Each matrix takes one register, in which four consecutive lanes hold a row. In memory, a row is
//! at the address that one lane gives: lanes 0 to 7 for the first matrix, 8 to 15 for the second,
//! and so on.

use crate::ptx::compound::{Execution, LaneFault, Lanes};
use crate::ptx::decode::statement::{Decoded, Statement};
use crate::ptx::error::{Cause, ParseError};
use crate::ptx::program::{Compound, Operation, window};
use crate::ptx::types::Type;

const ROW_BYTES: usize = 16;

/// The modifiers of `ldmatrix` and `stmatrix`.
struct Modifiers<'a> {
    matrices: usize,
    transposes: bool,
    space: Option<&'a str>,
}

impl<'a> Modifiers<'a> {
    fn take(statement: &mut Statement<'a>) -> Result<Self, ParseError> {
        statement.require(&["m8n8"])?;
        statement.require(&["b16"])?;
        let matrices = match statement.require(&["x1", "x2", "x4"])? {
            "x1" => 1,
            "x2" => 2,
            _ => 4,
        };
        let transposes = statement.take("trans");
        Ok(Self { matrices, transposes, space: statement.take_any(&["shared", "shared::cta"]) })
    }
}

/// Returns the address that `lane` gives for a row.
fn row_address(addresses: &Lanes, lane: usize) -> Result<u64, LaneFault> {
    if window::split(addresses[lane]).0 != window::SHARED {
        return Err((
            lane,
            Cause::Undefined("uses `ldmatrix` or `stmatrix` outside shared memory"),
        ));
    }
    Ok(addresses[lane])
}

fn transposed(matrix: &Lanes) -> Lanes {
    let element =
        |row: usize, column: usize| matrix[4 * row + column / 2] >> (column % 2 * 16) & 0xFFFF;
    std::array::from_fn(|lane| {
        let first = lane % 4 * 2;
        element(first, lane / 4) | element(first + 1, lane / 4) << 16
    })
}

pub(super) fn load(statement: &mut Statement) -> Decoded {
    let Modifiers { matrices, transposes, space } = Modifiers::take(statement)?;
    let [results, address] = statement.operands()?;
    let execute = move |Execution { addresses, results, memory, .. }: Execution| {
        for (index, matrix) in results.iter_mut().enumerate() {
            for (lane, row) in (8 * index..).zip(matrix.chunks_mut(4)) {
                let mut bytes = [0; ROW_BYTES];
                memory.read(lane, row_address(addresses, lane)?, &mut bytes)?;
                for (pair, &bytes) in row.iter_mut().zip(bytes.as_chunks().0) {
                    *pair = u32::from_le_bytes(bytes).into();
                }
            }
            if transposes {
                *matrix = transposed(matrix);
            }
        }
        Ok(())
    };
    Ok(Operation::Compound(Compound {
        address: Some(statement.address(address, space)?),
        sources: Vec::new(),
        results: statement.registers(statement.vector(results, matrices)?)?,
        is_warp_wide: true,
        execute: Box::new(execute),
    }))
}

pub(super) fn store(statement: &mut Statement) -> Decoded {
    let Modifiers { matrices, transposes, space } = Modifiers::take(statement)?;
    let [address, sources] = statement.operands()?;
    let execute = move |Execution { addresses, sources, memory, .. }: Execution| {
        for (index, matrix) in sources.iter().enumerate() {
            let matrix = if transposes { transposed(matrix) } else { *matrix };
            for (lane, row) in (8 * index..).zip(matrix.as_chunks::<4>().0) {
                let bytes = row.map(|pair| (pair as u32).to_le_bytes());
                memory.write(lane, row_address(addresses, lane)?, bytes.as_flattened())?;
            }
        }
        Ok(())
    };
    Ok(Operation::Compound(Compound {
        address: Some(statement.address(address, space)?),
        sources: statement.sources(statement.vector(sources, matrices)?, Type::U32)?,
        results: Vec::new(),
        is_warp_wide: true,
        execute: Box::new(execute),
    }))
}

pub(super) fn transpose(statement: &mut Statement) -> Decoded {
    for modifier in ["m8n8", "trans", "b16"] {
        statement.require(&[modifier])?;
    }
    let (result, sources) = statement.split(1, Type::U32)?;
    Ok(Operation::Compound(Compound {
        address: None,
        sources,
        results: vec![statement.register(result)?],
        is_warp_wide: true,
        execute: Box::new(|Execution { sources, results, .. }| {
            results[0] = transposed(&sources[0]);
            Ok(())
        }),
    }))
}
