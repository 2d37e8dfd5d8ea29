//! Memory that another library uses for as long as it likes.

use std::mem;

use cuda_sys::driver as sys;

use crate::error::ensure;
use crate::memory::{Allocation, Use, retain};
use crate::ordering::Access;
use crate::stream::captured;
use crate::{DeviceSlice, ErrorKind, OwnedSlice, Pod, Result, Stream, linger, process};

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
/// dropped counts as a use of it. Dropping it does not block.
pub struct Export(Option<Loan>);

struct Loan {
    memory: Shared,
    access: Access,
    consumer: Stream,
}

impl Export {
    /// Orders `consumer` to read `memory`, or to write it too. Does not block.
    pub fn new(memory: &DeviceSlice<u8>, is_written: bool, consumer: &Stream) -> Result<Self> {
        let access = if is_written { Access::Write } else { Access::Read };
        memory.used(access).check_reach(consumer.device())?;
        let mut loan = Loan { memory: Shared::new(memory)?, access, consumer: consumer.clone() };
        loan.count_as_use()?;
        // To the thread that drops this, it would be another stream. The legacy one follows it.
        if consumer.as_raw() == sys::CU_STREAM_PER_THREAD {
            loan.consumer = consumer.device().legacy_stream();
        }
        Ok(Self(Some(loan)))
    }
}

impl Loan {
    fn count_as_use(&self) -> Result<()> {
        let Self { memory, access, consumer } = self;
        let (used, raw) = (memory.bytes.used(*access), &consumer.timeline().stream);
        if consumer.is_captured() || (raw.is_foreign && raw.is_capturing()?) {
            return Err(captured("exporting memory"));
        }
        // The consumer's work may wait for another stream, as any foreign call may.
        consumer.submit(&[used], || Ok(())).and_then(|()| consumer.hand_off())
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        let Some(loan) = self.0.take() else { return };
        process::clean_up(move || match loan.count_as_use() {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::ContextDead => mem::forget(loan),
            // As when a garbage collector runs during a capture.
            Err(_) => linger::drop_later(Self(Some(loan))),
        });
    }
}
