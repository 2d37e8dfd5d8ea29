//! Shapes and strides, and the bytes that they reach.

use cuda_driver::ext::{ensure, invalid};

use super::DataType;
use crate::{DeviceSlice, Result};

/// As in NumPy. It bounds what is read from a damaged tensor.
pub(super) const MOST_AXES: usize = 64;

/// Its count of elements, and the distance between any two, fit an `isize`.
pub(super) struct Layout {
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<isize>,
    pub(super) len: usize,
    /// The bytes before the element whose indices are all 0.
    pub(super) before: usize,
    /// The bytes from the start of that element to the end of the last.
    pub(super) after: usize,
}

impl Layout {
    /// With no `strides` it is row-major. `size` is that of an element.
    pub(super) fn new(shape: &[usize], strides: Option<&[isize]>, size: usize) -> Result<Self> {
        let axes = shape.len();
        ensure(axes <= MOST_AXES, || format!("{axes} axes are more than {MOST_AXES}"))?;
        ensure(strides.is_none_or(|strides| strides.len() == axes), || {
            format!("the shape {shape:?} does not go with the strides {:?}", strides.unwrap_or(&[]))
        })?;
        Self::measure(shape, strides, size).ok_or_else(|| {
            let strides = strides.map_or("no strides".into(), |it| format!("the strides {it:?}"));
            invalid(format!("the shape {shape:?} with {strides} exceeds any memory"))
        })
    }

    fn measure(shape: &[usize], strides: Option<&[isize]>, size: usize) -> Option<Self> {
        let (mut row_major, mut len) = (vec![0; shape.len()], 1isize);
        for (stride, &count) in row_major.iter_mut().zip(shape).rev() {
            (*stride, len) = (len, len.checked_mul(count.max(1).try_into().ok()?)?);
        }
        let (shape, strides) = (shape.to_vec(), strides.map_or(row_major, Vec::from));
        if shape.contains(&0) {
            return Some(Self { shape, strides, len: 0, before: 0, after: 0 });
        }
        let (mut before, mut after) = (0usize, size);
        for (&count, &stride) in shape.iter().zip(&strides) {
            let side = if stride < 0 { &mut before } else { &mut after };
            let reach = stride.unsigned_abs().checked_mul(count - 1)?.checked_mul(size)?;
            *side = side.checked_add(reach)?;
        }
        isize::try_from(before.checked_add(after)?).ok()?;
        Some(Self { shape, strides, len: len as usize, before, after })
    }

    /// Fails unless all elements are aligned and within `bytes`, with the first at `offset`.
    pub(super) fn check_place(
        &self,
        bytes: &DeviceSlice<u8>,
        offset: usize,
        data_type: DataType,
    ) -> Result<()> {
        let Self { shape, strides, .. } = self;
        let is_within = offset.checked_add(self.after).is_some_and(|end| end <= bytes.len());
        ensure(is_within && self.before <= offset, || {
            let view = format!("{data_type:?}{shape:?} with the strides {strides:?}");
            format!("{view} at offset {offset} does not lie within {} bytes", bytes.len())
        })?;
        self.check_alignment(bytes.address() + offset as u64, data_type)
    }

    /// For the `address` of any one element.
    pub(super) fn check_alignment(&self, address: u64, data_type: DataType) -> Result<()> {
        let alignment = data_type.alignment();
        ensure(self.len == 0 || address.is_multiple_of(alignment), || {
            format!("{address:#x} is not aligned to the {alignment} bytes that {data_type:?} needs")
        })
    }

    pub(super) fn is_row_major(&self) -> bool {
        let mut axes = self.shape.iter().zip(&self.strides).rev();
        let follows = |expected: isize, (&count, &stride): (&usize, &isize)| {
            (count == 1 || stride == expected).then_some(expected * count as isize)
        };
        self.len == 0 || axes.try_fold(1, follows).is_some()
    }
}
