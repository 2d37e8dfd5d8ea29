//! Copies between device slices, and to and from plain slices.

use cuda_sys::driver as sys;

use super::{DeviceSlice, PinnedBuffer, Place, Use};
use crate::ordering::Access::{Read, Write};
use crate::sync::lock;
use crate::{Error, ErrorKind, Pod, Result, Stream, process};

impl<T: Pod> DeviceSlice<T> {
    /// Queues a copy of `source`, which may be pinned memory or another device's.
    ///
    /// Does not block, unless both are host memory.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the lengths differ or the two overlap, and
    /// [`ErrorKind::HeldByHost`] if the host holds a guard on either.
    #[doc(alias = "cuMemcpyAsync", alias = "cuMemcpyDtoDAsync", alias = "cuMemcpyPeerAsync")]
    pub fn copy_from(&mut self, stream: &Stream, source: &DeviceSlice<T>) -> Result<()> {
        check_lengths::<T>(source.len(), self.len())?;
        let (to, from, bytes) = (self.address(), source.address(), self.byte_len());
        if bytes == 0 {
            return Ok(());
        }
        if to.abs_diff(from) < bytes as u64 {
            let message = format!("a copy of {bytes} bytes from {from:#x} to {to:#x} overlaps");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let (uses, raw) = ([source.used(Read), self.used(Write)], stream.as_raw());
        // SAFETY: both ranges are live, and stay so until the stream is done with them.
        let copy = || unsafe {
            match uses.map(|used| used.memory.place()) {
                // Of mapped memory that the stream's device cannot reach, the driver must be told.
                [Place::Device(a), Place::Device(b)] if [a, b] != [stream.device(); 2] => {
                    sys::cuMemcpyPeerAsync(to, b.as_raw(), from, a.as_raw(), bytes, raw)
                }
                _ => sys::cuMemcpyAsync(to, from, bytes, raw),
            }
        };
        stream
            .submit(&uses, || stream.device().enter(copy))
            .map_err(|error| error.context(format!("copying {bytes} bytes")))
    }

    /// Uploads `values`, and blocks until the stream has done so. A [`PinnedBuffer`] and
    /// [`copy_from`](Self::copy_from) do not block.
    ///
    /// During a capture, the graph keeps a copy of the values, and each replay uploads that.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if the lengths differ, and [`ErrorKind::ContextDead`] if a
    /// kernel faulted.
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn copy_from_slice(&mut self, stream: &Stream, values: &[T]) -> Result<()> {
        check_lengths::<T>(values.len(), self.len())?;
        process::check()?;
        if lock(stream.capture()).is_some() {
            return self.copy_from(stream, &PinnedBuffer::from_slice(stream.device(), values)?);
        }
        let (from, bytes) = (values.as_ptr().expose_provenance() as u64, self.byte_len());
        // SAFETY: both ranges have that many bytes, and are borrowed until this returns.
        unsafe { copy_and_wait(stream, self.used(Write), self.address(), from, bytes) }
            .map_err(|error| error.context(format!("uploading {bytes} bytes")))
    }

    /// Downloads into `values`, and blocks until the stream has done so.
    ///
    /// # Errors
    ///
    /// As [`copy_from_slice`](Self::copy_from_slice), and [`ErrorKind::Capture`] during a capture,
    /// which can only download into a [`PinnedBuffer`].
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
    /// As [`copy_to_slice`](Self::copy_to_slice), and [`ErrorKind::OutOfMemory`].
    pub fn to_vec(&self, stream: &Stream) -> Result<Vec<T>> {
        let mut values = Vec::new();
        values.try_reserve_exact(self.len()).map_err(|_| Error::out_of_memory(self.byte_len()))?;
        // SAFETY: there is room for the elements, and any bytes are a `Pod`.
        unsafe {
            self.download(stream, values.as_mut_ptr())?;
            values.set_len(self.len());
        }
        Ok(values)
    }

    /// # Safety
    ///
    /// `first` must be valid for writes of `self.len()` elements.
    unsafe fn download(&self, stream: &Stream, first: *mut T) -> Result<()> {
        let (to, bytes) = (first.expose_provenance() as u64, self.byte_len());
        // SAFETY: both ranges have that many bytes, and are borrowed until this returns.
        unsafe { copy_and_wait(stream, self.used(Read), to, self.address(), bytes) }
            .map_err(|error| error.context(format!("downloading {bytes} bytes")))
    }
}

fn check_lengths<T>(from: usize, to: usize) -> Result<()> {
    if from == to {
        return Ok(());
    }
    let [from, to] =
        [from, to].map(|len| format!("{len} elements ({} bytes)", len * size_of::<T>()));
    Err(Error::new(ErrorKind::InvalidArgument, format!("cannot copy {from} into {to}")))
}

/// Copies between `used` and a plain slice, and is done with that slice when it returns. The
/// driver promises that for no slice, and a slice may be pinned.
///
/// # Safety
///
/// `to` and `from` must be valid for `bytes` until it returns.
unsafe fn copy_and_wait(
    stream: &Stream,
    used: Use,
    to: u64,
    from: u64,
    bytes: usize,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    // The turn is held throughout, so other streams must not need it to get at earlier work.
    stream.hand_off()?;
    let mut turn = stream.eager_turn_for([used].into_iter(), "a copy with a plain slice")?;
    let copied = stream.device().enter(|| {
        // SAFETY: the caller vouches for the ranges.
        let queued = unsafe { sys::cuMemcpyAsync(to, from, bytes, stream.as_raw()) };
        // SAFETY: the stream is live.
        let wait = || unsafe { sys::cuStreamSynchronize(stream.as_raw()) };
        let waited = wait();
        if let (Ok(()), Err(error)) = (&queued, &waited)
            && !has_stopped(error)
            && wait().is_err_and(|error| !has_stopped(&error))
        {
            eprintln!(
                "a copy may still be using borrowed memory, so the process must end: {error}"
            );
            std::process::abort();
        }
        queued.and(waited)
    });
    if copied.is_ok() {
        turn.set_idle();
    }
    copied.and(turn.finish(false))
}

/// Whether `error` means that the device runs nothing more.
fn has_stopped(error: &Error) -> bool {
    error.kind() == ErrorKind::ContextDead
        || error.code() == Some(sys::CUresult::CUDA_ERROR_DEINITIALIZED.0)
}
