//! Streams.

use std::any::Any;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fmt, mem, ptr};

use cuda_sys::driver as sys;

use crate::capture;
use crate::copy::Outbox;
use crate::error::ensure;
use crate::foreign::Users;
use crate::memory::{Use, check_uses};
use crate::ordering::{Timeline, Turn};
use crate::raw::{Handle, RawStream, insist};
use crate::{Device, Error, ErrorKind, Partition, Pending, Result, process, reclaim, slots};

pub(crate) const NON_BLOCKING: u32 = sys::CUstream_flags::CU_STREAM_NON_BLOCKING.0;

/// A queue of work on one device. Its work runs in order, and beside that of other streams.
///
/// Clones are the same stream. Dropping the last one does not block, and queued work still runs.
#[derive(Clone)]
#[doc(alias = "cuStreamDestroy")]
pub struct Stream(Arc<Inner>);

struct Inner {
    timeline: Arc<Timeline>,
    partition: Option<Partition>,
    slot: usize,
    /// One more than its number in the capture that it is part of, or 0. Changes only in a turn, on
    /// the capturing thread. Others that see it late find the turn suspended.
    seat: AtomicUsize,
    users: Users,
    outbox: Mutex<Outbox>,
    /// What keeps a borrowed handle alive. With none, the handle is ours to destroy.
    lender: Option<Box<dyn Any + Send + Sync>>,
}

impl Device {
    /// A new stream of default priority. It does not synchronise with the legacy default stream.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuStreamCreate")]
    pub fn new_stream(&self) -> Result<Stream> {
        self.new_stream_with_priority(0)
    }

    /// A new stream whose kernels start before those of streams with higher numbers.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] outside [`stream_priorities`](Self::stream_priorities).
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn new_stream_with_priority(&self, priority: i32) -> Result<Stream> {
        // SAFETY: the pointer is valid for a write.
        Stream::create(self, None, priority, |raw| unsafe {
            sys::cuStreamCreateWithPriority(raw, NON_BLOCKING, priority)
        })
    }

    /// The legacy default stream, on which PyTorch and CuPy work unless they are told otherwise.
    /// It synchronises with every stream that was not made non-blocking, as ours are. Makes no
    /// driver call.
    ///
    /// It counts as [borrowed](Stream::borrow_raw), and cannot be captured.
    ///
    /// # Errors
    ///
    /// Only [`ErrorKind::Forbidden`], [where the driver may not be called](crate#errors).
    #[doc(alias = "CU_STREAM_LEGACY", alias = "default_stream")]
    pub fn legacy_stream(&self) -> Result<Stream> {
        process::check()?;
        Ok(Stream::new(self, None, sys::CU_STREAM_LEGACY, true, Some(Box::new(()))))
    }
}

impl Stream {
    /// Checks `priority`, and has `create` write the handle of a new stream.
    pub(crate) fn create(
        device: &Device,
        partition: Option<&Partition>,
        priority: i32,
        create: impl FnOnce(&mut sys::CUstream) -> Result<()>,
    ) -> Result<Self> {
        let (range, mut raw) = (device.stream_priorities()?, ptr::null_mut());
        ensure(range.contains(&priority), || {
            format!("{device:?} has stream priorities {range:?}, not {priority}")
        })?;
        device.enter(|| create(&mut raw))?;
        Ok(Self::new(device, partition.cloned(), raw, false, None))
    }

    fn new(
        device: &Device,
        partition: Option<Partition>,
        raw: sys::CUstream,
        is_foreign: bool,
        lender: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let raw = RawStream { device: device.clone(), handle: Handle::new(raw), is_foreign };
        let timeline = Timeline::new(raw);
        let slot = slots::take(&timeline);
        let (seat, users, outbox) = Default::default();
        Self(Arc::new(Inner { timeline, partition, slot, seat, users, outbox, lender }))
    }

    /// Takes over a stream, and destroys it when dropped.
    ///
    /// # Safety
    ///
    /// `raw` must be a created stream of the device's context, which nobody else destroys or
    /// captures.
    pub unsafe fn from_raw(device: &Device, raw: sys::CUstream) -> Self {
        Self::new(device, None, raw, true, None)
    }

