//! A tensor's shape and strides, and the range of bytes that they cover.

use cuda_driver::DeviceSlice;
use cuda_driver::ext::base::{ensure, invalid};
use cuda_sys::Result;

use super::data_type::DataType;

/// NumPy has the same limit. It bounds how much is read from the shape of a malformed tensor.
pub(super) const MAX_AXES: usize = 64;

/// A validated layout: the number of elements fits an `isize`, and so does the distance in bytes
/// between any two of them.
///
/// The "origin" is the element whose indices are all 0. With negative strides, other elements lie
/// before it.
pub(super) struct Layout {
    pub(super) shape: Vec<usize>,
    /// In elements.
    pub(super) strides: Vec<isize>,
    /// The number of elements.
    pub(super) len: usize,
    /// From the start of the lowest element to the start of the origin.
    pub(super) bytes_before: usize,
    /// From the start of the origin to the end of the highest element.
    pub(super) bytes_after: usize,
}

impl Layout {
    /// Validates a layout. With no `strides`, it is row-major.
    pub(super) fn new(
        shape: &[usize],
        strides: Option<&[isize]>,
        element_size: usize,
    ) -> Result<Self> {
        let axes = shape.len();
        ensure(axes <= MAX_AXES, || {
            format!("the shape has {axes} axes, but the limit is {MAX_AXES}")
        })?;
        if let Some(strides) = strides {
            ensure(strides.len() == axes, || {
                format!("the shape {shape:?} and the strides {strides:?} differ in length")
            })?;
        }
        Self::measure(shape, strides, element_size).ok_or_else(|| {
            let strides = match strides {
                Some(strides) => format!("the strides {strides:?}"),
                None => "no strides".into(),
            };
            invalid(format!("the shape {shape:?} with {strides} exceeds the address space"))
        })
    }

    /// Returns `None` if a count or a distance overflows.
    fn measure(shape: &[usize], strides: Option<&[isize]>, element_size: usize) -> Option<Self> {
        // An empty axis counts as 1 here, so that the other axes still get useful strides.
        let mut row_major = vec![0; shape.len()];
        let mut len = 1isize;
        for (stride, &count) in row_major.iter_mut().zip(shape).rev() {
            *stride = len;
            len = len.checked_mul(count.max(1).try_into().ok()?)?;
        }
        let shape = shape.to_vec();
        let strides = strides.map_or(row_major, Vec::from);
        if shape.contains(&0) {
            return Some(Self { shape, strides, len: 0, bytes_before: 0, bytes_after: 0 });
        }

        let mut bytes_before = 0usize;
        let mut bytes_after = element_size;
        for (&count, &stride) in shape.iter().zip(&strides) {
            let extent = stride.unsigned_abs().checked_mul(count - 1)?.checked_mul(element_size)?;
            let side = if stride < 0 { &mut bytes_before } else { &mut bytes_after };
            *side = side.checked_add(extent)?;
        }
        isize::try_from(bytes_before.checked_add(bytes_after)?).ok()?;
        Some(Self { shape, strides, len: len as usize, bytes_before, bytes_after })
    }

    /// Fails unless all elements are aligned and within `bytes`, when the origin is at `offset`.
    pub(super) fn check_fits(
        &self,
        bytes: &DeviceSlice<u8>,
        offset: usize,
        data_type: DataType,
    ) -> Result<()> {
        let Self { shape, strides, .. } = self;
        let starts_within = self.bytes_before <= offset;
        let ends_within =
            offset.checked_add(self.bytes_after).is_some_and(|end| end <= bytes.len());
        ensure(starts_within && ends_within, || {
            let view = format!("{data_type:?}{shape:?} with the strides {strides:?}");
            format!("{view} at offset {offset} does not lie within {} bytes", bytes.len())
        })?;
        self.check_alignment(bytes.address() + offset as u64, data_type)
    }

    /// Fails unless the elements are aligned. `address` may be that of any one of them.
    pub(super) fn check_alignment(&self, address: u64, data_type: DataType) -> Result<()> {
        let alignment = data_type.alignment();
        ensure(self.len == 0 || address.is_multiple_of(alignment), || {
            format!("{address:#x} is not aligned to the {alignment} bytes that {data_type:?} needs")
        })
    }

    pub(super) fn is_row_major(&self) -> bool {
        if self.len == 0 {
            return true;
        }
        let mut expected_stride = 1;
        for (&count, &stride) in self.shape.iter().zip(&self.strides).rev() {
            // The stride of an axis with one element is never used.
            if count != 1 && stride != expected_stride {
                return false;
            }
            expected_stride *= count as isize;
        }
        true
    }
}
