//! Large copies with pageable memory, piece by piece through pinned memory on several threads.
//!
//! The driver does the same on one thread, whose `memcpy` is several times slower than the bus.

use std::ops::Range;
use std::ptr;

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};

use super::memcpy;
use super::staging_buffers::{CHUNK, StagingBuffer};
use crate::base::{Pieces, thread_pool};
use crate::memory::{DeviceSlice, PointerInfo, Use, wait_or_abort};
use crate::stream::{MayWait, Op, Stream};

/// Below these sizes, waking threads costs more than they gain. The driver is slower downwards.
const LEAST_UPLOAD: usize = 16 << 20;
const LEAST_DOWNLOAD: usize = 4 << 20;
const LEAST_PIECE: usize = 256 << 10;
/// A download of this size would not stay in the caches anyway.
const LEAST_UNCACHED: usize = 32 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    /// From the host's end to the other.
    Up,
    Down,
}

/// A copy of which one end is ordinary host memory.
#[derive(Clone, Copy)]
pub(super) struct HostCopy {
    direction: Direction,
    /// With exposed provenance.
    host: usize,
    other: u64,
    /// Whether that is the memory of the stream's device.
    is_near: bool,
    pub(super) bytes: usize,
}

impl HostCopy {
    /// A copy of all of `other`, on `stream`.
    pub(super) fn new<T: Pod>(
        stream: &Stream,
        direction: Direction,
        host: usize,
        other: &DeviceSlice<T>,
    ) -> Self {
        let is_near = other.device() == Some(stream.device());
        Self { direction, host, other: other.address(), is_near, bytes: other.byte_len() }
    }

    fn part(self, Range { start, end }: Range<usize>) -> Self {
        Self {
            host: self.host + start,
            other: self.other + start as u64,
            bytes: end - start,
            ..self
        }
    }

    /// # Safety
    ///
    /// Both ends must be valid until the stream has made the copy, and its context be current.
    pub(super) unsafe fn queue(self, stream: &Stream) -> Result<()> {
        let (Self { other, bytes, .. }, raw) = (self, stream.as_raw());
        let host = ptr::with_exposed_provenance_mut(self.host);
        // SAFETY: the caller vouches for both ends. The calls that name them save the driver a
        // look.
        unsafe {
            match (self.direction, self.is_near) {
                _ if bytes == 0 => Ok(()),
                (Direction::Up, true) => sys::cuMemcpyHtoDAsync_v2(other, host, bytes, raw),
                (Direction::Down, true) => sys::cuMemcpyDtoHAsync_v2(host, other, bytes, raw),
                (Direction::Up, false) => sys::cuMemcpyAsync(other, self.host as u64, bytes, raw),
                (Direction::Down, false) => sys::cuMemcpyAsync(self.host as u64, other, bytes, raw),
            }
        }
    }
}

/// How many threads should help with `copy`. With none it is not staged.
#[inline]
pub(super) fn helpers(stream: &Stream, copy: &HostCopy) -> Result<usize> {
    let least = if copy.direction == Direction::Up { LEAST_UPLOAD } else { LEAST_DOWNLOAD };
    // To a helper, the per-thread default stream would be another stream.
    if copy.bytes < least || !copy.is_near || stream.as_raw() == sys::CU_STREAM_PER_THREAD {
        return Ok(0);
    }
    let helpers = thread_pool::copy_threads()?.min(copy.bytes / CHUNK);
    // What the driver knows is pinned already, or managed.
    Ok(if helpers == 0 || PointerInfo::of(copy.host as u64)?.is_some() { 0 } else { helpers })
}

