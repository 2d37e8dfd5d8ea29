//! The dimensions of an array.

use std::{array, fmt};

use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::texel::Texel;
use crate::base::ensure;

/// The dimensions of an [`Array`](crate::Array). `[width]`, `[width, height]` and
/// `[width, height, depth]` convert into one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ArrayShape {
    extent: [usize; 3],
    /// How many axes a layer has. Any layers lie along z.
    rank: usize,
    flags: u32,
}

impl<const N: usize> From<[usize; N]> for ArrayShape {
    fn from(extent: [usize; N]) -> Self {
        const { assert!(N >= 1 && N <= 3, "an array has one, two or three axes") };
        Self { extent: array::from_fn(|axis| *extent.get(axis).unwrap_or(&1)), rank: N, flags: 0 }
    }
}

impl ArrayShape {
    /// `layers` arrays of one or two axes, which are never blended with each other.
    pub fn layered<const N: usize>(extent: [usize; N], layers: usize) -> Self {
        const { assert!(N <= 2, "a layer has one or two axes") };
        let mut shape = Self { flags: sys::CUDA_ARRAY3D_LAYERED, ..extent.into() };
        shape.extent[2] = layers;
        shape
    }

    /// The six faces of a cube, in the order +x, −x, +y, −y, +z, −z.
    pub fn cube(side: usize) -> Self {
        Self { extent: [side, side, 6], rank: 2, flags: sys::CUDA_ARRAY3D_CUBEMAP }
    }

    /// `layers` such cubes.
    pub fn layered_cubes(side: usize, layers: usize) -> Self {
        let flags = sys::CUDA_ARRAY3D_CUBEMAP | sys::CUDA_ARRAY3D_LAYERED;
        Self { extent: [side, side, layers.saturating_mul(6)], rank: 2, flags }
    }

    /// Its elements along x, y and z, as copies see them: layers and faces lie along z.
    pub fn extent(&self) -> [usize; 3] {
        self.extent
    }

    /// How many levels a mipmap of it has if the last is one element.
    pub fn max_levels(&self) -> u32 {
        self.extent[..self.rank].iter().fold(1, |most, &len| len.max(most)).ilog2() + 1
    }

    pub(super) fn at_level(mut self, level: u32) -> Self {
        self.extent[..self.rank].iter_mut().for_each(|len| *len = (*len >> level).max(1));
        self
    }

    pub(super) fn describe<T: Texel>(&self) -> Result<sys::CUDA_ARRAY3D_DESCRIPTOR> {
        // The driver takes 0 for an axis that is not there, and cuts larger numbers to 32 bits.
        ensure(self.extent.iter().all(|len| (1..=u32::MAX as usize).contains(len)), || {
            "each axis has at least one element, and fewer than 2^32".into()
        })?;
        let [width, height, depth] = self.extent;
        Ok(sys::CUDA_ARRAY3D_DESCRIPTOR {
            Width: width,
            Height: if self.rank > 1 { height } else { 0 },
            Depth: if self.rank > 2 || self.flags != 0 { depth } else { 0 },
            Format: T::FORMAT,
            NumChannels: T::COUNT,
            Flags: self.flags,
        })
    }
}

impl fmt::Debug for ArrayShape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.flags != 0 {
            let noun = if self.flags & sys::CUDA_ARRAY3D_CUBEMAP == 0 { "layers" } else { "faces" };
            write!(f, "{} {noun} of ", self.extent[2])?;
        }
        write!(f, "{:?}", &self.extent[..self.rank])
    }
}
