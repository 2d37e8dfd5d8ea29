//! Copies to and from plain slices, which are done with the slice when they return. The driver
//! promises that for no slice, and a slice may be pinned.

use std::slice;

use bytemuck::Pod;
use cuda_sys::{Error, Result};

use super::linear::copy_slices;
use super::queueing::check_lengths;
use super::small_upload::{is_small_upload, upload_small};
use super::staged::{self, Direction, HostCopy, copy_and_wait};
use crate::base::{os, process};
use crate::memory::{DeviceSlice, Use, retain};
use crate::ordering::Access::{Read, Write};
use crate::reclaim;
use crate::stream::{InitialValues, Recorder, Stream};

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
        if let Some(recorder) = stream.recorder() {
            return capture_upload(recorder, stream, self, values);
        }
        let (used, other, bytes) = (self.used(Write), self.address(), self.byte_len());
        // SAFETY: both ranges have that many bytes, and are borrowed until this returns.
        let upload = || unsafe {
            if is_small_upload(stream, used, bytes) {
                upload_small(stream, used, other, bytemuck::cast_slice(values))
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
        os::prefer_huge_pages(values.as_ptr().addr(), self.byte_len());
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

/// Captures an upload of `values` as they are now.
fn capture_upload<T: Pod>(
    recorder: &dyn Recorder,
    stream: &Stream,
    to: &mut DeviceSlice<T>,
    values: &[T],
) -> Result<()> {
    if size_of_val(values) == 0 {
        return Ok(());
    }
    let to = to.cast_mut::<u8>()?;
    let from = recorder.keep_values(stream, bytemuck::cast_slice(values))?;
    let initial = || Some(InitialValues::Upload(retain(&from)));
    to.overwrite(stream, initial, || copy_slices(stream, &to, &from))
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

/// An empty vector for a download. The device may have more memory than the host.
pub(crate) fn with_room_for<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len * size_of::<T>()))?;
    Ok(values)
}
