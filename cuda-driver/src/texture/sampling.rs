//! How a texture turns coordinates into values.

use std::any::type_name;
use std::array;

use cuda_sys::Result;
use cuda_sys::driver::{
    self as sys, CUaddress_mode as Mode, CUarray_format as Format, CUfilter_mode as Filter,
};

use super::texel::Texel;
use crate::base::ensure;

/// What a texture gives beyond its edge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Edge {
    /// The element at the edge.
    #[default]
    Clamp,
    /// The [border](Sampling::border).
    Border,
    /// The texture again. Needs normalized coordinates.
    Wrap,
    /// Its mirror image. Needs normalized coordinates.
    Mirror,
}

/// How a [`Texture`](crate::Texture) is read. Options that the driver would ignore are refused when
/// the texture is made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[must_use]
pub struct Sampling {
    is_linear: bool,
    has_normalized_coordinates: bool,
    has_normalized_values: bool,
    is_srgb: bool,
    edges: [Edge; 3],
    border: Option<[f32; 4]>,
    is_linear_between_levels: bool,
    level_bias: f32,
    anisotropy: Option<u32>,
}

/// What a texture reads.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Slice,
    Image,
    Mipmap,
}

impl Sampling {
    /// The nearest element as it is stored, with coordinates that count elements and are clamped.
    pub fn new() -> Self {
        Self::default()
    }

    /// Blends neighbours, with weights of 8 bits. The values must be floats or normalized.
    pub fn linear(self) -> Self {
        Self { is_linear: true, ..self }
    }

    /// Each axis goes from 0 to 1. A mipmap needs that.
    pub fn normalized_coordinates(self) -> Self {
        Self { has_normalized_coordinates: true, ..self }
    }

    /// Integers of 8 or 16 bits are read as floats from 0 to 1, or from −1 if they have a sign.
    pub fn normalized_values(self) -> Self {
        Self { has_normalized_values: true, ..self }
    }

    /// Normalized `u8` values are converted from sRGB to linear light.
    pub fn srgb(self) -> Self {
        Self { is_srgb: true, ..self }
    }

    /// What lies beyond the edges along each axis, x first. The last holds for any further axes.
    pub fn edges<const N: usize>(self, edges: [Edge; N]) -> Self {
        const { assert!(N >= 1 && N <= 3, "a texture has one, two or three axes") };
        Self { edges: array::from_fn(|axis| edges[axis.min(N - 1)]), ..self }
    }

    /// The channels of [`Edge::Border`], in place of zeros. The values must be floats or
    /// normalized.
    pub fn border(self, channels: [f32; 4]) -> Self {
        Self { border: Some(channels), ..self }
    }

    /// Blends the two nearest levels of a mipmap. The values must be floats or normalized.
    pub fn linear_between_levels(self) -> Self {
        Self { is_linear_between_levels: true, ..self }
    }

    /// Adds `bias` to the level of a mipmap that a kernel asks for.
    pub fn level_bias(self, bias: f32) -> Self {
        Self { level_bias: bias, ..self }
    }

    /// Takes up to `samples`, from 1 to 16, along a gradient.
    pub fn anisotropy(self, samples: u32) -> Self {
        Self { anisotropy: Some(samples), ..self }
    }

    fn check<T: Texel>(&self, source: Source) -> Result<()> {
        let (name, is_mipmap) = (type_name::<T>(), source == Source::Mipmap);
        let is_small_integer = !is_float::<T>() && size_of::<T>() < 4 * T::COUNT as usize;
        let blends = self.is_linear || self.is_linear_between_levels || self.border.is_some();
        let repeats = self.edges.iter().any(|edge| matches!(edge, Edge::Wrap | Edge::Mirror));
        let for_slice = Self {
            has_normalized_values: self.has_normalized_values,
            is_srgb: self.is_srgb,
            ..Self::new()
        };
        let rules = [
            (
                source != Source::Slice || *self == for_slice,
                "a slice is read by index, so only its values can be normalized or sRGB",
            ),
            (
                !self.has_normalized_values || is_small_integer,
                "only integers of 8 or 16 bits can have normalized values",
            ),
            (
                !blends || is_float::<T>() || self.has_normalized_values,
                "linear blending and a border need floats or normalized values",
            ),
            (
                !self.is_srgb
                    || (self.has_normalized_values
                        && T::FORMAT == Format::CU_AD_FORMAT_UNSIGNED_INT8),
                "sRGB needs normalized values of `u8`",
            ),
            (
                !(repeats || is_mipmap) || self.has_normalized_coordinates,
                "wrapping, mirroring and mipmaps need normalized coordinates",
            ),
            (
                self.border.is_none() || self.edges.contains(&Edge::Border),
                "a border needs an edge that is `Edge::Border`",
            ),
            (
                is_mipmap || !(self.is_linear_between_levels || self.level_bias != 0.0),
                "only a mipmap has levels",
            ),
            (self.level_bias.is_finite(), "the bias of levels is a finite number"),
            (self.anisotropy.is_none_or(|n| (1..=16).contains(&n)), "anisotropy is 1 to 16"),
        ];
        let check = |(holds, rule)| ensure(holds, || format!("in a texture of `{name}`, {rule}"));
        rules.into_iter().try_for_each(check)
    }

    pub(super) fn describe<T: Texel>(
        &self,
        source: Source,
        levels: u32,
    ) -> Result<sys::CUDA_TEXTURE_DESC> {
        self.check::<T>(source)?;
        let filter = |is_linear| match is_linear {
            true => Filter::CU_TR_FILTER_MODE_LINEAR,
            false => Filter::CU_TR_FILTER_MODE_POINT,
        };
        let flags = [
            (!is_float::<T>() && !self.has_normalized_values, sys::CU_TRSF_READ_AS_INTEGER),
            (self.has_normalized_coordinates, sys::CU_TRSF_NORMALIZED_COORDINATES),
            (self.is_srgb, sys::CU_TRSF_SRGB),
            // With it, the weights of levels would not be linear.
            (self.is_linear_between_levels, sys::CU_TRSF_DISABLE_TRILINEAR_OPTIMIZATION),
        ];
        Ok(sys::CUDA_TEXTURE_DESC {
            addressMode: self.edges.map(|edge| match edge {
                Edge::Clamp => Mode::CU_TR_ADDRESS_MODE_CLAMP,
                Edge::Border => Mode::CU_TR_ADDRESS_MODE_BORDER,
                Edge::Wrap => Mode::CU_TR_ADDRESS_MODE_WRAP,
                Edge::Mirror => Mode::CU_TR_ADDRESS_MODE_MIRROR,
            }),
            filterMode: filter(self.is_linear),
            flags: flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)).sum(),
            maxAnisotropy: self.anisotropy.unwrap_or(1),
            mipmapFilterMode: filter(self.is_linear_between_levels),
            mipmapLevelBias: self.level_bias,
            maxMipmapLevelClamp: (levels - 1) as f32,
            borderColor: self.border.unwrap_or_default(),
            ..Default::default()
        })
    }
}

fn is_float<T: Texel>() -> bool {
    [Format::CU_AD_FORMAT_HALF, Format::CU_AD_FORMAT_FLOAT].contains(&T::FORMAT)
}
