//! Lending memory to another library for as long as that library likes, as DLPack does.
//!
//! We never see the work that the other library queues. We know only the stream that it uses, which
//! is called the *consumer*. So an [`Export`] goes through these steps:
//!
//! 1. When it begins, the consumer is made to wait for earlier work on the memory.
//! 2. While it lives, it keeps the memory alive and keeps the host from taking a guard.
//! 3. When it is dropped, it only lists itself as an [`EndedExport`]. The other library may drop it
//!    inside a host callback of its own, where we must not call the driver.
//! 4. Before the memory is next used, or else in a deferred clean-up, all the work on the consumer
//!    is noted as a use of the memory. The clean-up then drops the export's handle to the memory.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{ErrorKind, Result};

use crate::base::{capture_error, ensure, process};
use crate::memory::{
    Allocation, DeviceSlice, EndedExport, OwnedSlice, Use, add_ended_export, remove_ended_export,
    retain,
};
use crate::ordering::{Access, Pending};
use crate::reclaim;
use crate::stream::{Op, Stream};

/// Names the operation in the error for a captured consumer.
const EXPORTING: &str = "exporting memory";

/// Keeps the host from taking a guard on some memory, until this is dropped. It holds `None` for
/// device memory, which can have no guard anyway.
pub(super) struct NoHostGuards(Option<Allocation>);

impl NoHostGuards {
    /// Fails if the host already holds a guard on the memory.
    pub(super) fn new(used: Use) -> Result<Self> {
        if !used.is_host_memory() {
            return Ok(Self(None));
        }
        used.memory.tracker().export()?;
        Ok(Self(Some(used.memory.retain())))
    }
}

impl Drop for NoHostGuards {
    fn drop(&mut self) {
        if let Some(memory) = self.0.take() {
            process::clean_up(move || memory.borrow().tracker().end_export());
        }
    }
}

/// A second handle to some memory. The host cannot take a guard on the memory while this handle
/// lives, which makes it safe to write through the handle.
pub struct Shared {
    bytes: OwnedSlice<u8>,
    no_host_guards: NoHostGuards,
}

impl Shared {
    /// Makes a second handle to `memory`. Fails if the host holds a guard on it. Also fails if it
    /// is pageable, because such memory may be only borrowed, so that no handle can keep it alive.
    pub fn new<T: Pod>(memory: &DeviceSlice<T>) -> Result<Self> {
        process::check()?;
        let used = memory.used(Access::Read);
        ensure(!used.is_pageable(), || format!("{memory:?} cannot be shared; pin it"))?;
        Ok(Self { no_host_guards: NoHostGuards::new(used)?, bytes: retain(&*memory.cast()?) })
    }

    /// The memory, as bytes.
    pub fn bytes(&self) -> &DeviceSlice<u8> {
        &self.bytes
    }

    /// The memory, as bytes that can be written.
    pub fn bytes_mut(&mut self) -> &mut DeviceSlice<u8> {
        &mut self.bytes
    }
}

/// Memory that another library uses on a stream. All the work that is queued on that stream by the
/// time that this is dropped counts as a use of the memory.
pub struct Export {
    /// This is `None` only while the export is being dropped.
    loan: Option<Loan>,
}

/// What an export holds until its last work has been noted. It counts as one of the consumer's
/// exports for as long as it lives.
struct Loan {
    memory: Shared,
    access: Access,
    consumer: Stream,
    /// Whether the export has ended and the consumer's work has been added to the memory's tracker.
    is_work_noted: bool,
}

impl Export {
    /// Orders `consumer` for reading `memory`, and for writing it too if it `is_written`. Does not
    /// block. Fails where [`Shared::new`] does. Also fails if the consumer's device cannot reach
    /// the memory, or if the consumer is being captured.
    pub fn new(memory: &DeviceSlice<u8>, is_written: bool, consumer: &Stream) -> Result<Self> {
        let access = if is_written { Access::Write } else { Access::Read };
        let used = memory.used(access);
        let memory = Shared::new(memory)?;
        used.check_reach(consumer.device())?;
        // On the thread that ends the export, the per-thread default stream would be a different
        // stream. We keep the legacy default stream instead, because that waits for all of them.
        let kept_stream = match consumer.as_raw() {
            sys::CU_STREAM_PER_THREAD => consumer.device().legacy_stream()?,
            _ => consumer.clone(),
        };
        kept_stream.foreign_users().exports.fetch_add(1, Relaxed);
        let loan = Loan { memory, access, consumer: kept_stream, is_work_noted: false };
        // Record the fence, the event that other streams wait for, at once. The other library may
        // make the consumer wait for a second stream. If that stream waited for a fence that was
        // recorded after the consumer's wait, the two would wait for each other.
        consumer.enqueue(Op::new(EXPORTING, &[used]).record_after(true), || Ok(()))?;
        Ok(Self { loan: Some(loan) })
    }

