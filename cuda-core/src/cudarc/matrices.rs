//! Checking that the matrices of a product lie within their slices, which cudarc does not do.

use std::ops::Range;

use cuda_driver::ext::base::ensure;
use cuda_driver::{DeviceSlice, Pod, Result};

/// A batch of column-major matrices. Every number is as the user gave it, widened so that no
/// product of two of them overflows.
#[derive(Clone, Copy)]
pub(super) struct Matrices {
    /// The name of the argument, for messages.
    name: &'static str,
    rows: i128,
    columns: i128,
    /// The number of elements from one column to the next.
    leading: i128,
    count: i128,
    /// The number of elements from one matrix to the next.
    stride: i128,
}

impl Matrices {
    /// One matrix with `[rows, columns]`. If it `is_transposed`, those are the sizes after the
    /// transposition.
    pub(super) fn new(
        name: &'static str,
        sizes: [impl Into<i128>; 2],
        is_transposed: bool,
        leading: impl Into<i128>,
    ) -> Self {
        let [rows, columns] = sizes.map(Into::into);
        let (rows, columns) = if is_transposed { (columns, rows) } else { (rows, columns) };
        Self { name, rows, columns, leading: leading.into(), count: 1, stride: 0 }
    }

    /// A vector, as a matrix with one row. A negative increment visits the same elements backwards.
    pub(super) fn vector(name: &'static str, len: i32, increment: i32) -> Result<Self> {
        ensure(increment != 0, || format!("the increment of `{name}` is 0"))?;
        Ok(Self::new(name, [1, len], false, increment.unsigned_abs()))
    }

    pub(super) fn batched(self, count: i32, stride: i64) -> Self {
        Self { count: count.into(), stride: stride.into(), ..self }
    }

    pub(super) fn is_empty(self) -> bool {
        self.rows == 0 || self.columns == 0 || self.count == 0
    }

    /// Returns the addresses that the matrices span, after checking that they lie in `memory`.
    pub(super) fn place_in<T: Pod>(self, memory: &DeviceSlice<T>) -> Result<Range<u64>> {
        let Self { name, rows, columns, leading, count, stride } = self;
        ensure([rows, columns, count, stride].iter().all(|&number| number >= 0), || {
            format!("`{name}` has a negative size, batch size or stride")
        })?;
        ensure(leading >= rows.max(1), || {
            format!("the leading dimension of `{name}` is {leading}, but it has {rows} rows")
        })?;
        let needed = if self.is_empty() {
            0
        } else {
            ((columns - 1) * leading).saturating_add((count - 1) * stride + rows)
        };
        let len = memory.len();
        ensure(needed <= len as i128, || {
            format!("`{name}` has {len} elements, but its dimensions need {needed}")
        })?;
        Ok(memory.address()..memory.address() + needed as u64 * size_of::<T>() as u64)
    }

    /// As [`place_in`](Self::place_in), for the result. It must overlap neither itself nor
    /// `inputs`.
    pub(super) fn check_output<T: Pod>(
        self,
        memory: &DeviceSlice<T>,
        inputs: &[Range<u64>],
    ) -> Result<()> {
        let name = self.name;
        let output = self.place_in(memory)?;
        let is_apart =
            |input: &Range<u64>| input.start.max(output.start) >= input.end.min(output.end);
        ensure(inputs.iter().all(is_apart), || format!("`{name}` overlaps an input"))?;
        ensure(!self.overlap_each_other(), || {
            format!("the matrices in `{name}` overlap, with a stride of {}", self.stride)
        })
    }

    /// Whether two matrices of the batch share an element. They may be interleaved without that, as
    /// the heads of an attention layer are.
    fn overlap_each_other(self) -> bool {
        let Self { rows, columns, leading, count, stride, .. } = self;
        let offsets = (1..count).map(|index| index * stride);
        let mut nearby = offsets.take_while(|&offset| offset < columns * leading);
        !self.is_empty()
            && nearby.any(|offset| {
                let (column, row) = (offset / leading, offset % leading);
                row < rows || (column + 1 < columns && leading - row < rows)
            })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use cuda_driver::{Device, OwnedSlice};

    use super::*;

    fn memory(len: usize) -> OwnedSlice<f32> {
        cuda_sim::init();
        OwnedSlice::uninit(&Device::open(0).unwrap(), len).unwrap()
    }

    #[test]
    fn the_checks_agree_with_a_list_of_all_elements() {
        let memory = memory(200);
        for case in 0..4 * 4 * 5 * 4 * 20 {
            let (rows, columns, count) = (case % 4, case / 4 % 4, case / 16 % 4);
            let (leading, stride) = (rows.max(1) + case / 64 % 5, case / 320);
            let matrices = Matrices::new("c", [rows, columns], false, leading);
            let matrices = matrices.batched(count, stride.into());
            let mut elements = Vec::new();
            for start in (0..count).map(|matrix| matrix * stride) {
                for top in (0..columns).map(|column| start + column * leading) {
                    elements.extend(top..top + rows);
                }
            }
            let needed = elements.iter().max().map_or(0, |&last| last as usize + 1);
            let fits = |len| matrices.place_in(&memory.slice(..len).unwrap()).is_ok();
            assert!(fits(needed) && (needed == 0 || !fits(needed - 1)), "case {case}");
            let are_distinct = BTreeSet::from_iter(&elements).len() == elements.len();
            assert_eq!(matrices.check_output(&memory, &[]).is_ok(), are_distinct, "case {case}");
        }
    }

    #[test]
    fn extreme_and_negative_numbers_are_errors() {
        let memory = memory(8);
        let huge = Matrices::new("a", [1, u64::MAX], false, i64::MAX).batched(i32::MAX, i64::MAX);
        let small = Matrices::new("a", [2, 2], false, 2);
        for matrices in [
            huge,
            small.batched(2, -4),
            small.batched(-1, 4),
            Matrices::new("a", [2, -2], false, 2),
            Matrices::new("a", [2, 3], true, 2),
        ] {
            assert!(matrices.place_in(&memory).is_err());
        }
    }

    #[test]
    fn an_output_may_touch_an_input_but_not_overlap_it() {
        let memory = memory(8);
        let matrix = Matrices::new("c", [2, 2], false, 2);
        let input = [matrix.place_in(&memory).unwrap()];
        assert!(matrix.check_output(&memory.slice(4..).unwrap(), &input).is_ok());
        assert!(matrix.check_output(&memory.slice(3..).unwrap(), &input).is_err());
    }
}