    /// Uses another library's stream, or a default stream, and keeps `owner` until dropped.
    ///
    /// An event is recorded after each operation, so memory stays ordered when the stream is gone.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidArgument`] if it is of another context than the device's, and
    /// [`ErrorKind::Capture`] if it is being captured.
    ///
    /// # Safety
    ///
    /// `raw` must be a stream for as long as `owner` lives, and nobody else may be capturing it
    /// when work is queued through the result. A per-thread default stream must be used from one
    /// thread only.
    #[doc(alias = "cuStreamGetCtx", alias = "ExternalStream")]
    pub unsafe fn borrow_raw(
        device: &Device,
        raw: sys::CUstream,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        let foreign =
            RawStream { device: device.clone(), handle: Handle::new(raw), is_foreign: true };
        ensure(foreign.is_of_its_device()?, || {
            format!("the stream {raw:?} is not of the context of {device:?}")
        })?;
        foreign.refuse_capturing("borrowing a stream")?;
        Ok(Self::new(device, None, raw, true, Some(Box::new(owner))))
    }

    /// The driver's handle. Work queued through it is in stream order, but no memory knows of it,
    /// as it does with [`with_raw`](Self::with_raw). Before queueing something that waits on
    /// another stream, call [`hand_off`](Self::hand_off).
    #[inline]
    pub fn as_raw(&self) -> sys::CUstream {
        self.timeline().stream.handle.get()
    }

    /// Gives up the handle, for the caller to destroy.
    ///
    /// # Errors
    ///
    /// Gives the stream back if it has clones, is borrowed, or cannot record an event.
    pub fn into_raw(mut self) -> Result<sys::CUstream, Self> {
        let raw = self.as_raw();
        let is_ours = self.0.lender.is_none() && Arc::get_mut(&mut self.0).is_some();
        if !is_ours || self.hand_off().is_err() {
            return Err(self);
        }
        Arc::get_mut(&mut self.0).expect("has no clones").lender = Some(Box::new(()));
        Ok(raw)
    }