    /// The exported memory.
    pub fn bytes(&self) -> &DeviceSlice<u8> {
        self.loan.as_ref().expect("only `drop` takes the loan").memory.bytes()
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        // This must make no driver call. The other library may be in a host callback of its own,
        // and we have no way to tell.
        let memory = self.bytes().used(Access::Read).memory.whole().identity();
        let ended = Arc::new(EndedLoan { memory, loan: Mutex::new(self.loan.take()) });
        if !process::is_running() {
            mem::forget(ended);
            return;
        }
        add_ended_export(ended.clone());
        reclaim::defer(move || ended.finish());
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.consumer.foreign_users().exports.fetch_sub(1, Relaxed);
    }
}

/// The loan of an export that the other library has dropped.
struct EndedLoan {
    /// The identity of the allocation whose tracker orders the exported memory.
    memory: usize,
    /// This is `None` once [`finish`](Self::finish) has taken the loan.
    loan: Mutex<Option<Loan>, { rank::EXPORT }>,
}

impl EndedExport for EndedLoan {
    fn memory(&self) -> usize {
        self.memory
    }

    /// Makes all the work on the consumer count as a use of the memory. The consumer is not made to
    /// wait for anything, and nothing is dropped whose destructor could run the user's code.
    fn note_work(&self) -> Result<()> {
        if let Some(loan) = &mut *self.loan.lock()
            && !loan.is_work_noted
        {
            let work = work_so_far(&loan.consumer)?;
            loan.memory.bytes.used(loan.access).memory.tracker().add(work, loan.access);
            loan.memory.no_host_guards = NoHostGuards(None);
            loan.is_work_noted = true;
        }
        Ok(())
    }
}

impl EndedLoan {
    /// Notes the other library's work, and drops the loan's handle to the memory.
    fn finish(self: Arc<Self>) {
        let noted = self.note_work();
        if noted.as_ref().is_err_and(|error| error.kind() != ErrorKind::ContextDead) {
            // Another library may be capturing the consumer, so try again later.
            reclaim::defer(move || self.finish());
            return;
        }
        remove_ended_export(&*self);
        let loan = self.loan.lock().take();
        if noted.is_err() {
            // No tracker knows of the other library's work, so the memory must never be freed.
            mem::forget(loan);
        }
    }
}

/// Makes all the work that is queued on `stream` count as a write of `memory`. This is for memory
/// that another library hands back on a stream other than the consumer. Does not block.
///
/// Fails while another library captures the stream, and during a capture of ours unless the stream
/// has an export.
pub fn note_foreign_write(memory: &DeviceSlice<u8>, stream: &Stream) -> Result<()> {
    process::check()?;
    // A capture records a fence for all earlier work only on a stream that has exports.
    if stream.is_captured() && stream.foreign_users().exports.load(Relaxed) == 0 {
        return Err(capture_error(
            "the stream is being captured, so its earlier work cannot be waited for; import the \
             tensor before the capture",
        ));
    }
    let work = work_so_far(stream)?;
    memory.used(Access::Write).memory.tracker().add(work, Access::Write);
    Ok(())
}

/// All the work on `consumer`, whether we or another library queued it. During a capture of ours,
/// that is the work from before the capture. Fails while another library captures the stream.
fn work_so_far(consumer: &Stream) -> Result<Pending> {
    let mut work = Pending::default();
    if !work.add(consumer.timeline())? {
        return Ok(consumer.foreign_users().work_before_capture.lock().clone());
    }
    // Record the fence at once, for the same reason as in `Export::new`.
    consumer.hand_off()?;
    Ok(work)
}
