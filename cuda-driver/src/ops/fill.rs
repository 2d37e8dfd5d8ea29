//! Fills, which set every element of a slice to one value.
//!
//! The driver can only repeat a [`Word`] of 1, 2 or 4 bytes, but an element can have any size. If
//! the element's bytes are one word repeated, as those of zero are, the fill is one driver call.
//! Otherwise the first element is written word by word, and copies then double the filled part
//! until it covers the slice.

use std::array;
use std::ops::Deref;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::copy::queue_bytes;
use crate::memory::{DeviceSlice, MemoryKind};
use crate::ordering::Access;
use crate::stream::{InitialValues, Op, Stream};

impl<T: Pod> DeviceSlice<T> {
    /// Queues a fill that sets every element to `value`.
    ///
    /// Does not block, unless the slice is host memory. Pageable memory is filled by the host,
    /// which first blocks until the work on that memory has finished.
    ///
    /// A value whose bytes repeat every 1, 2 or 4 bytes takes one driver call, if the slice's
    /// address is a multiple of that number. Otherwise the value is written once and then doubled
    /// by copies.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the stream's device cannot reach
    ///   the memory.
    /// - [`Capture`](crate::ErrorKind::Capture) for pageable memory during a capture.
    /// - [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a guard on the memory.
    #[doc(alias = "cuMemsetD8Async", alias = "cuMemsetD16Async", alias = "cuMemsetD32Async")]
    #[doc(alias = "cudaMemsetAsync")]
    pub fn fill(&mut self, stream: &Stream, value: T) -> Result<()> {
        let address = self.address();
        let bytes = self.byte_len();
        let used = self.used(Access::Write);
        if bytes == 0 {
            return Ok(());
        }
        // Pageable memory in a capture takes neither branch: the capture rejects it below.
        if !used.is_pageable() {
            used.check_reach(stream.device())?;
        } else if !stream.is_captured() {
            self.overwrite(stream, || None, || Ok(()))?;
            self.write()?.fill(value);
            return Ok(());
        }
        let pattern = bytemuck::bytes_of(&value);
        // SAFETY: the range is the slice's elements, which `enqueue` keeps alive for the stream.
        let queue = || unsafe { queue_fill(stream, self.kind(), address, bytes, pattern) };
        let initial =
            || repeating_word(address, bytes, pattern).map(|word| InitialValues::Fill(word.bytes));
        self.overwrite(stream, initial, || {
            stream.enqueue(Op::capturable(&[used]), || stream.device().enter(queue))
        })
        .map_err(|error| error.context(format!("filling {bytes} bytes")))
    }
}

/// The largest of 1, 2 and 4 that divides both `address` and the length of `pattern`.
fn word_size(address: u64, pattern: &[u8]) -> usize {
    1 << (address | pattern.len() as u64).trailing_zeros().min(2)
}

/// The value that one of the driver's fills repeats, which has 1, 2 or 4 bytes.
pub struct Word {
    /// The value, repeated to make 4 bytes.
    bytes: [u8; 4],
    len: usize,
}

impl Deref for Word {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The word with which one driver call can fill the `bytes` at `address` with `pattern`, or `None`
/// if there is no such word.
///
/// The word has 2 bytes only if neither 1 nor 4 will do, because the driver cannot update a node of
/// an executable graph to a fill of 2-byte words.
pub fn repeating_word(address: u64, bytes: usize, pattern: &[u8]) -> Option<Word> {
    let mut words = pattern.chunks(word_size(address, pattern));
    let word = words.next()?;
    if words.any(|other| other != word) {
        return None;
    }
    let len = match *word {
        [_, _] if (address | bytes as u64).is_multiple_of(4) => 4,
        [low, high] if low == high => 1,
        _ => word.len(),
    };
    Some(Word { bytes: array::from_fn(|at| word[at % word.len()]), len })
}

/// Makes the driver's calls that fill the `bytes` at `address` with `pattern`.
///
/// # Safety
///
/// The range must be memory of that `kind` that stays live until the stream is done with it.
/// `bytes` must be a positive multiple of the pattern's length.
unsafe fn queue_fill(
    stream: &Stream,
    kind: MemoryKind,
    address: u64,
    bytes: usize,
    pattern: &[u8],
) -> Result<()> {
    let raw = stream.as_raw();
    // SAFETY: each call below stays within the range, at an address that is aligned for its word.
    let set = |at: u64, word: &[u8], count| unsafe {
        match *word {
            [a, b, c, d] => sys::cuMemsetD32Async(at, u32::from_ne_bytes([a, b, c, d]), count, raw),
            [a, b] => sys::cuMemsetD16Async(at, u16::from_ne_bytes([a, b]), count, raw),
            _ => sys::cuMemsetD8Async(at, word[0], count, raw),
        }
    };
    if let Some(word) = repeating_word(address, bytes, pattern) {
        return set(address, &word, bytes / word.len());
    }

    let width = word_size(address, pattern);
    for (index, word) in pattern.chunks(width).enumerate() {
        set(address + (index * width) as u64, word, 1)?;
    }
    let mut filled = pattern.len();
    while filled < bytes {
        let count = filled.min(bytes - filled);
        // SAFETY: both parts are in the range, and do not overlap.
        unsafe { queue_bytes(stream, (address + filled as u64, kind), (address, kind), count) }?;
        filled += count;
    }
    Ok(())
}
