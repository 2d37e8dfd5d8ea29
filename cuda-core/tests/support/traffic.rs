//! Random allocations of all sizes on several streams, which mark their ends and check the marks.

use std::collections::VecDeque;

use cuda_core::{Buffer, ErrorKind, MemoryResource, Pool, Result, Stream};
use fastrand::Rng;

use crate::fixture::*;

/// The elements that are marked at each end of a buffer.
const MARK: usize = 16;

pub(crate) struct Traffic {
    pool: Pool,
    streams: Vec<Stream>,
    random: Rng,
    /// Sizes go up to this many elements.
    largest: usize,
    /// Each with its mark, the oldest first.
    pub(crate) live: VecDeque<(Buffer<u32>, u32)>,
}

fn ends(buffer: &Buffer<u32>) -> [std::ops::Range<usize>; 2] {
    [0..MARK, buffer.len() - MARK..buffer.len()]
}

impl Traffic {
    pub(crate) fn new(pool: &Pool, streams: &[Stream], seed: u64, largest: usize) -> Self {
        let random = Rng::with_seed(seed);
        let live = VecDeque::new();
        Self { pool: pool.clone(), streams: streams.to_vec(), random, largest, live }
    }

    /// After an error, it can go on.
    pub(crate) fn step(&mut self) -> Result<()> {
        let [at, other] = [(); 2].map(|()| self.random.usize(..self.streams.len()));
        let stream = self.streams[at].clone();
        let other = self.streams[other].clone();
        match self.random.u8(..32) {
            0 => self.streams[at] = device().new_stream()?,
            1 => self.pool.trim(),
            2 => stream.synchronize()?,
            3..6 => self.check_oldest(&stream)?,
            6..16 => drop(self.live.remove(self.random.usize(..=self.live.len()))),
            kind => self.allocate(&stream, if kind < 20 { &other } else { &stream })?,
        }
        Ok(())
    }

    pub(crate) fn check_all(&mut self) -> Result<()> {
        let stream = self.streams[0].clone();
        (0..self.live.len()).try_for_each(|_| self.check_oldest(&stream))
    }

    fn allocate(&mut self, stream: &Stream, user: &Stream) -> Result<()> {
        let scale = [0, 0, 5, 10][self.random.usize(..4)];
        let len = MARK + self.random.usize(..self.largest >> scale);
        let mut buffer = match Buffer::uninit_in(stream, len, self.pool.clone()) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.live.pop_front();
                return Ok(());
            }
            buffer => buffer?,
        };
        let mark = self.random.u32(..);
        for end in ends(&buffer) {
            try_fill_after(user, &mut buffer.slice_mut(end)?, mark, self.random.u32(..200))?;
        }
        self.live.push_back((buffer, mark));
        Ok(())
    }

    fn check_oldest(&mut self, stream: &Stream) -> Result<()> {
        let Some((buffer, mark)) = self.live.pop_front() else { return Ok(()) };
        for end in ends(&buffer) {
            assert_eq!(buffer.slice(end)?.to_vec(stream)?, [mark; MARK]);
        }
        Ok(())
    }
}
