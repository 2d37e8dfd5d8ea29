//! Setting every element to one value.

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
    /// Queues setting every element to `value`. Does not block, unless this is host memory.
    /// Pageable memory is filled by the host, which blocks until the work on it has finished.
    ///
    /// A value that repeats every 1, 2 or 4 bytes takes one driver call. Any other is written once
    /// and then doubled by copies.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the stream's device cannot reach
    /// it, and [`Capture`](crate::ErrorKind::Capture) for pageable memory during a capture.
    /// [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a guard on it.
    #[doc(alias = "cuMemsetD8Async", alias = "cuMemsetD16Async", alias = "cuMemsetD32Async")]
    pub fn fill(&mut self, stream: &Stream, value: T) -> Result<()> {
        let (address, bytes, used) = (self.address(), self.byte_len(), self.used(Access::Write));
        if bytes == 0 {
            return Ok(());
        }
        // A capture has its own refusal for pageable memory.
        if !used.is_pageable() {
            used.check_reach(stream.device())?;
        } else if !stream.is_captured() {
            self.overwrite(stream, || None, || Ok(()))?;
            return self.write().map(|mut values| values.fill(value));
        }
        let pattern = bytemuck::bytes_of(&value);
        // SAFETY: the range is whole elements, and stays live until the stream is done with it.
        let fill = || unsafe { fill(stream, self.kind(), address, bytes, pattern) };
        let initial =
            || repeating_word(address, bytes, pattern).map(|word| InitialValues::Fill(word.bytes));
        self.overwrite(stream, initial, || {
            stream.enqueue(Op::capturable(&[used]), || stream.device().enter(fill))
        })
        .map_err(|error| error.context(format!("filling {bytes} bytes")))
    }
}

fn word_size(address: u64, pattern: &[u8]) -> usize {
    1 << (address | pattern.len() as u64).trailing_zeros().min(2)
}

/// One element of the driver's fills, which has 1, 2 or 4 bytes.
pub struct Word {
    /// The element, repeated to make 4 bytes.
    bytes: [u8; 4],
    len: usize,
}

impl Deref for Word {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// What the driver can repeat over `bytes` from `address` on to make `pattern`, if anything. It has
/// 2 bytes only if neither 1 nor 4 will do, since an executable cannot be changed to such a fill.
pub fn repeating_word(address: u64, bytes: usize, pattern: &[u8]) -> Option<Word> {
    let mut words = pattern.chunks(word_size(address, pattern));
    let word = words.next().filter(|&first| words.all(|word| word == first))?;
    let len = match *word {
        [_, _] if (address | bytes as u64).is_multiple_of(4) => 4,
        [low, high] if low == high => 1,
        _ => word.len(),
    };
    Some(Word { bytes: array::from_fn(|at| word[at % word.len()]), len })
}

/// # Safety
///
/// The range must be live memory of that `kind`, and `bytes` a positive multiple of the pattern's
/// length.
unsafe fn fill(
    stream: &Stream,
    kind: MemoryKind,
    address: u64,
    bytes: usize,
    pattern: &[u8],
) -> Result<()> {
    let raw = stream.as_raw();
    // SAFETY: each use below stays in the range, at an address that is aligned for the word.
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
    let mut done = pattern.len();
    while done < bytes {
        let more = done.min(bytes - done);
        // SAFETY: both parts are in the range, and do not overlap.
        unsafe { queue_bytes(stream, (address + done as u64, kind), (address, kind), more) }?;
        done += more;
    }
    Ok(())
}
