//! Memory that another library uses for as long as it likes.

use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use cuda_sys::driver as sys;

use crate::error::ensure;
use crate::memory::{Allocation, Use, retain};
use crate::ordering::Access;
use crate::{DeviceSlice, ErrorKind, OwnedSlice, Pod, Result, Stream, process};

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
    _unguarded: Unguarded,
}

impl Shared {
    /// Fails for pageable memory, which may be only borrowed, and if the host has a guard.
    pub fn new<T: Pod>(memory: &DeviceSlice<T>) -> Result<Self> {
        process::check()?;
        let used = memory.used(Access::Read);
        ensure(!used.is_pageable(), || format!("{memory:?} cannot be shared; pin it"))?;
        Ok(Self { _unguarded: Unguarded::new(used)?, bytes: retain(&*memory.cast()?) })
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
        kept.users().exports.fetch_add(1, Relaxed);
        let loan = Loan { memory, access, consumer: kept };
        // The consumer's work may wait for another stream, which must not find its fence behind it.
        consumer.eager_turn_for([used].into_iter(), EXPORTING)?.finish(true)?;
        Ok(Self(Some(loan)))
    }

    /// The memory.
    pub fn bytes(&self) -> &DeviceSlice<u8> {
        self.0.as_ref().expect("it is not being dropped").memory.bytes()
    }
}

const EXPORTING: &str = "exporting memory";

impl Loan {
    /// The consumer is not made to wait for anything, since it has done with the memory.
    fn end(self) {
        match self.consumer.work_so_far() {
            Ok(work) => self.memory.bytes.used(self.access).memory.tracker().add(work, self.access),
            Err(error) if error.kind() == ErrorKind::ContextDead => mem::forget(self),
            // As when a garbage collector runs during another library's capture.
            Err(_) => process::put_off(|| self.end()),
        }
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.consumer.users().exports.fetch_sub(1, Relaxed);
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        let loan = self.0.take();
        process::clean_up(|| loan.into_iter().for_each(Loan::end));
    }
}
