//! Checks a layout against the rules that `cuda.h` gives for tensor maps.
//!
//! The driver checks most of them too, but its error does not say which value is invalid, and it
//! does not know where the memory ends.

use std::any::{TypeId, type_name};
use std::fmt::Debug;
use std::ops::RangeInclusive;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver::{
    CUtensorMapDataType as Type, CUtensorMapFloatOOBfill as Fill,
    CUtensorMapInterleave as Interleave, CUtensorMapL2promotion as Promotion,
    CUtensorMapSwizzle as Swizzle,
};

use super::layout::{CopyShape, TensorLayout};
use crate::base::{ensure, invalid};
use crate::memory::DeviceSlice;

const MAX_RANK: usize = 5;
/// The minimum rank of an interleaved tensor, and of one that is copied with im2col.
const MIN_IMAGE_RANK: usize = 3;
const MAX_AXIS_LEN: usize = 1 << 32;
const MAX_STEP: u32 = 8;
const MAX_TILE_LEN: u32 = 256;
const MAX_CHANNELS: u32 = 256;
const MAX_PIXELS: u32 = 1024;
/// The width in bits of an im2col corner's signed offsets, for the ranks 3, 4 and 5.
const CORNER_BITS: [u32; 3] = [16, 8, 5];
/// A stride in bytes must fit in this many bits.
const STRIDE_BITS: u32 = 40;
/// The address, the strides and the rows of a copy are multiples of this many bytes.
const MIN_ALIGNMENT: u32 = 16;

/// The distance in bytes between neighbours along each axis but the first.
type Strides = [u64; MAX_RANK - 1];

/// A valid layout, converted to the values that the driver takes.
pub(super) struct CheckedLayout {
    pub(super) data_type: Type,
    pub(super) strides: Strides,
    pub(super) steps: Vec<u32>,
    pub(super) interleave: Interleave,
    pub(super) swizzle: Swizzle,
    pub(super) promotion: Promotion,
    pub(super) fill: Fill,
    /// The number of bytes that one copy transfers.
    pub(super) copy_bytes: u64,
    /// The number of bytes from the tensor's first element to the end of its last one.
    pub(super) span: u64,
}

/// Fails unless `list` has `len` numbers, all in `range`. The error calls the list `name`.
fn check_list<N: PartialOrd + Debug>(
    name: &str,
    list: &[N],
    len: usize,
    range: RangeInclusive<N>,
) -> Result<()> {
    ensure(list.len() == len && list.iter().all(|number| range.contains(number)), || {
        format!("{name} must be {len} numbers in {range:?}, not {list:?}")
    })
}

/// Returns the index of `bytes` in `choices`, which must be listed in the order of the driver's
/// enum. The error calls the option `name`.
fn enum_value(name: &str, bytes: u32, choices: &[u32]) -> Result<u32> {
    match choices.iter().position(|&choice| choice == bytes) {
        Some(index) => Ok(index as u32),
        None => Err(invalid(format!("{name} must be one of {choices:?} bytes, not {bytes}"))),
    }
}

impl TensorLayout {
    /// Checks the layout for a tensor in `memory`, and converts it to the driver's values.
    pub(super) fn check<T: Pod>(&self, memory: &DeviceSlice<T>) -> Result<CheckedLayout> {
        let data_type = self.data_type::<T>()?;
        let interleave = Interleave(enum_value("the interleave", self.interleave, &[0, 16, 32])?);
        let swizzle = Swizzle(enum_value("the swizzle", self.swizzle, &[0, 32, 64, 128])?);
        let promotion =
            Promotion(enum_value("the L2 promotion", self.l2_promotion, &[0, 64, 128, 256])?);
        ensure(self.interleave != 32 || self.swizzle == 32, || {
            "an interleave of 32 bytes needs a swizzle of 32".into()
        })?;

        let rank = self.shape.len();
        let is_interleaved = self.interleave != 0;
        let is_im2col = matches!(self.copy, CopyShape::Im2col { .. });
        let min_rank = if is_interleaved || is_im2col { MIN_IMAGE_RANK } else { 1 };
        ensure((min_rank..=MAX_RANK).contains(&rank), || {
            format!("this kind of tensor must have {min_rank} to {MAX_RANK} axes, not {rank}")
        })?;
        check_list("the shape", &self.shape, rank, 1..=MAX_AXIS_LEN)?;
        let steps = self.steps.clone().unwrap_or_else(|| vec![1; rank]);
        check_list("the steps", &steps, rank, 1..=MAX_STEP)?;
        ensure(is_interleaved || steps[0] == 1, || {
            "the first step must be 1 unless the tensor is interleaved".into()
        })?;

        // The first axis counts elements, or groups of channels if the tensor is interleaved.
        let unit = if is_interleaved { self.interleave.into() } else { size_of::<T>() as u64 };
        let (row_len, rows) = self.check_copy_shape(&steps)?;
        let row_bytes = u64::from(row_len) * unit;
        ensure(row_bytes.is_multiple_of(MIN_ALIGNMENT.into()), || {
            format!(
                "a copy's first axis must have a multiple of {MIN_ALIGNMENT} bytes, not {row_bytes}"
            )
        })?;
        ensure(is_interleaved || self.swizzle == 0 || row_bytes <= self.swizzle.into(), || {
            format!(
                "a copy's first axis must fit the swizzle of {} bytes, but has {row_bytes}",
                self.swizzle
            )
        })?;
        let (strides, span) = self.check_memory(memory, unit)?;
        Ok(CheckedLayout {
            data_type,
            strides,
            steps,
            interleave,
            swizzle,
            promotion,
            fill: Fill(self.fills_with_nan.into()),
            copy_bytes: row_bytes * rows,
            span,
        })
    }

