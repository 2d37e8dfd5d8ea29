//! Finds the texels that a fetch reads, and their weights. As on a GPU, a weight is a whole number
//! of 256ths. How weights and coordinates are rounded is fitted to an H200's results.

use cuda_sys::driver::{
    CU_TRSF_NORMALIZED_COORDINATES, CUaddress_mode as Mode, CUarray_format, CUfilter_mode,
};

use super::descriptor::{Descriptor, Image, Sampler};
use super::texel::{Encoding, flush};
use crate::ptx::compound::{LaneFault, LaneMemory};
use crate::ptx::error::Cause;

const LINEAR: u32 = CUfilter_mode::CU_TR_FILTER_MODE_LINEAR.0;
/// The weight of a texel that is read alone.
const WHOLE: u32 = 256;
const CUBE_FACES: u32 = 6;

/// Where a fetch reads, within one layer and level.
#[derive(Clone, Copy)]
pub(in crate::ptx) enum Position {
    Indices([i32; 3]),
    Coordinates([f32; 3]),
    /// A direction from the centre of a cubemap.
    Direction([f32; 3]),
}

/// The operands of one thread's fetch.
pub(in crate::ptx) struct Request {
    pub(in crate::ptx) position: Position,
    /// How many of the position's axes count.
    pub(in crate::ptx) rank: usize,
    pub(in crate::ptx) layer: u32,
    /// The level of a mipmap, which may lie between two.
    pub(in crate::ptx) level: f32,
}

/// Returns the bits of the four channels that `texture` has at `request`. Those that the texture
/// lacks are zero.
pub(in crate::ptx) fn fetch(
    memory: &mut dyn LaneMemory,
    lane: usize,
    texture: &Descriptor,
    request: &Request,
) -> Result<[u32; 4], LaneFault> {
    let Descriptor { image, sampler, .. } = texture;
    let channels = image.channels as usize;
    let encodings: [_; 4] = std::array::from_fn(|channel| {
        let is_alpha = channel > 0 && channel == channels - 1;
        Encoding::new(CUarray_format(image.format), sampler.flags, is_alpha)
    });
    let has_indices = matches!(request.position, Position::Indices(_));

    // Each plane has up to four texels, with their weights.
    let mut planes = Vec::new();
    for level in levels(image, sampler, request.level) {
        let image = image.level(level.index.unwrap_or(0));
        let [columns, rows, depths] = axes(&image, sampler, request);
        for (z, weight) in split(level.weight, depths, true) {
            let mut plane = Vec::new();
            for (x, weight) in split(weight, columns, true) {
                for (y, weight) in split(weight, rows, x.is_second) {
                    let texel = match (x.index, y.index, z.index) {
                        (Some(x), Some(y), Some(z)) => read(memory, lane, &image, [x, y, z])?,
                        _ if has_indices => return Ok([0; 4]),
                        _ => std::array::from_fn(|i| encodings[i].encode(sampler.border[i])),
                    };
                    plane.push((texel, weight));
                }
            }
            planes.push(plane);
        }
    }

    let is_blended = !has_indices && (sampler.filter == LINEAR || planes.len() > 1);
    let mut results = [0; 4];
    for (channel, encoding) in encodings.into_iter().enumerate().take(channels) {
        results[channel] = if is_blended {
            let of_channel = |&(texel, weight): &([u32; 4], u32)| (texel[channel], weight);
            let planes = planes.iter().map(|plane| plane.iter().map(of_channel).collect());
            let cause = || Cause::NotModelled("linear filtering of integers".into());
            encoding.blend(&Vec::from_iter(planes)).ok_or_else(|| (lane, cause()))?
        } else {
            encoding.decode(planes[0][0].0[channel])
        };
    }
    Ok(results)
}

/// One of the two neighbours that a fetch blends along an axis.
#[derive(Clone, Copy)]
struct Tap {
    /// The neighbour's index, or `None` for the border.
    index: Option<u32>,
    weight: u32,
    is_second: bool,
}

/// Makes the taps for two neighbours, of which the second has this `weight`.
fn pair([first, second]: [Option<u32>; 2], weight: u32) -> [Tap; 2] {
    [
        Tap { index: first, weight: WHOLE - weight, is_second: false },
        Tap { index: second, weight, is_second: true },
    ]
}

fn only(index: Option<u32>) -> [Tap; 2] {
    pair([index; 2], 0)
}

/// Divides `weight` between two taps, and returns those that get any of it.
fn split(
    weight: u32,
    taps: [Tap; 2],
    tie_goes_to_second: bool,
) -> impl Iterator<Item = (Tap, u32)> {
    let second = (weight * taps[1].weight + WHOLE / 2 - u32::from(!tie_goes_to_second)) / WHOLE;
    taps.into_iter().zip([weight - second, second]).filter(|&(_, weight)| weight > 0)
}

/// Returns the one or two levels of a mipmap that a fetch at `level` reads.
fn levels(image: &Image, sampler: &Sampler, level: f32) -> impl Iterator<Item = Tap> {
    let fixed = |level: f32| i64::from((level * WHOLE as f32) as i32);
    let [lowest, highest] = sampler.level_range.map(fixed);
    let level = (fixed(level) + fixed(sampler.level_bias)).min(highest).max(lowest);
    let level = level.clamp(0, (WHOLE * (image.levels - 1)).into()) as u32;
    let taps = if sampler.level_filter == LINEAR {
        pair([Some(level / WHOLE), Some(level / WHOLE + 1)], level % WHOLE)
    } else {
        only(Some((level + WHOLE / 2) / WHOLE))
    };
    taps.into_iter().filter(|tap| tap.weight > 0)
}

