//! Numbers in memory that streams wait for and write.

use std::mem::ManuallyDrop;

use std::sync::atomic::AtomicU64;
use std::{fmt, ptr};

use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUstreamWaitValue_flags as Test};
use cuda_sys::ext::{Mutex, rank};

use crate::base::{ensure, process};
use crate::device::Device;
use crate::memory::{
    Bound, DeviceSlice, ExternalEffect, MemoryKind, OwnedUse, PinnedPage, Use, keep, keep_for_node,
};
use crate::ordering::Access;
use crate::stream::{MayWait, Op, Stream};

/// A 64-bit number that streams [wait for](Stream::wait_value) and [write](Stream::write_value),
/// and that the host or a kernel may change at any time. A kernel takes `&signal` for a `*mut u64`.
///
/// Unlike other memory it orders nothing by itself, or no write could overtake a wait. Clones are
/// the same signal.
#[derive(Clone)]
pub struct Signal {
    /// Its address.
    pub(crate) raw: u64,
    pub(crate) bound: Bound,
}

/// What a stream [waits for](Stream::wait_value) in a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// This number or a later one, in a count that wraps around: up to 2⁶³ − 1 more.
    AtLeast(u64),
    /// This number, for long enough that the device sees it.
    Equal(u64),
    /// Any of these bits.
    AnyBit(u64),
}

/// A cache line of pinned memory. That is never freed, since the driver would wait for all streams
/// first, and one of those may be waiting for this very thread.
struct Slot(u64);

const SLOT_BYTES: usize = 64;
const PAGE_BYTES: usize = 64 * SLOT_BYTES;
static FREE_SLOTS: Mutex<Vec<u64>, { rank::SIGNAL_SLOTS }> = Mutex::new(Vec::new());

impl Slot {
    fn take(device: &Device) -> Result<Self> {
        process::check()?;
        if let Some(address) = FREE_SLOTS.lock().pop() {
            return Ok(Self(address));
        }
        let first = ManuallyDrop::new(PinnedPage::take(device, PAGE_BYTES)?).address();
        FREE_SLOTS.lock().extend((first..first + PAGE_BYTES as u64).step_by(SLOT_BYTES).skip(1));
        Ok(Self(first))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        FREE_SLOTS.lock().push(self.0);
    }
}

impl Signal {
    /// A signal of 0 in pinned memory, for the host and the streams of all devices. Dropping it
    /// does not block.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if no page can be pinned for it.
    pub fn new(device: &Device) -> Result<Self> {
        let slot = Slot::take(device)?;
        let raw = slot.0;
        // SAFETY: the slot is ours, and all work on it has finished.
        unsafe { ptr::with_exposed_provenance_mut::<u64>(raw as usize).write(0) };
        let kept = keep(None, slot);
        Ok(Self {
            raw,
            bound: Bound::new(Use { memory: kept.borrow(), access: Access::Read }, None),
        })
    }

    /// A signal in one element of device memory, such as memory that processes share. Each use of
    /// the signal counts as a read of that, so a write to its allocation waits for them all. It
    /// keeps the allocation, so dropping it may block if dropping that may.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for any other slice.
    pub fn in_memory(memory: &mut DeviceSlice<u64>) -> Result<Self> {
        ensure(memory.len() == 1 && memory.kind() == MemoryKind::Device, || {
            format!("a signal is one element of device memory, not {memory:?}")
        })?;
        Ok(Self { raw: memory.address(), bound: Bound::new(memory.used(Access::Read), None) })
    }

    /// The number, unless it is in device memory. The host's read-modify-write operations are not
    /// atomic against a device's writes.
    pub fn on_host(&self) -> Option<&AtomicU64> {
        let number = ptr::with_exposed_provenance_mut(self.raw as usize);
        let is_there = self.bound.memory().is_of_host_memory() && !process::is_forked();
        // SAFETY: the slot is aligned and lives as long as this, and the host uses it only so.
        is_there.then(|| unsafe { AtomicU64::from_ptr(number) })
    }

    /// Its device address. Declare a kernel's use of that with
    /// [`Launch::uses`](crate::Launch::uses).
    pub fn address(&self) -> u64 {
        self.raw
    }
}

impl Stream {
    /// Makes later work on this stream wait `until` the signal is as wanted. Does not block.
    ///
    /// The driver does not know who will change the signal, and streams share the device's queues.
    /// So queue a write by a stream before the wait for it. Until the wait is over, whatever waits
    /// for the whole device blocks, as loading a kernel does. Plain and pinned memory that is dropped
    /// meanwhile is freed afterwards, up to 64 MiB of it.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the stream's device cannot reach
    /// the signal or `until` is `AnyBit(0)`, and [`Capture`](crate::ErrorKind::Capture) in the body
    /// of a conditional.
    #[doc(alias = "cuStreamWaitValue64")]
    pub fn wait_value(&self, signal: &Signal, until: Until) -> Result<()> {
        let (value, test) = match until {
            Until::AtLeast(value) => (value, Test::CU_STREAM_WAIT_VALUE_GEQ),
            Until::Equal(value) => (value, Test::CU_STREAM_WAIT_VALUE_EQ),
            Until::AnyBit(bits) => (bits, Test::CU_STREAM_WAIT_VALUE_AND),
        };
        ensure(until != Until::AnyBit(0), || "a wait for any of no bits would never end".into())?;
        // SAFETY: the stream is live, and the signal is kept until it has got past this.
        self.use_signal(signal, ExternalEffect::SignalWait, || unsafe {
            sys::cuStreamWaitValue64_v2(self.as_raw(), signal.raw, value, test.0)
        })
    }

    /// Sets the signal to `value` once the work queued so far has finished, and all that it wrote
    /// can be seen. Does not block.
    ///
    /// # Errors
    ///
    /// As [`wait_value`](Self::wait_value).
    #[doc(alias = "cuStreamWriteValue64")]
    pub fn write_value(&self, signal: &Signal, value: u64) -> Result<()> {
        // SAFETY: the stream is live, and the signal is kept until it has got past this.
        self.use_signal(signal, ExternalEffect::Other, || unsafe {
            sys::cuStreamWriteValue64_v2(self.as_raw(), signal.raw, value, 0)
        })
    }

    fn use_signal(
        &self,
        signal: &Signal,
        effect: ExternalEffect,
        queue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let used = signal.bound.memory();
        used.check_reach(self.device())?;
        let node = self.is_captured().then(|| keep_for_node((), effect));
        let uses = Vec::from_iter(node.iter().map(OwnedUse::borrow).chain([used]));
        let may_wait = match effect {
            ExternalEffect::SignalWait => MayWait::ForSignal,
            ExternalEffect::Other => MayWait::Never,
        };
        self.enqueue(Op::capturable(&uses).may_wait(may_wait), || self.device().enter(queue))
    }
}

impl fmt::Debug for Signal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "signal at {:#x} in {}", self.raw, self.bound.memory().memory.kind())
    }
}
