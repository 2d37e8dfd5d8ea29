//! Copies to and from plain Rust slices.
//!
//! The borrow of a plain slice ends when the call returns, so each of these copies must be done
//! with the slice by then. We cannot leave that to the driver. It makes no such promise for any
//! memory, and the slice might be pinned, in which case its copies really are asynchronous.

use std::slice;

use bytemuck::Pod;
use cuda_sys::{Error, Result};

use super::host_copy::{Direction, HostCopy};
use super::linear::copy_slices;
use super::queueing::check_lengths;
use super::small_upload::{is_small_upload, upload_small};
use super::staged::{copy_and_wait, helper_count};
use crate::base::{os, process};
use crate::memory::{DeviceSlice, Use, retain};
use crate::ordering::Access::{Read, Write};
use crate::reclaim;
use crate::stream::{InitialValues, Recorder, Stream};

impl<T: Pod> DeviceSlice<T> {
    /// Uploads `values` into this slice. The caller can reuse `values` as soon as this returns.
    ///
    /// An upload of up to 64 KiB to memory of the stream's device does not block, because the
    /// values are copied aside and the upload is queued. Any other upload blocks until the stream
    /// has made the copy. [Other threads](crate::copy_threads) may help with a large one.
    ///
    /// During a capture, the graph keeps a copy of the values, and each replay uploads that copy.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the lengths differ, and
    /// [`ContextDead`](crate::ErrorKind::ContextDead) if a kernel faulted.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    #[doc(alias = "cudaMemcpyAsync")]
    pub fn copy_from_slice(&mut self, stream: &Stream, values: &[T]) -> Result<()> {
        check_lengths::<T>(values.len(), self.len())?;
        process::check()?;
        if let Some(recorder) = stream.recorder() {
            return capture_upload(recorder, stream, self, values);
        }
        let used = self.used(Write);
        let bytes = self.byte_len();
        // SAFETY: both slices have the same length and are borrowed until this returns, and `used`
        // is the use of the target.
        let upload = || unsafe {
            if is_small_upload(stream, used, bytes) {
                upload_small(stream, used, self.address(), bytemuck::cast_slice(values))
            } else {
                let host = values.as_ptr().expose_provenance();
                copy_with_host(stream, used, HostCopy::new(stream, Direction::Upload, host, self))
            }
        };
        self.overwrite(stream, || None, upload)
            .map_err(|error| error.context(format!("uploading {bytes} bytes")))
    }

    /// Downloads this slice into `values`, and blocks until the stream has made the copy.
    ///
    /// # Errors
    ///
    /// Those of [`copy_from_slice`](Self::copy_from_slice), and
    /// [`Capture`](crate::ErrorKind::Capture) during a capture, because a graph can only download
    /// into pinned memory.
    #[doc(alias = "cuMemcpyDtoHAsync")]
    #[doc(alias = "cudaMemcpyAsync")]
    pub fn copy_to_slice(&self, stream: &Stream, values: &mut [T]) -> Result<()> {
        check_lengths::<T>(self.len(), values.len())?;
        // SAFETY: `values` has the same length as this slice.
        unsafe { self.download(stream, values.as_mut_ptr()) }
    }

    /// Downloads this slice into a new vector, and blocks until the stream has made the copy.
    ///
    /// # Errors
    ///
    /// Those of [`copy_to_slice`](Self::copy_to_slice), and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the host cannot allocate the vector.
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        let mut values = with_room_for::<T>(self.len())?;
        os::prefer_huge_pages(values.as_ptr().addr(), self.byte_len());
        // SAFETY: the vector has room for the elements, the download writes all of them, and any
        // bytes are a valid `Pod`.
        unsafe {
            self.download(stream, values.as_mut_ptr())?;
            values.set_len(self.len());
        }
        Ok(values)
    }

    /// Downloads the element at `index`, and blocks until the stream has made the copy.
    ///
    /// # Errors
    ///
    /// Those of [`copy_to_slice`](Self::copy_to_slice), and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `index` is out of bounds.
    pub fn get(&self, stream: &Stream, index: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.slice(index..=index)?.copy_to_slice(stream, slice::from_mut(&mut value))?;
        Ok(value)
    }

    /// Uploads `value` to the element at `index`. This blocks in the same cases as
    /// [`copy_from_slice`](Self::copy_from_slice).
    ///
    /// # Errors
    ///
    /// Those of [`copy_from_slice`](Self::copy_from_slice), and
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `index` is out of bounds.
    pub fn set(&mut self, stream: &Stream, index: usize, value: T) -> Result<()> {
        self.slice_mut(index..=index)?.copy_from_slice(stream, &[value])
    }

    /// Downloads this slice to the host memory at `first`, and blocks until that has finished.
    ///
    /// # Safety
    ///
    /// `first` must be valid for writes of `self.len()` elements.
    unsafe fn download(&self, stream: &Stream, first: *mut T) -> Result<()> {
        let download = HostCopy::new(stream, Direction::Download, first.expose_provenance(), self);
        // SAFETY: this slice is borrowed until the call returns, and the caller promises room for
        // its elements at `first`.
        unsafe { copy_with_host(stream, self.used(Read), download) }
            .map_err(|error| error.context(format!("downloading {} bytes", download.bytes)))
    }
}

/// Captures an upload from a pinned copy of `values`, which the graph keeps.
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

/// Makes `copy`, whose host end is a plain slice, and blocks until it has finished.
///
/// # Safety
///
/// Both ends must stay valid until this returns, and `used` must be the use of the `DeviceSlice`.
unsafe fn copy_with_host(stream: &Stream, used: Use, copy: HostCopy) -> Result<()> {
    if copy.bytes == 0 {
        return Ok(());
    }
    process::check()?;
    // Between two places on the host, the driver may copy at once and out of stream order.
    if used.is_host_memory() && !stream.is_captured() {
        used.conflicts().wait()?;
    }
    let helpers = helper_count(&copy)?;
    // SAFETY: the caller promises that both ends are valid, and that `used` covers the tracked one.
    unsafe { copy_and_wait(stream, &[used], copy, helpers) }?;
    reclaim::after_wait();
    Ok(())
}

/// An empty vector with room for `len` elements. If there is no room this returns an error and does
/// not abort, because a device can have more memory than its host.
pub(crate) fn with_room_for<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    values.try_reserve_exact(len).map_err(|_| Error::out_of_memory(len * size_of::<T>()))?;
    Ok(values)
}
