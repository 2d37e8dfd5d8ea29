//! Memory that another library uses for as long as it likes.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use cuda_sys::driver as sys;
use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{ErrorKind, Result};

use crate::base::{ensure, process};
use crate::memory::{
    Allocation, DeviceSlice, EndedExport, OwnedSlice, Use, add_ended_export, remove_ended_export,
    retain,
};
use crate::ordering::{Access, Pending};
use crate::reclaim;
use crate::stream::{Op, Stream};

/// Keeps the host from taking a guard on some memory.
pub(super) struct Unguarded(Option<Allocation>);

impl Unguarded {
    /// Fails if it has one.
    pub(super) fn new(used: Use) -> Result<Self> {
        if !used.is_of_host_memory() {
            return Ok(Self(None));
        }
        used.memory.tracker().export().map(|()| Self(Some(used.memory.retain())))
    }
}

impl Drop for Unguarded {
    fn drop(&mut self) {
        if let Some(memory) = self.0.take() {
            process::clean_up(move || memory.borrow().tracker().end_export());
        }
    }
}

/// A second handle to some memory. While it lives the host gets no guard on that, so it may write.
pub struct Shared {
    bytes: OwnedSlice<u8>,
    unguarded: Unguarded,
}

impl Shared {
    /// Fails for pageable memory, which may be only borrowed, and if the host has a guard.
    pub fn new<T: Pod>(memory: &DeviceSlice<T>) -> Result<Self> {
        process::check()?;
        let used = memory.used(Access::Read);
        ensure(!used.is_pageable(), || format!("{memory:?} cannot be shared; pin it"))?;
        Ok(Self { unguarded: Unguarded::new(used)?, bytes: retain(&*memory.cast()?) })
    }

    /// The memory.
    pub fn bytes(&self) -> &DeviceSlice<u8> {
        &self.bytes
    }

    /// The memory, for writing.
    pub fn bytes_mut(&mut self) -> &mut DeviceSlice<u8> {
        &mut self.bytes
    }
}

/// Memory that another library uses on a stream. All that is queued there by the time that this is
/// dropped counts as a use of it.
pub struct Export(Option<Loan>);

struct Loan {
    memory: Shared,
    access: Access,
    consumer: Stream,
}

impl Export {
    /// Orders `consumer` to read `memory`, or to write it too. Does not block.
    pub fn new(memory: &DeviceSlice<u8>, is_written: bool, consumer: &Stream) -> Result<Self> {
        let (access, raw) =
            (if is_written { Access::Write } else { Access::Read }, &consumer.timeline().stream);
        let (used, memory) = (memory.used(access), Shared::new(memory)?);
        used.check_reach(consumer.device())?;
        if raw.is_foreign {
            raw.refuse_capturing(EXPORTING)?;
        }
        // To the thread that drops this, it would be another stream. The legacy one follows it.
        let kept = match consumer.as_raw() {
            sys::CU_STREAM_PER_THREAD => consumer.device().legacy_stream()?,
            _ => consumer.clone(),
        };
        kept.foreign_users().exports.fetch_add(1, Relaxed);
        let loan = Loan { memory, access, consumer: kept };
        // The consumer's work may wait for another stream, which must not find its fence behind it.
        consumer.enqueue(Op::new(EXPORTING, &[used]).record_after(true), || Ok(()))?;
        Ok(Self(Some(loan)))
    }

    /// The memory.
    pub fn bytes(&self) -> &DeviceSlice<u8> {
        self.0.as_ref().expect("it is not being dropped").memory.bytes()
    }
}

const EXPORTING: &str = "exporting memory";

/// An export that the other library has let go of.
struct Ended {
    /// The identity of the allocation that its work is tracked by.
    memory: usize,
    /// With whether its last work has been noted. None once it has been dropped.
    loan: Mutex<Option<(Loan, bool)>, { rank::EXPORT }>,
}

impl EndedExport for Ended {
    fn memory(&self) -> usize {
        self.memory
    }

    /// Makes all that the consumer has queued count as a use of the memory. The consumer itself
    /// waits for nothing. Drops nothing that could run a user's code.
    fn note_work(&self) -> Result<()> {
        if let Some((loan, is_noted @ false)) = &mut *self.loan.lock() {
            let work = work_so_far(&loan.consumer)?;
            loan.memory.bytes.used(loan.access).memory.tracker().add(work, loan.access);
            loan.memory.unguarded = Unguarded(None);
            *is_noted = true;
        }
        Ok(())
    }
}

/// All that has been queued, tracked or not, on a stream that has an export. Fails while another
/// library captures the stream.
fn work_so_far(stream: &Stream) -> Result<Pending> {
    let raw = &stream.timeline().stream;
    if !stream.is_captured() && raw.is_foreign {
        raw.refuse_capturing("noting queued work")?;
    }
    let mut work = Pending::default();
    if !work.add(stream.timeline())? {
        return Ok(stream.foreign_users().work_before_capture.lock().clone());
    }
    // The other library may go on to make the stream wait for another one.
    stream.hand_off().map(|()| work)
}

impl Ended {
    /// Notes the other library's work, and lets go of the memory.
    fn finish(self: Arc<Self>) {
        let noted = self.note_work();
        if noted.as_ref().is_err_and(|error| error.kind() != ErrorKind::ContextDead) {
            // Another library may be capturing the consumer.
            return reclaim::defer(move || self.finish());
        }
        remove_ended_export(&*self);
        let loan = self.loan.lock().take();
        if noted.is_err() {
            mem::forget(loan);
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.consumer.foreign_users().exports.fetch_sub(1, Relaxed);
    }
}

impl Drop for Export {
    /// Makes no driver call, since the other library may be in a host callback of its own, which we
    /// cannot know of.
    fn drop(&mut self) {
        let memory = self.bytes().used(Access::Read).memory.whole().identity();
        let ended =
            Arc::new(Ended { memory, loan: Mutex::new(self.0.take().map(|loan| (loan, false))) });
        if !process::is_running() {
            return mem::forget(ended);
        }
        add_ended_export(ended.clone());
        reclaim::defer(move || ended.finish());
    }
}
