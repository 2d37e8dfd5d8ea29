//! A random workload for a pool: allocations and frees of many sizes on several streams.
//!
//! A kernel writes a random value, the mark, to both ends of each new buffer, and the marks are
//! read back later. A wrong mark means that the pool reused memory too early, or gave it out twice.

use std::collections::VecDeque;

use cuda_core::{Buffer, ErrorKind, MemoryResource, Pool, Result, Stream};
use fastrand::Rng;

use crate::fixture::*;

/// The number of elements that hold the mark at each end of a buffer.
const MARK_LEN: usize = 16;

pub(crate) struct Traffic {
    pool: Pool,
    streams: Vec<Stream>,
    random: Rng,
    /// Bounds the random part of a buffer's length, in elements.
    max_len: usize,
    /// The live buffers and their marks, oldest first.
    pub(crate) live: VecDeque<(Buffer<u32>, u32)>,
}

fn marked_ranges(buffer: &Buffer<u32>) -> [std::ops::Range<usize>; 2] {
    [0..MARK_LEN, buffer.len() - MARK_LEN..buffer.len()]
}

impl Traffic {
    pub(crate) fn new(pool: &Pool, streams: &[Stream], seed: u64, max_len: usize) -> Self {
        let random = Rng::with_seed(seed);
        let live = VecDeque::new();
        Self { pool: pool.clone(), streams: streams.to_vec(), random, max_len, live }
    }

    /// Performs one random operation. The workload stays usable after an error.
    pub(crate) fn step(&mut self) -> Result<()> {
        let index = self.random.usize(..self.streams.len());
        let other_index = self.random.usize(..self.streams.len());
        let stream = self.streams[index].clone();
        let other = self.streams[other_index].clone();
        match self.random.u8(..32) {
            0 => self.streams[index] = device().new_stream()?,
            1 => self.pool.trim(),
            2 => stream.synchronize()?,
            3..6 => self.check_oldest(&stream)?,
            6..16 => drop(self.live.remove(self.random.usize(..=self.live.len()))),
            16..20 => self.allocate(&stream, &other)?,
            _ => self.allocate(&stream, &stream)?,
        }
        Ok(())
    }

    /// Checks the marks of every live buffer, and frees it.
    pub(crate) fn check_all(&mut self) -> Result<()> {
        let stream = self.streams[0].clone();
        (0..self.live.len()).try_for_each(|_| self.check_oldest(&stream))
    }

    /// Allocates a buffer on `stream` and marks it on `user`. If the pool is full, frees the oldest
    /// buffer instead.
    fn allocate(&mut self, stream: &Stream, user: &Stream) -> Result<()> {
        // Mix large buffers with ones that are 32 and 1,024 times smaller.
        let shift = [0, 0, 5, 10][self.random.usize(..4)];
        let len = MARK_LEN + self.random.usize(..self.max_len >> shift);
        let mut buffer = match Buffer::uninit_in(stream, len, self.pool.clone()) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.live.pop_front();
                return Ok(());
            }
            buffer => buffer?,
        };
        let mark = self.random.u32(..);
        for end in marked_ranges(&buffer) {
            try_fill_after(user, &mut buffer.slice_mut(end)?, mark, self.random.u32(..200))?;
        }
        self.live.push_back((buffer, mark));
        Ok(())
    }

    /// Checks the marks of the oldest buffer, and frees it.
    fn check_oldest(&mut self, stream: &Stream) -> Result<()> {
        let Some((buffer, mark)) = self.live.pop_front() else { return Ok(()) };
        for end in marked_ranges(&buffer) {
            assert_eq!(buffer.slice(end)?.to_vec(stream)?, [mark; MARK_LEN]);
        }
        Ok(())
    }
}
