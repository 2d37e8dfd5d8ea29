//! Marks on the values that depend on shared memory which was never written.
//!
//! Real kernels read padding and then discard it, so such a read is no mistake in itself. To tell
//! whether it matters, the interpreter imagines a second run in which the unwritten bytes have
//! another value. A value is *marked* if it would differ in that run, and its mark holds the
//! difference. Masking, selecting or multiplying by zero makes the two runs agree again, which
//! removes the mark.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::bytes::load;
use crate::ptx::access::POISON;
use crate::ptx::program::{Lanes, WARP_SIZE, each_lane};
use crate::ptx::races::ThreadId;

/// The unwritten bytes of the second run. Unlike [`POISON`], they make positive numbers, so one of
/// the two runs shows in a maximum and the other in a minimum.
const OTHER_POISON: u8 = 0x4A;

/// A read of unwritten memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Origin {
    pub(super) thread: ThreadId,
    pub(super) pc: u32,
    /// The offset in shared memory.
    pub(super) offset: u32,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    /// The bits that differ in the second run. If there are none, the value is not marked.
    pub(super) difference: u64,
    pub(super) origin: Origin,
}

impl Mark {
    /// Whether the marked bytes of `value` are still those that unwritten memory had.
    pub(super) fn is_plain_copy(self, value: u64) -> bool {
        let mut bytes = self.difference.to_le_bytes().into_iter().zip(value.to_le_bytes());
        bytes.all(|byte| byte.0 == 0 || byte == (POISON ^ OTHER_POISON, POISON))
    }
}

pub(super) type Marks = [Mark; WARP_SIZE];

/// Returns the origin of the first of `marks` that has a difference.
pub(super) fn first_origin<'a>(marks: impl IntoIterator<Item = &'a Mark>) -> Option<Origin> {
    marks.into_iter().find(|mark| mark.difference != 0).map(|mark| mark.origin)
}

/// Returns what `values` are in the second run.
pub(super) fn second_run(values: &Lanes, marks: Option<&Marks>) -> Lanes {
    std::array::from_fn(|lane| values[lane] ^ marks.map_or(0, |marks| marks[lane].difference))
}

/// The marks of a warp's registers, by their indices. Only a register with a marked lane has any.
#[derive(Default)]
pub(super) struct RegisterMarks(FxHashMap<usize, Box<Marks>>);

impl RegisterMarks {
    /// The index that stands for the values which lanes have contributed to a collective.
    pub(super) const CONTRIBUTIONS: usize = usize::MAX;

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub(super) fn get(&self, index: usize) -> Option<&Marks> {
        self.0.get(&index).map(|marks| &**marks)
    }

    #[inline]
    pub(super) fn unmark(&mut self, index: usize, lanes: u32) {
        if self.get(index).is_some() {
            self.set(index, lanes, |_| Mark::default());
        }
    }

    /// Gives each of `lanes` the mark that `mark` returns for it.
    pub(super) fn set(&mut self, index: usize, lanes: u32, mut mark: impl FnMut(usize) -> Mark) {
        let mut marks = self.0.remove(&index).unwrap_or_default();
        each_lane(lanes).for_each(|lane| marks[lane] = mark(lane));
        if first_origin(&*marks).is_some() {
            self.0.insert(index, marks);
        }
    }
}

/// The marks of a block's shared memory. Without checks it has no bytes, and marks nothing.
#[derive(Default)]
pub(super) struct SharedMarks {
    differences: Vec<u8>,
    /// The origin for each 4-byte word to which a marked value was written, by the word's number.
    origins: FxHashMap<usize, Origin>,
}

impl SharedMarks {
    /// Marks `len` bytes as unwritten.
    pub(super) fn reset(&mut self, len: usize) {
        self.differences.clear();
        self.differences.resize(len, POISON ^ OTHER_POISON);
        self.origins.clear();
    }

    #[inline]
    pub(super) fn has_any(&self, bytes: Range<usize>) -> bool {
        self.differences[bytes].iter().fold(0, |all, difference| all | difference) != 0
    }

    #[inline]
    pub(super) fn unmark(&mut self, bytes: Range<usize>) {
        self.differences[bytes].fill(0);
    }

    /// Returns the mark of up to 8 bytes. If they were never written, its origin is `read`.
    pub(super) fn get(&self, bytes: Range<usize>, read: Origin) -> Mark {
        let difference = self.differences.get(bytes.clone()).map_or(0, load);
        let first_byte = bytes.start + difference.trailing_zeros() as usize / 8;
        Mark { difference, origin: self.origins.get(&(first_byte / 4)).copied().unwrap_or(read) }
    }

    /// Marks up to 8 bytes.
    pub(super) fn set(&mut self, bytes: Range<usize>, mark: Mark) {
        for (byte, difference) in bytes.zip(mark.difference.to_le_bytes()) {
            self.differences[byte] = difference;
            self.origins.insert(byte / 4, mark.origin);
        }
    }
}
