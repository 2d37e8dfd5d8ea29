//! Decodes fetches from textures, and loads and stores on surfaces.

use std::array;

use super::statement::{Decoded, Operand, Statement, ZERO};
use crate::ptx::compound::{Execution, LaneFault};
use crate::ptx::error::ParseError;
use crate::ptx::program::{Compound, Operation, Register, Source, each_lane};
use crate::ptx::texture::{Descriptor, OutOfRange, Position, Request, fetch, locate};
use crate::ptx::types::Type;

/// The indices of an instruction's sources. The three coordinates start at `X`. `REST` is the level
/// of a fetch, or the first value of a store.
const HANDLE: usize = 0;
const LAYER: usize = 1;
const X: usize = 2;
const REST: usize = 5;

pub(super) fn decode(statement: &mut Statement) -> Decoded {
    let geometry = statement.require(&["1d", "2d", "3d", "a1d", "a2d", "cube", "acube"])?;
    if statement.name == "tex" {
        texture(statement, geometry)
    } else {
        surface(statement, geometry)
    }
}

fn texture(statement: &mut Statement, geometry: &str) -> Decoded {
    let has_level = statement.take_any(&["base", "level"]) == Some("level");
    statement.require(&["v4"])?;
    // The texture's format decides what the results are, whatever type they are given here.
    statement.require(&["u32", "s32", "f32"])?;
    let ty = statement.take_type()?;
    // Further operands are gradients, offsets or a depth to compare with.
    let ([results, place], level) = match &statement.operands[..] {
        [results, place] if !has_level => ([results, place], ZERO),
        [results, place, level] if has_level => ([results, place], statement.source(level, ty)?),
        _ => return Err(statement.unsupported()),
    };
    let has_indices = ty.format().is_none();
    // A result of the form `{a, b, c, d}|p` is for sparse textures.
    if ty.bits != 32 || results.elements().len() == 2 {
        return Err(statement.unsupported());
    }
    let results = statement.registers(statement.vector(results, 4)?)?;
    let mut sources = place_sources(statement, place, geometry, ty)?;
    sources.push(level);

    // A GPU reads a 1D texture as a 2D one at y = 0, where the address mode for y applies.
    let rank = match geometry {
        "a1d" => 1,
        "3d" => 3,
        _ => 2,
    };
    let is_cube = geometry.ends_with("cube");
    let execute = move |execution: &mut Execution, lane, texture: &Descriptor| {
        let source = |index: usize| execution.sources[index][lane] as u32;
        let bits: [u32; 3] = array::from_fn(|axis| source(X + axis));
        let (position, level) = if has_indices {
            (Position::Indices(bits.map(u32::cast_signed)), source(REST).cast_signed() as f32)
        } else if is_cube {
            (Position::Direction(bits.map(f32::from_bits)), f32::from_bits(source(REST)))
        } else {
            (Position::Coordinates(bits.map(f32::from_bits)), f32::from_bits(source(REST)))
        };
        let request = Request { position, rank, layer: source(LAYER), level };
        let channels = fetch(execution.memory, lane, texture, &request)?;
        for (result, channel) in execution.results.iter_mut().zip(channels) {
            result[lane] = channel.into();
        }
        Ok(())
    };
    Ok(operation(Descriptor::TEXTURE, sources, results, execute))
}

fn surface(statement: &mut Statement, geometry: &str) -> Decoded {
    statement.require(&["b"])?;
    statement.take_any(&["ca", "cg", "cs", "cv", "wb", "wt"]);
    let count = match statement.take_any(&["v2", "v4"]) {
        Some("v2") => 2,
        Some(_) => 4,
        None => 1,
    };
    let ty = statement.take_type()?;
    let mode = match statement.require(&["trap", "clamp", "zero"])? {
        "trap" => OutOfRange::Trap,
        "clamp" => OutOfRange::Clamp,
        _ => OutOfRange::Zero,
    };
    let size = ty.size();
    if !(1..=8).contains(&size) || size * count > 16 {
        return Err(statement.malformed("must access 1 to 16 bytes"));
    }
    let is_store = statement.name == "sust";
    let [first, second] = statement.operands()?;
    let (place, values) = if is_store { (first, second) } else { (second, first) };
    let values = statement.vector(values, count)?;
    let mut sources = place_sources(statement, place, geometry, Type::S32)?;
    let mut results = Vec::new();
    if is_store {
        sources.extend(statement.sources(values, ty)?);
    } else {
        results = statement.registers(values)?;
    }

    let z = if geometry == "3d" { X + 2 } else { LAYER };
    let execute = move |execution: &mut Execution, lane: usize, surface: &Descriptor| {
        let coordinates = [X, X + 1, z].map(|index| (execution.sources[index][lane] as i32).into());
        let located = locate(&surface.image, coordinates, (size * count) as u64, mode);
        let Some(address) = located.map_err(|cause| (lane, cause))? else { return Ok(()) };
        let bytes = &mut [0; 16][..size * count];
        if is_store {
            for (part, values) in bytes.chunks_mut(size).zip(&execution.sources[REST..]) {
                part.copy_from_slice(&values[lane].to_le_bytes()[..size]);
            }
            return execution.memory.write(lane, address, bytes);
        }
        execution.memory.read(lane, address, bytes)?;
        for (part, result) in bytes.chunks(size).zip(&mut *execution.results) {
            result[lane] = part.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        }
        Ok(())
    };
    Ok(operation(Descriptor::SURFACE, sources, results, execute))
}

/// Converts `[handle, {layer, x, y, z}]` to the sources before [`REST`]. Those that the `geometry`
/// lacks are zero.
fn place_sources(
    statement: &Statement,
    place: &Operand,
    geometry: &str,
    ty: Type,
) -> Result<Vec<Source>, ParseError> {
    let Operand::Indexed(parts) = place else {
        return Err(statement.wrong_operand(place, "a handle and coordinates in brackets"));
    };
    // A third part is a sampler that is separate from the texture.
    let [handle, coordinates] = &parts[..] else { return Err(statement.unsupported()) };
    let layers = usize::from(geometry.starts_with('a'));
    let rank = match &geometry[layers..] {
        "1d" => 1,
        "2d" => 2,
        _ => 3,
    };
    let Some(operands) = coordinates.elements().get(..layers + rank) else {
        return Err(statement.malformed("has too few coordinates"));
    };
    let mut sources = vec![ZERO; REST];
    sources[HANDLE] = statement.source(handle, Type::U32)?;
    for (index, operand) in (X - layers..).zip(operands) {
        sources[index] = statement.source(operand, if index == LAYER { Type::U32 } else { ty })?;
    }
    Ok(sources)
}

/// Makes an operation that calls `execute` with each lane and the descriptor of that lane's handle,
/// which must be of this `kind`.
fn operation(
    kind: u32,
    sources: Vec<Source>,
    results: Vec<Register>,
    execute: impl Fn(&mut Execution, usize, &Descriptor) -> Result<(), LaneFault>
    + Send
    + Sync
    + 'static,
) -> Operation {
    let execute = Box::new(move |mut execution: Execution| {
        let mut latest = None;
        for lane in each_lane(execution.lanes) {
            let handle = execution.sources[HANDLE][lane];
            let descriptor = match latest {
                Some((known, descriptor)) if known == handle => descriptor,
                _ => Descriptor::read(execution.memory, lane, handle, kind)?,
            };
            latest = Some((handle, descriptor));
            execute(&mut execution, lane, &descriptor)?;
        }
        Ok(())
    });
    Operation::Compound(Compound { address: None, sources, results, is_warp_wide: false, execute })
}
