//! Copies to and from plain slices, which are done with the slice when they return. The driver
//! promises that for no slice, and a slice may be pinned.

use std::slice;

use cuda_sys::driver as sys;

use super::staged::{self, Direction, HostCopy};
use super::{check_lengths, outbox, wait_or_abort};
use crate::memory::{Use, prefer_huge_pages};
use crate::ordering::Access::{Read, Write};
use crate::{DeviceSlice, Error, Pod, Result, Stream, capture, process, reclaim};

impl<T: Pod> DeviceSlice<T> {
    /// Uploads `values`, which can be reused as soon as this returns.
    ///
    /// Up to 64 KiB for the memory of the stream's device are set aside and queued, which does not
    /// block, unless the stream is from a raw handle. Otherwise it blocks until the stream has made
    /// the copy, with which [other threads](crate::copy_threads) may help. During a capture, the
    /// graph keeps a copy of the values, and each replay uploads that.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ, and
    /// [`ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn copy_from_slice(&mut self, stream: &Stream, values: &[T]) -> Result<()> {
        check_lengths::<T>(values.len(), self.len())?;
        process::check()?;
        if stream.is_captured() {
            return match size_of_val(values) {
                0 => Ok(()),
                _ => capture::upload(stream, &mut self.cast_mut()?, bytemuck::cast_slice(values)),
            };
        }
        let (used, other, bytes) = (self.used(Write), self.address(), self.byte_len());
        // SAFETY: both ranges have that many bytes, and are borrowed until this returns.
        let upload = || unsafe {
            if outbox::suits(stream, used, bytes) {
                outbox::upload(stream, used, other, bytemuck::cast_slice(values))
            } else {
                let host = values.as_ptr().expose_provenance();
                copy(stream, used, HostCopy::new(stream, Direction::Up, host, self))
            }
        };
        self.overwrite(stream, || None, upload)
            .map_err(|error| error.context(format!("uploading {bytes} bytes")))
    }

    /// Downloads into `values`, and blocks until the stream has done so.
    ///
    /// # Errors
    ///
    /// As [`copy_from_slice`](Self::copy_from_slice), and [`Capture`](crate::ErrorKind::Capture)
    /// during a capture, which can only download into pinned memory.
    #[doc(alias = "cuMemcpyDtoHAsync")]
    pub fn copy_to_slice(&self, stream: &Stream, values: &mut [T]) -> Result<()> {
        check_lengths::<T>(self.len(), values.len())?;
        // SAFETY: `values` has as many elements.
        unsafe { self.download(stream, values.as_mut_ptr()) }
    }

    /// Downloads into a new vector, and blocks until the stream has done so.
    ///
    /// # Errors
    ///
    /// As [`copy_to_slice`](Self::copy_to_slice), and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        let mut values = with_room_for::<T>(self.len())?;
        prefer_huge_pages(values.as_ptr().addr(), self.byte_len());
        // SAFETY: there is room for the elements, and any bytes are a `Pod`.
        unsafe {
            self.download(stream, values.as_mut_ptr())?;
            values.set_len(self.len());
        }
        Ok(values)
    }

    /// Downloads one element, and blocks until the stream has done so.
    ///
    /// # Errors
    ///
    /// As [`copy_to_slice`](Self::copy_to_slice), and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no such element.
    pub fn get(&self, stream: &Stream, index: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.slice(index..=index)?.copy_to_slice(stream, slice::from_mut(&mut value))?;
        Ok(value)
    }

    /// Uploads one element, as [`copy_from_slice`](Self::copy_from_slice) would.
    ///
    /// # Errors
    ///
    /// As that, and [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if there is no such
    /// element.
    pub fn set(&mut self, stream: &Stream, index: usize, value: T) -> Result<()> {
        self.slice_mut(index..=index)?.copy_from_slice(stream, &[value])
    }

    /// # Safety
    ///
    /// `first` must be valid for writes of `self.len()` elements.
    unsafe fn download(&self, stream: &Stream, first: *mut T) -> Result<()> {
        let download = HostCopy::new(stream, Direction::Down, first.expose_provenance(), self);
        // SAFETY: both ranges have that many bytes, and are borrowed until this returns.
        unsafe { copy(stream, self.used(Read), download) }
            .map_err(|error| error.context(format!("downloading {} bytes", download.bytes)))
    }
}

/// # Safety
///
/// Both ranges must be valid until it returns, and `used` be the other one's allocation.
unsafe fn copy(stream: &Stream, used: Use, copy: HostCopy) -> Result<()> {
    if copy.bytes == 0 {
        return Ok(());
    }
    process::check()?;
    // Between two places on the host, the driver may copy at once and out of stream order.
    if used.is_of_host_memory() && !stream.is_captured() {
        used.conflicts().wait()?;
    }
    // SAFETY: the caller vouches for the ranges.
    unsafe { copy_and_wait(stream, &[used], copy, staged::helpers(stream, &copy)?) }?;
    reclaim::after_wait();
    Ok(())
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
    // The turn is held throughout, so other streams must not need it to get at earlier work.
    stream.hand_off()?;
    let mut turn =
        stream.eager_turn_for(uses.iter().copied(), "a copy with ordinary host memory")?;
    let copied = stream.device().enter(|| {
        // SAFETY: the stream is live.
        let synchronize = || unsafe { sys::cuStreamSynchronize(stream.as_raw()) };
        let wait = || synchronize().map_err(|error| stream.device().diagnose(error));
        if helpers > 0 {
            // Threads and pinned memory are not tied up behind the stream's earlier work.
            wait()?;
            // SAFETY: the caller vouches for the ranges, and the stream is ordered for them.
            copy = unsafe { staged::run(stream, copy, helpers) }?;
        }
        // SAFETY: as above.
        match unsafe { copy.queue(stream) } {
            Ok(()) => wait_or_abort(wait),
            refused => refused,
        }
    });
    if copied.is_ok() {
        turn.set_idle();
    }
    copied.and(turn.finish(false))
}

/// An empty vector for a download. The device may have more memory than the host.
pub(crate) fn with_room_for<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len * size_of::<T>()))?;
    Ok(values)
}
