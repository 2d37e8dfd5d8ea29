//! Copies of a contiguous range of bytes between two tracked allocations.

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::host_copy::{Direction, HostCopy};
use super::queueing::{
    check_lengths, check_path, enqueue_copies, peer_devices, wait_for_host_ends,
};
use super::staged::{copy_and_wait, helper_count};
use crate::base::invalid;
use crate::memory::{DeviceSlice, MemoryKind, Use};
use crate::ordering::Access::{Read, Write};
use crate::stream::Stream;

/// Bytes to copy between two tracked allocations.
#[derive(Clone, Copy)]
pub(super) struct LinearCopy<'a> {
    /// The use of the source, and then that of the target.
    pub(super) uses: [Use<'a>; 2],
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) bytes: usize,
}

impl<'a> LinearCopy<'a> {
    pub(super) fn new<T: Pod>(to: &'a DeviceSlice<T>, from: &'a DeviceSlice<T>) -> Self {
        let uses = [from.used(Read), to.used(Write)];
        Self { uses, from: from.address(), to: to.address(), bytes: to.byte_len() }
    }

    /// Makes the driver's call for this copy.
    ///
    /// # Safety
    ///
    /// The ranges must lie within their allocations. The stream must have been ordered for those
    /// allocations, and its context must be current.
    pub(super) unsafe fn queue(self, stream: &Stream) -> Result<()> {
        let Self { uses: [source, target], from, to, bytes } = self;
        if let Some([from_device, to_device]) = peer_devices(stream, source, target) {
            let from_context = from_device.as_raw();
            let to_context = to_device.as_raw();
            // SAFETY: the stream has been ordered for both ranges, which keeps them alive for it.
            return unsafe {
                sys::cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, stream.as_raw())
            };
        }
        // SAFETY: `queue_bytes` has the same conditions as this method.
        unsafe {
            queue_bytes(stream, (to, target.memory.kind()), (from, source.memory.kind()), bytes)
        }
    }
}

/// The memory type that a graph's copy gives the driver for memory of this kind.
///
/// The driver can normally find the type by itself. But it then mistakes managed memory that
/// prefers the host for pageable memory, and rejects it in the body of a conditional.
pub(super) fn memory_type_in_graph(kind: MemoryKind) -> sys::CUmemorytype {
    match kind {
        MemoryKind::Managed => sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
        _ => sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED,
    }
}

/// Describes a graph's copy between two addresses, each of which comes with its kind of memory.
pub fn describe_copy(
    (to, to_kind): (u64, MemoryKind),
    (from, from_kind): (u64, MemoryKind),
    bytes: usize,
) -> sys::CUDA_MEMCPY3D {
    sys::CUDA_MEMCPY3D {
        srcDevice: from,
        srcMemoryType: memory_type_in_graph(from_kind),
        dstDevice: to,
        dstMemoryType: memory_type_in_graph(to_kind),
        WidthInBytes: bytes,
        Height: 1,
        Depth: 1,
        ..Default::default()
    }
}

/// Queues a copy between two addresses, each of which comes with its kind of memory.
///
/// # Safety
///
/// The conditions of [`LinearCopy::queue`] must hold.
pub(crate) unsafe fn queue_bytes(
    stream: &Stream,
    to @ (to_address, to_kind): (u64, MemoryKind),
    from @ (from_address, from_kind): (u64, MemoryKind),
    bytes: usize,
) -> Result<()> {
    // SAFETY: the caller has ordered the stream for both ranges, which keeps them alive for it.
    unsafe {
        // Only the call for three dimensions takes memory types. See `memory_type_in_graph`.
        if stream.is_captured() && [to_kind, from_kind].contains(&MemoryKind::Managed) {
            sys::cuMemcpy3DAsync_v2(&describe_copy(to, from, bytes), stream.as_raw())
        } else {
            sys::cuMemcpyAsync(to_address, from_address, bytes, stream.as_raw())
        }
    }
}

/// Checks that `from` can be copied into `to`.
///
/// # Errors
///
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ or the slices
/// overlap.
pub fn check_copy<T: Pod>(to: &DeviceSlice<T>, from: &DeviceSlice<T>) -> Result<()> {
    check_lengths::<T>(from.len(), to.len())?;
    let bytes = to.byte_len();
    let to = to.address();
    let from = from.address();
    if to.abs_diff(from) < bytes as u64 {
        return Err(invalid(format!("a copy of {bytes} bytes from {from:#x} to {to:#x} overlaps")));
    }
    Ok(())
}

/// Queues a copy between two slices. If exactly one end is pageable and [`helper_count`] is not 0,
/// this stages the copy instead, and blocks until it has finished. The slices must have the same
/// length, must not overlap and must not be empty.
pub(super) fn copy_slices<T: Pod>(
    stream: &Stream,
    to: &DeviceSlice<T>,
    from: &DeviceSlice<T>,
) -> Result<()> {
    let linear = LinearCopy::new(to, from);
    let uses = linear.uses;
    check_path(stream, uses)?;
    let host_copy = match uses.map(Use::is_pageable) {
        [true, false] => {
            Some(HostCopy::new(stream, Direction::Upload, from.address() as usize, to))
        }
        [false, true] => {
            Some(HostCopy::new(stream, Direction::Download, to.address() as usize, from))
        }
        _ => None,
    };
    if let Some(copy) = host_copy {
        let helpers = helper_count(&copy)?;
        if helpers > 0 {
            wait_for_host_ends(&uses)?;
            // SAFETY: both slices are borrowed until this returns, and the host has waited for the
            // work on the pageable one.
            return unsafe { copy_and_wait(stream, &uses, copy, helpers) };
        }
    }
    // SAFETY: the ranges are those of the slices. `enqueue_copies` orders the stream for them and
    // makes its context current.
    enqueue_copies(stream, &uses, || unsafe { linear.queue(stream) })
}

impl<T: Pod> DeviceSlice<T> {
    /// Queues a copy of `source` into this slice. Each of the two may be any kind of memory, on any
    /// device.
    ///
    /// Does not block, unless one slice is pageable or both are on the host. In those cases it may
    /// block until the copy has finished.
    ///
    /// # Errors
    ///
    /// - [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ or the slices
    ///   overlap.
    /// - [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a guard on either slice.
    /// - [`Capture`](crate::ErrorKind::Capture) during a capture, if either slice is pageable, or
    ///   if the slices are on two devices and neither of those, nor the stream's device, has
    ///   [access](crate::Device::enable_peer_access) to both slices.
    #[doc(alias = "cuMemcpyAsync", alias = "cuMemcpyDtoDAsync", alias = "cuMemcpyPeerAsync")]
    #[doc(alias = "cudaMemcpyAsync", alias = "cudaMemcpyPeerAsync")]
    pub fn copy_from(&mut self, stream: &Stream, source: &DeviceSlice<T>) -> Result<()> {
        check_copy(self, source)?;
        let bytes = self.byte_len();
        if bytes == 0 {
            return Ok(());
        }
        self.overwrite(stream, || None, || copy_slices(stream, self, source))
            .map_err(|error| error.context(format!("copying {bytes} bytes")))
    }
}