/// Makes `copy`, staged if it has `helpers`, and is done with both ends when it returns.
///
/// # Safety
///
/// Both ranges must be valid until it returns, and `uses` have those that are tracked.
pub(super) unsafe fn copy_and_wait(
    stream: &Stream,
    uses: &[Use],
    mut copy: HostCopy,
    helpers: usize,
) -> Result<()> {
    // We hold the stream's lock during the copy, so other streams could not record an event on it.
    let op = Op::new("a copy with ordinary host memory", uses).may_wait(MayWait::ForStreams);
    let make_copy = || {
        // SAFETY: the stream is live.
        let synchronize = || unsafe { sys::cuStreamSynchronize(stream.as_raw()) };
        let wait = || synchronize().map_err(|error| stream.device().diagnose(error));
        if helpers > 0 {
            // Threads and pinned memory are not tied up behind the stream's earlier work.
            wait()?;
            // SAFETY: the caller vouches for the ranges, and the stream is ordered for them.
            copy = unsafe { run(stream, copy, helpers) }?;
        }
        // SAFETY: as above.
        match unsafe { copy.queue(stream) } {
            Ok(()) => wait_or_abort(wait),
            refused => refused,
        }
    };
    stream.enqueue_with_lock(op, |stream_lock| {
        stream.device().enter(make_copy)?;
        stream_lock.set_idle();
        Ok(())
    })
}

/// Makes `copy`, and returns the part of it that is left because other copies have all the lanes.
/// Whatever the outcome, it is done with the host's end.
///
/// # Safety
///
/// Both ends must be valid, the other one until the stream is done with it.
unsafe fn run(stream: &Stream, copy: HostCopy, helpers: usize) -> Result<HostCopy> {
    // Several for each thread, so that its `memcpy` and the bus overlap.
    let size = (copy.bytes / (helpers + 1) / 4).next_power_of_two().clamp(LEAST_PIECE, CHUNK);
    let deliver = if copy.bytes < LEAST_UNCACHED { memcpy::cached } else { memcpy::uncached };
    let (pieces, outcome) = (
        Pieces::new(copy.host, copy.bytes, size),
        Mutex::<_, { rank::STAGED_OUTCOME }>::new(Ok(())),
    );
    thread_pool::share(helpers, &|| {
        let parts = pieces.take().map(|piece| copy.part(piece));
        // SAFETY: the caller vouches for the ends, and each piece goes to one thread.
        let work = |lane: &StagingBuffer| unsafe {
            match copy.direction {
                Direction::Up => upload(stream, lane, parts),
                Direction::Down => download(stream, lane, parts, deliver),
            }
        };
        if let failure @ Err(_) = stream.device().enter(|| StagingBuffer::with(stream, work)) {
            *outcome.lock() = failure;
            pieces.take().for_each(drop);
        }
    });
    let outcome = outcome.lock().clone();
    outcome.map(|()| copy.part(pieces.rest()))
}

/// # Safety
///
/// As [`run`], for parts of at most a chunk.
unsafe fn upload(
    stream: &Stream,
    lane: &StagingBuffer,
    parts: impl Iterator<Item = HostCopy>,
) -> Result<()> {
    for (part, chunk) in parts.zip(lane.chunks.iter().cycle()) {
        chunk.used.synchronize()?;
        // SAFETY: the chunk is this thread's, has room, and its last copy has finished.
        unsafe {
            memcpy::cached(part.host, chunk.address, part.bytes);
            HostCopy { host: chunk.address, ..part }.queue(stream)?;
        }
        stream.timeline().stream.record(&chunk.used)?;
    }
    lane.chunks.iter().try_for_each(|chunk| chunk.used.synchronize())
}

/// # Safety
///
/// As [`upload`].
unsafe fn download(
    stream: &Stream,
    lane: &StagingBuffer,
    parts: impl Iterator<Item = HostCopy>,
    deliver: unsafe fn(usize, usize, usize),
) -> Result<()> {
    let (mut parts, mut previous) = (parts.zip(lane.chunks.iter().cycle()), None);
    loop {
        let next = parts.next();
        if let Some((part, chunk)) = next {
            // SAFETY: the chunk is this thread's, has room, and has been emptied.
            unsafe { HostCopy { host: chunk.address, ..part }.queue(stream) }?;
            stream.timeline().stream.record(&chunk.used)?;
        }
        match std::mem::replace(&mut previous, next) {
            Some((part, chunk)) => {
                chunk.used.synchronize()?;
                // SAFETY: the chunk has the part's bytes by now.
                unsafe { deliver(chunk.address, part.host, part.bytes) };
            }
            None if next.is_none() => return Ok(()),
            None => {}
        }
    }
}