    /// Returns the driver's data type for `T`, and checks the options that depend on it.
    fn data_type<T: Pod>(&self) -> Result<Type> {
        let name = type_name::<T>();
        let floats = [
            #[cfg(feature = "half")]
            (TypeId::of::<half::f16>(), Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT16),
            #[cfg(feature = "half")]
            (TypeId::of::<half::bf16>(), Type::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16),
            (TypeId::of::<f32>(), Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT32),
            (TypeId::of::<f64>(), Type::CU_TENSOR_MAP_DATA_TYPE_FLOAT64),
        ];
        let id = TypeId::of::<T>();
        let float =
            floats.into_iter().find_map(|(float_id, float)| (float_id == id).then_some(float));
        ensure(float.is_some() || !self.fills_with_nan, || {
            format!("only floats can be filled with NaN, not `{name}`")
        })?;
        ensure(id == TypeId::of::<f32>() || !self.is_tf32, || {
            format!("only `f32` can be loaded as TF32, not `{name}`")
        })?;
        Ok(match (float, size_of::<T>()) {
            _ if self.is_tf32 => Type::CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
            (Some(float), _) => float,
            _ if id == TypeId::of::<i32>() => Type::CU_TENSOR_MAP_DATA_TYPE_INT32,
            _ if id == TypeId::of::<i64>() => Type::CU_TENSOR_MAP_DATA_TYPE_INT64,
            (_, 1) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT8,
            (_, 2) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT16,
            (_, 4) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT32,
            (_, 8) => Type::CU_TENSOR_MAP_DATA_TYPE_UINT64,
            (_, size) => {
                return Err(invalid(format!(
                    "an element must have 1, 2, 4 or 8 bytes, but `{name}` has {size}"
                )));
            }
        })
    }

    /// Checks the tile or the im2col box. Returns the length of one copy along the first axis, and
    /// the number of such rows in the copy.
    fn check_copy_shape(&self, steps: &[u32]) -> Result<(u32, u64)> {
        let rank = self.shape.len();
        match &self.copy {
            CopyShape::Tile(tile) => {
                check_list("the tile", tile, rank, 1..=MAX_TILE_LEN)?;
                let copied_len = |axis: usize| tile[axis].div_ceil(steps[axis]);
                let rows = (1..rank).map(|axis| u64::from(copied_len(axis))).product();
                Ok((copied_len(0), rows))
            }
            CopyShape::Im2col { lower, upper, channels, pixels } => {
                // The spatial axes lie between the channels and the batch.
                let spatial_rank = rank - 2;
                let bound = 1 << (CORNER_BITS[rank - MIN_IMAGE_RANK] - 1);
                check_list("the lower corner", lower, spatial_rank, -bound..=bound - 1)?;
                check_list("the upper corner", upper, spatial_rank, -bound..=bound - 1)?;
                let box_len = |axis: usize| {
                    self.shape[axis + 1] as i64 + i64::from(upper[axis] - lower[axis])
                };
                ensure((0..spatial_rank).all(|axis| box_len(axis) > 0), || {
                    format!("the box between the corners {lower:?} and {upper:?} is empty")
                })?;
                let is_in_range =
                    (1..=MAX_CHANNELS).contains(channels) && (1..=MAX_PIXELS).contains(pixels);
                ensure(is_in_range, || {
                    format!(
                        "a copy must have 1 to {MAX_CHANNELS} channels and 1 to {MAX_PIXELS} \
                         pixels, not {channels} and {pixels}"
                    )
                })?;
                Ok((*channels, u64::from(*pixels)))
            }
        }
    }

    /// Checks that the tensor is aligned and lies within `memory`. Returns its strides and its
    /// span, in bytes. `unit` is the size in bytes of one item of the first axis.
    fn check_memory<T: Pod>(&self, memory: &DeviceSlice<T>, unit: u64) -> Result<(Strides, u64)> {
        let shape = &self.shape;
        let align = u128::from(self.interleave.max(MIN_ALIGNMENT));
        ensure(u128::from(memory.address()) % align == 0, || {
            format!("the address must be a multiple of {align} bytes")
        })?;
        if let Some(given) = &self.strides {
            ensure(given.len() + 1 == shape.len(), || {
                format!("expected a stride for each axis but the first, found {given:?}")
            })?;
        }

        // The arithmetic is in `u128`, so that no shape or stride can overflow it.
        let mut strides = Strides::default();
        let mut stride = u128::from(unit);
        let mut span = stride * shape[0] as u128;
        for axis in 1..shape.len() {
            stride = match &self.strides {
                Some(given) => given[axis - 1] as u128 * size_of::<T>() as u128,
                None => stride * shape[axis - 1] as u128,
            };
            ensure(stride % align == 0 && stride < 1 << STRIDE_BITS, || {
                format!(
                    "a stride must be a multiple of {align} bytes and below 2^{STRIDE_BITS}, but \
                     the stride of axis {axis} is {stride}"
                )
            })?;
            strides[axis - 1] = stride as u64;
            span += stride * (shape[axis] as u128 - 1);
        }
        let available = memory.byte_len();
        ensure(span <= available as u128, || {
            format!("a tensor of {shape:?} spans {span} bytes, but the memory has only {available}")
        })?;
        Ok((strides, span as u64))
    }
}