    /// The device that it belongs to.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.timeline().stream.device
    }

    /// The SMs that its kernels run on, unless that is all of the device's.
    #[inline]
    pub fn partition(&self) -> Option<&Partition> {
        self.0.partition.as_ref()
    }

    /// Its priority. Lower numbers run first.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    #[doc(alias = "cuStreamGetPriority")]
    pub fn priority(&self) -> Result<i32> {
        let mut priority = 0;
        // SAFETY: the stream is live, and the pointer is valid for a write.
        let get = || unsafe { sys::cuStreamGetPriority(self.as_raw(), &mut priority) };
        self.device().enter(get)?;
        Ok(priority)
    }

    /// Blocks until the work queued so far has finished. Other threads can queue more meanwhile.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::ContextDead`] if a kernel faulted, [`ErrorKind::Capture`] during its capture.
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        let fence = self.eager_turn("synchronising")?.fence()?;
        self.timeline().wait_for(&fence)?;
        reclaim::after_synchronize();
        Ok(())
    }

    /// Whether all of its work has finished. Does not wait for it.
    ///
    /// # Errors
    ///
    /// As [`synchronize`](Self::synchronize).
    #[doc(alias = "cuStreamQuery")]
    pub fn is_idle(&self) -> Result<bool> {
        let mut turn = self.eager_turn("querying a stream")?;
        let is_idle = self.timeline().stream.is_idle()?;
        if is_idle {
            turn.set_idle();
        }
        Ok(is_idle)
    }

    /// Marks this point, so that streams that need the memory used so far wait for nothing queued
    /// later.
    ///
    /// Ordering is right without it. It helps the first time that memory goes to another stream,
    /// if this one will have moved on to long, unrelated work by then. Does not block, and does
    /// nothing during a capture.
    ///
    /// # Errors
    ///
    /// Only the [common ones](crate#errors).
    pub fn hand_off(&self) -> Result<()> {
        process::check()?;
        self.timeline().turn().hand_off()
    }

    /// Makes later work on this stream wait for all that is queued on `other`. Does not block.
    ///
    /// Memory needs no such call. But if `other` is being captured, this is a *fork*: the stream
    /// becomes part of the capture until that, or the conditional's body that it is in, ends. Then
    /// all forks are joined.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`] if this stream is being captured and `other` is not in the same
    /// capture and the same conditional's body. Also if it would be a fork and this stream cannot
    /// join: it is the legacy default stream or another device's, or a partition's in the body of a
    /// conditional.
    #[doc(alias = "fork", alias = "join")]
    pub fn follow(&self, other: &Self) -> Result<()> {
        if self.is_captured() && !other.is_captured() {
            return Err(captured("following a stream outside the capture"));
        }
        let event = other.device().new_event()?;
        event.record(other).and_then(|()| self.wait(&event))
    }

    /// Adds the work queued so far to `pending`, raw calls included.
    ///
    /// This is for memory taken straight from a resource: call it for each stream that used a
    /// block, before giving the block back. Does not wait for the work, and seldom calls the
    /// driver.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`] during the stream's capture, since a graph can run at any time.
    #[inline]
    pub fn add_work_to(&self, pending: &mut Pending) -> Result<()> {
        process::check()?;
        if pending.add(self.timeline())? { Ok(()) } else { Err(captured("noting queued work")) }
    }

    /// Makes later work on this stream wait for `pending`, such as that of a block straight from a
    /// resource. Does not block.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Capture`] during the stream's capture.
    pub fn wait_for(&self, pending: &Pending) -> Result<()> {
        process::check()?;
        let waited = self.timeline().queue_for(&mut pending.clone(), || Ok(()))?;
        waited.ok_or_else(|| captured("waiting for queued work"))
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    #[inline]
    pub(crate) fn slot(&self) -> usize {
        self.0.slot
    }

    #[inline]
    pub(crate) fn seat(&self) -> Option<usize> {
        self.0.seat.load(Relaxed).checked_sub(1)
    }

    pub(crate) fn set_seat(&self, seat: Option<usize>) {
        self.0.seat.store(seat.map_or(0, |seat| seat + 1), Relaxed);
    }

    /// Whether its work goes into a graph instead of running. Makes no driver call, and so does not
    /// know of another library's capture.
    #[inline]
    #[doc(alias = "cuStreamIsCapturing", alias = "cuStreamGetCaptureInfo")]
    pub fn is_captured(&self) -> bool {
        self.seat().is_some()
    }

    pub(crate) fn users(&self) -> &Users {
        &self.0.users
    }

    pub(crate) fn outbox(&self) -> &Mutex<Outbox> {
        &self.0.outbox
    }

    /// A turn for something that cannot be captured, such as `"synchronising"`.
    pub(crate) fn eager_turn(&self, doing: &str) -> Result<Turn<'_>> {
        self.eager_turn_for([].into_iter(), doing)
    }

    /// As `eager_turn`, ordered for `uses`. Work on them ends with [`Turn::finish`].
    pub(crate) fn eager_turn_for<'a>(
        &self,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        doing: &str,
    ) -> Result<Turn<'_>> {
        process::check()?;
        check_uses(Some(self), uses.clone())?;
        self.unchecked_turn_for(uses, doing)
    }

    /// As `eager_turn_for`, for uses that the caller has checked.
    pub(crate) fn unchecked_turn_for<'a>(
        &self,
        uses: impl Iterator<Item = Use<'a>> + Clone,
        doing: &str,
    ) -> Result<Turn<'_>> {
        let turn = self.timeline().turn_for(uses.map(Use::tracked))?;
        if turn.is_suspended() { Err(captured(doing)) } else { Ok(turn) }
    }

    /// Calls `queue`, which queues work on `uses`, once the stream is ordered for them. During a
    /// capture it notes them for the graph instead.
    pub(crate) fn submit(&self, uses: &[Use], queue: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.is_captured() {
            return capture::submit(self, uses, 0, None, queue);
        }
        let turn = self.eager_turn_for(uses.iter().copied(), "another thread's use")?;
        let queued = queue();
        let finished = turn.finish(uses.iter().copied().any(Use::is_of_host_memory));
        queued?;
        finished
    }
}

#[cold]
pub(crate) fn captured(doing: &str) -> Error {
    let message = format!("{doing} is not possible while the stream is being captured");
    Error::new(ErrorKind::Capture, message)
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (timeline, slot, lender) = (self.timeline.clone(), self.slot, self.lender.take());
        let outbox = mem::take(self.outbox.get_mut().unwrap_or_else(PoisonError::into_inner));
        reclaim::clean_up(move || {
            slots::give_back(slot);
            let (mut turn, stream) = (timeline.turn(), &timeline.stream);
            // If memory is left with no fence, the handle must outlive it.
            if !stream.is_foreign && insist(|| turn.hand_off()).is_err() {
                return mem::forget(outbox);
            }
            outbox.close(stream);
            turn.set_suspended(true);
            drop(turn);
            if lender.is_none() {
                // SAFETY: the stream is ours, and a suspended timeline makes no call with it.
                stream.device.free(|| unsafe { sys::cuStreamDestroy_v2(stream.handle.get()) });
            }
        });
    }
}

impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Stream {}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stream {} of {:?}", self.timeline().id, self.device())
    }
}
