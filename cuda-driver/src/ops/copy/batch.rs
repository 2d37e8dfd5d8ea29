//! Many copies in one driver call.

use std::fmt;
use std::ops::Range;

use bytemuck::Pod;
use cuda_sys::driver as sys;
use cuda_sys::{ErrorKind, Result};

use super::linear::Linear;
use super::queueing::{check_lengths, check_path, enqueue_copies, peer_devices};
use crate::base::invalid;
use crate::memory::DeviceSlice;
use crate::stream::Stream;

/// Copies that are queued together and run in any order, which saves time on many small ones
/// between the host and a device.
///
/// ```
/// # cuda_sim::init();
/// use cuda_driver::{Batch, Device, OwnedSlice, PinnedBuffer};
///
/// let device = Device::open(0)?;
/// let stream = device.new_stream()?;
/// let blocks = PinnedBuffer::from_slice(&device, &[1, 2, 3, 4])?;
/// let mut cache = OwnedSlice::uninit(&device, 4)?;
/// let mut batch = Batch::new();
/// batch.copy_parts(&mut cache, &blocks, [(0, 2..4), (2, 0..2)])?;
/// batch.queue(&stream)?;
/// assert_eq!(cache.to_vec(&stream)?, [3, 4, 1, 2]);
/// # Ok::<(), cuda_driver::Error>(())
/// ```
#[derive(Default)]
#[must_use = "nothing is copied until `queue` is called"]
#[doc(alias = "cuMemcpyBatchAsync")]
pub struct Batch<'a>(Vec<Linear<'a>>);

impl<'a> Batch<'a> {
    /// A batch with no copies yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a copy of all of `from`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the lengths differ.
    pub fn copy<T: Pod>(
        &mut self,
        to: &'a mut DeviceSlice<T>,
        from: &'a DeviceSlice<T>,
    ) -> Result<()> {
        check_lengths::<T>(from.len(), to.len())?;
        self.copy_parts(to, from, [(0, 0..from.len())])
    }

    /// Adds a copy for each of `parts`: where it starts in `to`, and its range in `from`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if one is out of bounds. Then none is added.
    pub fn copy_parts<T: Pod>(
        &mut self,
        to: &'a mut DeviceSlice<T>,
        from: &'a DeviceSlice<T>,
        parts: impl IntoIterator<Item = (usize, Range<usize>)>,
    ) -> Result<()> {
        let to = &*to;
        let part = |(start, range)| {
            let source = from.slice(range)?;
            let target = to.slice(start..)?.slice(..source.len())?;
            let (whole, bytes) = (Linear::new(to, from), source.byte_len());
            Ok(Linear { from: source.address(), to: target.address(), bytes, ..whole })
        };
        let copies = parts.into_iter().map(part).collect::<Result<Vec<_>>>()?;
        self.0.extend(copies.into_iter().filter(|copy| copy.bytes > 0));
        Ok(())
    }

    /// Queues the copies. It blocks and can be captured as [`DeviceSlice::copy_from`].
    ///
    /// That takes a driver call for each before CUDA 12.8, during a capture, on a stream from a raw
    /// handle, with pageable memory, and between devices.
    ///
    /// # Errors
    ///
    /// As `copy_from`. [`ErrorKind::InvalidArgument`], with nothing queued, if one copy writes what
    /// another reads or writes.
    pub fn queue(mut self, stream: &Stream) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.check_apart()?;
        self.0.iter().try_for_each(|copy| check_path(stream, copy.uses))?;
        let mut uses = Vec::from_iter(self.0.iter().flat_map(|copy| copy.uses));
        uses.sort_by_key(|used| (used.memory.identity(), used.access));
        uses.dedup_by_key(|used| (used.memory.identity(), used.access));
        let is_plain = |copy: &Linear| peer_devices(stream, copy.uses[0], copy.uses[1]).is_none();
        let can_be_one = self.0.iter().all(is_plain)
            && !uses.iter().any(|used| used.is_pageable())
            && !stream.timeline().stream.is_foreign;
        // SAFETY: the ranges lie in their slices and are apart, and `enqueue_copies` does the rest.
        let queue = || unsafe {
            match (can_be_one && !stream.is_captured()).then(|| self.queue_as_one(stream)) {
                Some(Err(error)) if error.kind() == ErrorKind::Unsupported => {}
                Some(outcome) => return outcome,
                None => {}
            }
            self.0.iter().try_for_each(|copy| copy.queue(stream))
        };
        enqueue_copies(stream, &uses, queue)
            .map_err(|error| error.context(format!("queueing {} copies", self.0.len())))
    }

    fn check_apart(&mut self) -> Result<()> {
        self.0.sort_by_key(|copy| copy.to);
        let end = |start: u64, copy: &Linear| start + copy.bytes as u64;
        let twice = self.0.windows(2).find(|pair| end(pair[0].to, &pair[0]) > pair[1].to);
        let is_written = |copy: &&Linear| {
            let next = self.0.partition_point(|other| end(other.to, other) <= copy.from);
            self.0.get(next).is_some_and(|other| other.to < end(copy.from, copy))
        };
        let clash =
            twice.map(|pair| pair[1].to).or_else(|| Some(self.0.iter().find(is_written)?.from));
        clash.map_or(Ok(()), |at| Err(invalid(format!("copies of one batch overlap at {at:#x}"))))
    }

    /// # Safety
    ///
    /// As [`Linear::queue`] for each, and none may depend on another.
    unsafe fn queue_as_one(&self, stream: &Stream) -> Result<()> {
        let mut to = Vec::from_iter(self.0.iter().map(|copy| copy.to));
        let mut from = Vec::from_iter(self.0.iter().map(|copy| copy.from));
        let mut sizes = Vec::from_iter(self.0.iter().map(|copy| copy.bytes));
        let (to, from, sizes) = (to.as_mut_ptr(), from.as_mut_ptr(), sizes.as_mut_ptr());
        let order = sys::CUmemcpySrcAccessOrder::CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
        let all = &mut sys::CUmemcpyAttributes { srcAccessOrder: order, ..Default::default() };
        let (count, raw) = (self.0.len(), stream.as_raw());
        // SAFETY: the arrays have `count` elements, and the caller vouches for the copies.
        unsafe {
            match sys::cuMemcpyBatchAsync_v2(to, from, sizes, count, all, &mut 0, 1, raw) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    sys::cuMemcpyBatchAsync(to, from, sizes, count, all, &mut 0, 1, &mut 0, raw)
                }
                outcome => outcome,
            }
        }
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "batch of {} copies", self.0.len())
    }
}