/// Returns the taps for x, y and z within one level.
fn axes(image: &Image, sampler: &Sampler, request: &Request) -> [[Tap; 2]; 3] {
    let layers = image.extent[2];
    let mut axes = [0, 0, request.layer.min(layers - 1)].map(|index| only(Some(index)));
    let along = |axis: usize, coordinate, is_normalized: bool| {
        let mode = match Mode(sampler.address_modes[axis]) {
            Mode::CU_TR_ADDRESS_MODE_WRAP | Mode::CU_TR_ADDRESS_MODE_MIRROR if !is_normalized => {
                Mode::CU_TR_ADDRESS_MODE_CLAMP
            }
            mode => mode,
        };
        let x = in_texels(coordinate, image, axis, is_normalized);
        taps(x, image.extent[axis], mode, sampler.filter)
    };
    match request.position {
        Position::Indices(indices) => {
            for axis in 0..request.rank {
                let index = u32::try_from(indices[axis]).ok();
                axes[axis] = only(index.filter(|&index| index < image.extent[axis]));
            }
        }
        Position::Coordinates(coordinates) => {
            let is_normalized = sampler.flags & CU_TRSF_NORMALIZED_COORDINATES != 0;
            for axis in 0..request.rank {
                axes[axis] = along(axis, coordinates[axis], is_normalized);
            }
        }
        Position::Direction(direction) => {
            let (face, [x, y]) = on_cube(direction);
            let cube = request.layer.min((layers / CUBE_FACES).saturating_sub(1));
            let layer = (CUBE_FACES * cube + face).min(layers - 1);
            axes = [along(0, x, true), along(1, y, true), only(Some(layer))];
        }
    }
    axes
}

/// Returns the face of a cubemap that `direction` points at, and the normalized coordinates on it.
fn on_cube([x, y, z]: [f32; 3]) -> (u32, [f32; 2]) {
    let (axis, major, across, down) = if z.abs() >= x.abs().max(y.abs()) {
        (2, z, x * z.signum(), -y)
    } else if y.abs() >= x.abs() {
        (1, y, x, z * y.signum())
    } else {
        (0, x, -z * x.signum(), -y)
    };
    (2 * axis + u32::from(major < 0.0), [across, down].map(|c| (c / major.abs() + 1.0) / 2.0))
}

/// Converts a coordinate to a distance in texels from the start of its `axis`.
fn in_texels(coordinate: f32, image: &Image, axis: usize, is_normalized: bool) -> f64 {
    // Every float beyond this limit is an even number, so all of them wrap and mirror alike.
    const LIMIT: f32 = (1 << 24) as f32;
    let x = if coordinate.is_nan() { 0.0 } else { flush(coordinate) };
    if !is_normalized {
        return x.clamp(-LIMIT * LIMIT, LIMIT * LIMIT).into();
    }
    // The coordinate is cut off to a fixed point, with more digits for a larger texture.
    let scale = f64::from(match image.extent.into_iter().fold(0, u32::max) {
        ..=8192 => 1 << 21,
        8193..=65_536 => 1 << 22,
        _ => 1 << 23,
    });
    (f64::from(x.clamp(-LIMIT, LIMIT)) * scale).floor() / scale * f64::from(image.extent[axis])
}

/// Returns the taps for the distance `x` along an axis of `len` texels.
fn taps(x: f64, len: u32, mode: Mode, filter: u32) -> [Tap; 2] {
    let len = i64::from(len);
    let index = |index: i64| {
        let index = match mode {
            Mode::CU_TR_ADDRESS_MODE_WRAP => index.rem_euclid(len),
            Mode::CU_TR_ADDRESS_MODE_MIRROR => {
                let index = index.rem_euclid(2 * len);
                index.min(2 * len - 1 - index)
            }
            Mode::CU_TR_ADDRESS_MODE_CLAMP => index.clamp(0, len - 1),
            _ => index,
        };
        (0..len).contains(&index).then_some(index as u32)
    };
    if filter != LINEAR {
        return only(index(x.floor() as i64));
    }
    // A texel's centre is half a texel from its start.
    let mut fixed = ((x - 0.5) * f64::from(WHOLE) + 0.5).floor() as i64;
    if mode == Mode::CU_TR_ADDRESS_MODE_CLAMP {
        fixed = fixed.clamp(0, (len - 1) * i64::from(WHOLE));
    }
    let first = fixed.div_euclid(WHOLE.into());
    pair([index(first), index(first + 1)], fixed.rem_euclid(WHOLE.into()) as u32)
}

/// Returns the stored bits of each channel of one texel.
fn read(
    memory: &mut dyn LaneMemory,
    lane: usize,
    image: &Image,
    [x, y, z]: [u32; 3],
) -> Result<[u32; 4], LaneFault> {
    let bytes = &mut [0; 16][..image.texel_bytes() as usize];
    memory.read(lane, image.row(y.into(), z.into()) + u64::from(x) * image.texel_bytes(), bytes)?;
    let mut texel = [0; 4];
    for (channel, bytes) in
        texel.iter_mut().zip(bytes.chunks(bytes.len() / image.channels as usize))
    {
        *channel = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte));
    }
    Ok(texel)
}
