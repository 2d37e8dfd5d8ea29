//! What the driver tells kernels about a texture or a surface.

use bytemuck::{Pod, Zeroable};
use cuda_sys::driver::CUarray_format;

use super::texel::channel_bytes;
use crate::ptx::compound::{LaneFault, LaneMemory};
use crate::ptx::error::Cause;

/// The most bytes that one access can read.
const ACCESS_BYTES: usize = 32;

/// The elements of an array or of linear memory, which are called texels.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Image {
    pub(crate) address: u64,
    /// The bytes from the start of one row to the next.
    pub(crate) pitch: u64,
    /// The width, the height and the depth, each at least 1. Layers and faces count as depth.
    pub(crate) extent: [u32; 3],
    /// How many axes have coordinates, which those for layers and faces do not. It is 0 for linear
    /// memory that has no rows.
    pub(crate) rank: u32,
    /// How many levels a mipmap has. Each follows the one before it in memory.
    pub(crate) levels: u32,
    /// The `CUarray_format` of each channel.
    pub(crate) format: u32,
    pub(crate) channels: u64,
}

impl Image {
    pub(crate) fn texel_bytes(&self) -> u64 {
        self.channels * channel_bytes(CUarray_format(self.format)).unwrap_or(0)
    }

    /// Returns the address of the row `y` in the plane `z`.
    pub(crate) fn row(&self, y: u64, z: u64) -> u64 {
        self.address + (z * u64::from(self.extent[1]) + y) * self.pitch
    }

    /// Returns one level of a mipmap. The level after the last starts at the mipmap's end.
    pub(crate) fn level(&self, number: u32) -> Self {
        let mut level = Self { levels: 1, ..*self };
        for _ in 0..number {
            level.address = level.row(0, level.extent[2].into());
            for len in &mut level.extent[..self.rank as usize] {
                *len = (*len / 2).max(1);
            }
            level.pitch = u64::from(level.extent[0]) * self.texel_bytes();
        }
        level
    }
}

/// How a texture is read. The fields hold those of `CUDA_TEXTURE_DESC`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Sampler {
    pub(crate) address_modes: [u32; 3],
    pub(crate) filter: u32,
    pub(crate) flags: u32,
    pub(crate) level_filter: u32,
    pub(crate) level_bias: f32,
    pub(crate) level_range: [f32; 2],
    pub(crate) border: [f32; 4],
}

/// A texture or a surface, as it is stored at its handle.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Descriptor {
    pub(crate) image: Image,
    /// A surface does not use this.
    pub(crate) sampler: Sampler,
    /// [`Self::TEXTURE`] or [`Self::SURFACE`].
    pub(crate) kind: u32,
}

impl Descriptor {
    /// The kinds are numbers that other memory is unlikely to hold.
    pub(crate) const TEXTURE: u32 = u32::from_le_bytes(*b"\x9fTEX");
    pub(crate) const SURFACE: u32 = u32::from_le_bytes(*b"\x9fSUR");

    /// Reads the descriptor at `handle`, which must be of this `kind`.
    pub(in crate::ptx) fn read(
        memory: &mut dyn LaneMemory,
        lane: usize,
        handle: u64,
        kind: u32,
    ) -> Result<Self, LaneFault> {
        let mut descriptor = Self::zeroed();
        if handle != 0 {
            let parts = bytemuck::bytes_of_mut(&mut descriptor).chunks_mut(ACCESS_BYTES);
            for (index, part) in parts.enumerate() {
                memory.read(lane, handle.wrapping_add((index * ACCESS_BYTES) as u64), part)?;
            }
        }
        let problem = match kind {
            _ if descriptor.kind == kind => return Ok(descriptor),
            Self::TEXTURE => "fetches through a handle that is not a texture's",
            _ => "accesses a surface through a handle that is not a surface's",
        };
        Err((lane, Cause::Undefined(problem)))
    }
}
