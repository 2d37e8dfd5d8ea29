//! Finds the texels that a fetch reads, and blends them.

use cuda_sys::driver::{
    CU_TRSF_NORMALIZED_COORDINATES, CUaddress_mode as Mode, CUarray_format, CUfilter_mode,
};

use super::descriptor::{Descriptor, Image, Sampler};
use super::texel::convert;
use crate::ptx::compound::{LaneFault, LaneMemory};

const LINEAR: u32 = CUfilter_mode::CU_TR_FILTER_MODE_LINEAR.0;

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
    pub(in crate::ptx) layer: u32,
    /// The level of a mipmap, which may lie between two.
    pub(in crate::ptx) level: f32,
}

/// Returns the bits of the four channels that `texture` has at `request`.
pub(in crate::ptx) fn fetch(
    memory: &mut dyn LaneMemory,
    lane: usize,
    texture: &Descriptor,
    request: &Request,
) -> Result<[u32; 4], LaneFault> {
    let Descriptor { image, sampler, .. } = texture;
    let [lowest, highest] = sampler.level_range;
    let level = (request.level + sampler.level_bias).min(highest).max(lowest);
    let level = (level.min((image.levels - 1) as f32).max(0.0) * 256.0) as u32;
    let levels = if sampler.level_filter == LINEAR {
        [(level / 256, 256 - level % 256), (level / 256 + 1, level % 256)]
    } else {
        [((level + 128) / 256, 256), (0, 0)]
    };
    let mut sum = [0.0f64; 4];
    for (number, level_weight) in levels.into_iter().filter(|&(_, weight)| weight > 0) {
        let image = image.level(number);
        let axes = axes(&image, sampler, request);
        for corner in 0..8 {
            let taps = [0, 1, 2].map(|axis| axes[axis][corner >> axis & 1]);
            let weight: f64 = taps.iter().map(|tap| f64::from(tap.weight) / 256.0).product();
            let weight = weight * f64::from(level_weight) / 256.0;
            if weight == 0.0 {
                continue;
            }
            let texel = read(memory, lane, &image, sampler, taps.map(|tap| tap.index))?;
            if weight == 1.0 {
                return Ok(texel);
            }
            for (sum, bits) in sum.iter_mut().zip(texel) {
                *sum += weight * f64::from(f32::from_bits(bits));
            }
        }
    }
    Ok(sum.map(|sum| (sum as f32).to_bits()))
}

/// A texel's index on one axis, or `None` for the border, with its weight in 256ths.
#[derive(Clone, Copy)]
struct Tap {
    index: Option<u32>,
    weight: u32,
}

fn only(index: Option<u32>) -> [Tap; 2] {
    [Tap { index, weight: 256 }, Tap { index, weight: 0 }]
}

fn axes(image: &Image, sampler: &Sampler, request: &Request) -> [[Tap; 2]; 3] {
    let layers = image.extent[2];
    let mut axes = [only(Some(0)), only(Some(0)), only(Some(request.layer.min(layers - 1)))];
    let is_normalized = sampler.flags & CU_TRSF_NORMALIZED_COORDINATES != 0;
    let rank = image.rank as usize;
    match request.position {
        Position::Indices(indices) => {
            for axis in 0..rank.max(1) {
                let index = u32::try_from(indices[axis]).ok();
                axes[axis] = only(index.filter(|&index| index < image.extent[axis]));
            }
        }
        Position::Coordinates(coordinates) => {
            for axis in 0..rank.max(1) {
                let len = image.extent[axis];
                let scale = if is_normalized { len.into() } else { 1.0 };
                let x = f64::from(coordinates[axis]) * scale;
                axes[axis] = taps(x, len, Mode(sampler.address_modes[axis]), sampler.filter);
            }
        }
        Position::Direction(direction) => {
            let (face, coordinates) = on_cube(direction);
            let cube = request.layer.min((layers / 6).max(1) - 1);
            axes[2] = only(Some((6 * cube + face).min(layers - 1)));
            for axis in 0..2 {
                let len = image.extent[axis];
                let x = f64::from(coordinates[axis]) * f64::from(len);
                axes[axis] = taps(x, len, Mode(sampler.address_modes[axis]), sampler.filter);
            }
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
    let fixed = ((x - 0.5) * 256.0 + 0.5).floor() as i64;
    let weight = (fixed & 255) as u32;
    [
        Tap { index: index(fixed >> 8), weight: 256 - weight },
        Tap { index: index((fixed >> 8) + 1), weight },
    ]
}

fn read(
    memory: &mut dyn LaneMemory,
    lane: usize,
    image: &Image,
    sampler: &Sampler,
    indices: [Option<u32>; 3],
) -> Result<[u32; 4], LaneFault> {
    let [Some(x), Some(y), Some(z)] = indices else { return Ok(sampler.border.map(f32::to_bits)) };
    let mut bytes = [0; 16];
    let bytes = &mut bytes[..image.texel_bytes() as usize];
    memory.read(lane, image.row(y.into(), z.into()) + u64::from(x) * image.texel_bytes(), bytes)?;
    let mut texel = [0; 4];
    for (index, channel) in bytes.chunks(bytes.len() / image.channels as usize).enumerate() {
        let bits = channel.iter().rfold(0, |bits, &byte| bits << 8 | u32::from(byte));
        texel[index] = convert(bits, CUarray_format(image.format), sampler.flags, index == 3);
    }
    Ok(texel)
}
