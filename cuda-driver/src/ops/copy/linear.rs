//! Copies of one whole slice to another.

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver as sys;

use super::queueing::{
    check_lengths, check_path, enqueue_copies, peer_devices, wait_for_host_ends,
};
use super::staged::{self, Direction, HostCopy, copy_and_wait};
use crate::base::invalid;
use crate::memory::{DeviceSlice, MemoryKind, Use};
use crate::ordering::Access::{Read, Write};
use crate::stream::Stream;

/// Bytes to copy between two tracked allocations.
#[derive(Clone, Copy)]
pub(super) struct Linear<'a> {
    /// The source, and then the destination.
    pub(super) uses: [Use<'a>; 2],
    pub(super) from: u64,
    pub(super) to: u64,
    pub(super) bytes: usize,
}

impl<'a> Linear<'a> {
    pub(super) fn new<T: Pod>(to: &'a DeviceSlice<T>, from: &'a DeviceSlice<T>) -> Self {
        let uses = [from.used(Read), to.used(Write)];
        Self { uses, from: from.address(), to: to.address(), bytes: to.byte_len() }
    }

    /// # Safety
    ///
    /// The ranges must lie in their allocations, the stream be ordered for those, and its context
    /// be current.
    pub(super) unsafe fn queue(self, stream: &Stream) -> Result<()> {
        let (Self { uses: [source, target], from, to, bytes }, raw) = (self, stream.as_raw());
        // SAFETY: both ranges are live, and stay so until the stream is done with them.
        unsafe {
            match peer_devices(stream, source, target) {
                Some([a, b]) => {
                    sys::cuMemcpyPeerAsync(to, b.as_raw(), from, a.as_raw(), bytes, raw)
                }
                None => queue_bytes(
                    stream,
                    (to, target.memory.kind()),
                    (from, source.memory.kind()),
                    bytes,
                ),
            }
        }
    }
}

/// What a graph's copy tells the driver about memory of this kind. Left to find out by itself, the
/// driver takes managed memory that prefers the host for pageable, and refuses it in the body of a
/// conditional.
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
    let mut copy = sys::CUDA_MEMCPY3D::default();
    (copy.srcDevice, copy.srcMemoryType) = (from, memory_type_in_graph(from_kind));
    (copy.dstDevice, copy.dstMemoryType) = (to, memory_type_in_graph(to_kind));
    (copy.WidthInBytes, copy.Height, copy.Depth) = (bytes, 1, 1);
    copy
}

/// Queues a copy between two addresses, each of which comes with its kind of memory.
///
/// # Safety
///
/// As [`Linear::queue`].
pub(crate) unsafe fn queue_bytes(
    stream: &Stream,
    to @ (to_address, to_kind): (u64, MemoryKind),
    from @ (from_address, from_kind): (u64, MemoryKind),
    bytes: usize,
) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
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
/// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) unless the two have one length and are
/// apart.
pub fn check_copy<T: Pod>(to: &DeviceSlice<T>, from: &DeviceSlice<T>) -> Result<()> {
    check_lengths::<T>(from.len(), to.len())?;
    let (bytes, to, from) = (to.byte_len(), to.address(), from.address());
    if to.abs_diff(from) < bytes as u64 {
        return Err(invalid(format!("a copy of {bytes} bytes from {from:#x} to {to:#x} overlaps")));
    }
    Ok(())
}

/// Copies between slices of one length that are apart and not empty.
pub(super) fn copy_slices<T: Pod>(
    stream: &Stream,
    to: &DeviceSlice<T>,
    from: &DeviceSlice<T>,
) -> Result<()> {
    let linear @ Linear { uses, .. } = Linear::new(to, from);
    check_path(stream, uses)?;
    let with_pageable = match uses.map(Use::is_pageable) {
        [true, false] => Some(HostCopy::new(stream, Direction::Up, from.address() as usize, to)),
        [false, true] => Some(HostCopy::new(stream, Direction::Down, to.address() as usize, from)),
        _ => None,
    };
    if let Some(copy) = with_pageable
        && let helpers @ 1.. = staged::helpers(stream, &copy)?
    {
        wait_for_host_ends(&uses)?;
        // SAFETY: both ranges are live, and the host has waited for the pageable one.
        return unsafe { copy_and_wait(stream, &uses, copy, helpers) };
    }
    // SAFETY: the ranges are those of slices, and `enqueue_copies` does the rest.
    enqueue_copies(stream, &uses, || unsafe { linear.queue(stream) })
}

impl<T: Pod> DeviceSlice<T> {
    /// Queues a copy of `source`. Either may be any kind of memory, on any device.
    ///
    /// Does not block, unless one is pageable or both are on the host. Then it may, until the copy
    /// has finished.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ or the two
    /// overlap, [`HeldByHost`](crate::ErrorKind::HeldByHost) if the host holds a guard on either,
    /// and, during a capture, [`Capture`](crate::ErrorKind::Capture) for pageable memory and for two
    /// devices of which neither has [access](crate::Device::enable_peer_access) to the other.
    #[doc(alias = "cuMemcpyAsync", alias = "cuMemcpyDtoDAsync", alias = "cuMemcpyPeerAsync")]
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
