//! What `cuda.h` asks of a tensor map. The driver says only that some value is invalid, and does
//! not know where the memory ends.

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

use super::layout::{TensorLayout, Window};
use crate::base::{ensure, invalid};
use crate::memory::DeviceSlice;

/// A layout in the driver's terms.
pub(super) struct Checked {
    pub(super) type_: Type,
    /// In bytes.
    pub(super) strides: [u64; 4],
    pub(super) steps: Vec<u32>,
    pub(super) interleave: Interleave,
    pub(super) swizzle: Swizzle,
    pub(super) promotion: Promotion,
    pub(super) fill: Fill,
    /// Of one copy.
    pub(super) bytes: u64,
    /// The bytes from the tensor's first element to the end of its last one.
    pub(super) span: u64,
}

/// Fails unless `list` has `len` numbers in `range`.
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

/// The driver numbers these options as they are listed.
fn choose(name: &str, bytes: u32, choices: &[u32]) -> Result<u32> {
    let at = choices.iter().position(|&choice| choice == bytes);
    let refuse = || invalid(format!("{name} must be one of {choices:?} bytes, not {bytes}"));
    at.map(|at| at as u32).ok_or_else(refuse)
}

impl TensorLayout {
    pub(super) fn check<T: Pod>(&self, memory: &DeviceSlice<T>) -> Result<Checked> {
        let type_ = self.element::<T>()?;
        let interleave = Interleave(choose("the interleave", self.interleave, &[0, 16, 32])?);
        let swizzle = Swizzle(choose("the swizzle", self.swizzle, &[0, 32, 64, 128])?);
        let promotion =
            Promotion(choose("the L2 promotion", self.l2_promotion, &[0, 64, 128, 256])?);
        ensure(self.interleave != 32 || self.swizzle == 32, || {
            "an interleave of 32 bytes needs a swizzle of 32".into()
        })?;

        let (rank, is_plain) = (self.shape.len(), self.interleave == 0);
        let least = if is_plain && matches!(self.window, Window::Tile(_)) { 1 } else { 3 };
        ensure((least..=5).contains(&rank), || {
            format!("this kind of tensor has {least} to 5 axes, not {rank}")
        })?;
        check_list("the shape", &self.shape, rank, 1..=1 << 32)?;
        let steps = self.steps.clone().unwrap_or_else(|| vec![1; rank]);
        check_list("the steps", &steps, rank, 1..=8)?;
        ensure(!is_plain || steps[0] == 1, || {
            "the first step must be 1 unless the tensor is interleaved".into()
        })?;

        let unit = if is_plain { size_of::<T>() as u64 } else { self.interleave.into() };
        let (row, rows) = self.check_window(&steps)?;
        let row = u64::from(row) * unit;
        ensure(row.is_multiple_of(16), || {
            format!("a copy's first axis must have a multiple of 16 bytes, not {row}")
        })?;
        ensure(!is_plain || self.swizzle == 0 || row <= self.swizzle.into(), || {
            format!(
                "a copy's first axis must fit the swizzle of {} bytes, and has {row}",
                self.swizzle
            )
        })?;
        let (strides, span) = self.check_memory(memory, unit)?;
        let fill = Fill(self.fills_with_nan.into());
        Ok(Checked {
            type_,
            strides,
            steps,
            interleave,
            swizzle,
            promotion,
            fill,
            bytes: row * rows,
            span,
        })
    }

    fn element<T: Pod>(&self) -> Result<Type> {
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
        let float = floats.into_iter().find_map(|(each, type_)| (each == id).then_some(type_));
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
                    "an element has 1, 2, 4 or 8 bytes, and `{name}` {size}"
                )));
            }
        })
    }

    /// What one copy takes along the first axis, and how many such rows.
    fn check_window(&self, steps: &[u32]) -> Result<(u32, u64)> {
        let rank = self.shape.len();
        match &self.window {
            Window::Tile(tile) => {
                check_list("the tile", tile, rank, 1..=256)?;
                let taken = |axis: usize| tile[axis].div_ceil(steps[axis]);
                Ok((taken(0), (1..rank).map(|axis| u64::from(taken(axis))).product()))
            }
            Window::Columns { lower, upper, channels, pixels } => {
                let bound = [1 << 15, 1 << 7, 1 << 4][rank - 3];
                check_list("the lower corner", lower, rank - 2, -bound..=bound - 1)?;
                check_list("the upper corner", upper, rank - 2, -bound..=bound - 1)?;
                let is_open =
                    |at: usize| self.shape[at + 1] as i64 > (lower[at] - upper[at]).into();
                ensure((0..rank - 2).all(is_open), || {
                    format!("the corners {lower:?} and {upper:?} leave nothing of an image")
                })?;
                ensure((1..=256).contains(channels) && (1..=1024).contains(pixels), || {
                    format!(
                        "a copy takes 1 to 256 channels of 1 to 1024 pixels, not {channels} of {pixels}"
                    )
                })?;
                Ok((*channels, u64::from(*pixels)))
            }
        }
    }

    /// Returns the strides and the span, in bytes. `unit` is that of the first axis.
    fn check_memory<T: Pod>(&self, memory: &DeviceSlice<T>, unit: u64) -> Result<([u64; 4], u64)> {
        let (shape, align) = (&self.shape, u128::from(self.interleave.max(16)));
        ensure(u128::from(memory.address()) % align == 0, || {
            format!("the address must be a multiple of {align} bytes")
        })?;
        if let Some(given) = self.strides.as_ref().filter(|given| given.len() + 1 != shape.len()) {
            return Err(invalid(format!("each axis but the first needs a stride, not {given:?}")));
        }
        let (mut strides, mut stride) = ([0; 4], u128::from(unit));
        let mut end = stride * shape[0] as u128;
        for axis in 1..shape.len() {
            let given = self.strides.as_ref().map(|given| given[axis - 1] as u128);
            stride = given.map_or(stride * shape[axis - 1] as u128, |n| n * size_of::<T>() as u128);
            ensure(stride % align == 0 && stride < 1 << 40, || {
                format!(
                    "a stride must be a multiple of {align} bytes below 2^40, and that of axis \
                     {axis} has {stride}"
                )
            })?;
            strides[axis - 1] = stride as u64;
            end += stride * (shape[axis] as u128 - 1);
        }
        ensure(end <= memory.byte_len() as u128, || {
            format!(
                "a tensor of {shape:?} reaches over {end} bytes, past the {} that there are",
                memory.byte_len()
            )
        })?;
        Ok((strides, end as u64))
    }
}
