//! Turns the handles of other libraries' streams into [`Stream`]s.

use std::ptr;

use cuda_core::sys::driver as sys;
use cuda_core::{Device, Error, ErrorKind, Result, Stream};
use rustc_hash::FxHashMap;

/// A `CUstream` as a number. The functions of this module require it to be a live stream.
pub(crate) type Handle = usize;

/// The handles up to this one are the null and the legacy default stream.
const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;

/// Nobody tells us when a stream is destroyed, so the table is emptied when it reaches this size.
const MAX_BORROWED_STREAMS: usize = 256;

/// What a library promises about the stream on which it allocates a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Promise {
    /// The stream is never destroyed, and its captures are announced.
    Kept,
    /// The stream lives until the block has been freed.
    OutlivesBlock,
    /// The stream may be destroyed as soon as the call has returned.
    Nothing,
}

/// Identifies a stream. A handle cannot, because the driver reuses the handles of dead streams.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum StreamId {
    /// Any default stream of the device with this ordinal. The legacy default stream stands in for
    /// the per-thread ones, because its work is ordered with theirs in both directions.
    Default(usize),
    /// The driver's id of any other stream.
    Created(u64),
}

impl StreamId {
    /// The id of a stream that is not being captured.
    pub(super) fn of(device: &Device, handle: Handle) -> Result<Self> {
        if is_default(handle) {
            return Ok(Self::Default(device.ordinal()));
        }
        let mut id = 0;
        // SAFETY: the stream is live, and the pointer is valid for a write.
        in_context(device, || unsafe { sys::cuStreamGetId(raw(handle), &mut id) })?;
        Ok(Self::Created(id))
    }
}

/// One `Stream` for each stream that has been seen. The pool keeps free memory by `Stream`, so a
/// new one for each call would never reuse its own.
#[derive(Default)]
pub(super) struct Streams {
    kept: FxHashMap<(usize, Handle), Stream>,
    borrowed: FxHashMap<StreamId, Stream>,
}

impl Streams {
    /// Wraps a stream for which its library has made the promise [`Promise::Kept`].
    pub(super) fn kept(&mut self, device: &Device, handle: Handle) -> Result<Stream> {
        let key = (device.ordinal(), handle);
        if let Some(stream) = self.kept.get(&key) {
            return Ok(stream.clone());
        }
        // SAFETY: the promise is what this call requires.
        let stream = unsafe { Stream::borrow_kept(device, raw(handle), ()) }?;
        self.kept.insert(key, stream.clone());
        Ok(stream)
    }

    /// Wraps any other stream, whose id is `id`. The result may be used only while the stream is
    /// known to be live.
    pub(super) fn borrowed(
        &mut self,
        device: &Device,
        handle: Handle,
        id: StreamId,
    ) -> Result<Stream> {
        if let Some(stream) = self.borrowed.get(&id) {
            return Ok(stream.clone());
        }
        let stream = if is_default(handle) {
            device.legacy_stream()?
        } else {
            // SAFETY: a borrowed stream reaches the driver only in the calls that are made on it,
            // and we make those only while the stream is live.
            unsafe { Stream::borrow_raw(device, raw(handle), ()) }?
        };
        if self.borrowed.len() == MAX_BORROWED_STREAMS {
            self.borrowed.clear();
        }
        self.borrowed.insert(id, stream.clone());
        Ok(stream)
    }
}

/// Whether `handle` means a default stream, and so a different one on each device.
pub(super) fn is_default(handle: Handle) -> bool {
    handle <= PER_THREAD
}

/// The driver's id for the capture that a stream is part of, if there is one.
pub(super) fn capture_of(device: &Device, handle: Handle) -> Result<Option<u64>> {
    if handle <= LEGACY {
        return Ok(None);
    }
    let not_captured = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let mut status = not_captured;
    let mut id = 0;
    // SAFETY: the stream is live, and the pointers are null or valid for writes.
    in_context(device, || unsafe {
        sys::cuStreamGetCaptureInfo_v3(
            raw(handle),
            &mut status,
            &mut id,
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
            ptr::null_mut(),
        )
    })?;
    Ok((status != not_captured).then_some(id))
}

/// Fails if a stream is being captured.
pub(super) fn check_not_captured(device: &Device, handle: Handle) -> Result<()> {
    match capture_of(device, handle)? {
        None => Ok(()),
        Some(_) => Err(Error::new(ErrorKind::Capture, "the stream is being captured")),
    }
}

/// The ordinal of the device of a stream that is not a default one. `any_device` can be any device.
pub(super) fn ordinal_of(any_device: &Device, handle: Handle) -> Result<usize> {
    let mut context = ptr::null_mut();
    // SAFETY: the stream is live, and the pointer is valid for a write.
    in_context(any_device, || unsafe { sys::cuStreamGetCtx(raw(handle), &mut context) })?;
    let mut ordinal = 0;
    // SAFETY: a live stream's context is live, and the pointer is valid for a write.
    unsafe { in_raw_context(context, || sys::cuCtxGetDevice(&mut ordinal)) }?;
    Ok(ordinal as usize)
}

fn raw(handle: Handle) -> sys::CUstream {
    ptr::with_exposed_provenance_mut(handle)
}

/// Runs `call` with the context of `device` current.
fn in_context(device: &Device, call: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: a device's context is never destroyed.
    unsafe { in_raw_context(device.as_raw(), call) }
}

/// Runs `call` with `context` current.
///
/// # Safety
///
/// `context` must be live.
unsafe fn in_raw_context(context: sys::CUcontext, call: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut current = ptr::null_mut();
    // SAFETY: the pointer is valid for a write.
    unsafe { sys::cuCtxGetCurrent(&mut current) }?;
    if current == context {
        return call();
    }
    // SAFETY: the caller promises that the context is live.
    unsafe { sys::cuCtxPushCurrent_v2(context) }?;
    let outcome = call();
    // SAFETY: the pointer is valid for a write, and the top context is the one that was pushed.
    unsafe { sys::cuCtxPopCurrent_v2(&mut current) }.and(outcome)
}
