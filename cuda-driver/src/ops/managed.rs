//! Telling the driver where managed memory will be needed.

use bytemuck::Pod;
use cuda_sys::Result;
use cuda_sys::driver::{self as sys, CUmem_advise as Raw};

use crate::base::{invalid, os};
use crate::device::{Device, Location, raw_location};
use crate::memory::{DeviceSlice, MemoryKind, Use};
use crate::ordering::Access;
use crate::stream::{Op, Stream};

/// How managed memory will be used. It changes speed, and never values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// It is seldom written, so each processor that reads it may keep a copy.
    ReadMostly,
    /// Undoes `ReadMostly`.
    NotReadMostly,
    /// Its pages should stay there, where other processors can reach them from afar.
    Prefer(Location),
    /// Undoes `Prefer`.
    PreferNowhere,
    /// It should stay mapped for this device or the host, wherever its pages are.
    AccessedBy(Location),
    /// Undoes `AccessedBy`.
    NotAccessedBy(Location),
}

impl<T: Pod> DeviceSlice<T> {
    /// Gives `advice` on the pages that this managed memory lies in, through any `device`. It
    /// applies at once, and stays with the pages when a pool hands them out again.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) for another kind of memory, or a node
    /// that the host lacks.
    #[doc(alias = "cuMemAdvise")]
    pub fn advise(&self, device: &Device, advice: &Advice) -> Result<()> {
        // The driver tracks access by the host, not by its nodes.
        let processor = |location: &Location| match location {
            Location::HostNode(_) => Location::Host,
            other => other.clone(),
        };
        let (raw, location) = match advice {
            Advice::ReadMostly => (Raw::CU_MEM_ADVISE_SET_READ_MOSTLY, Location::Host),
            Advice::NotReadMostly => (Raw::CU_MEM_ADVISE_UNSET_READ_MOSTLY, Location::Host),
            Advice::Prefer(at) => (Raw::CU_MEM_ADVISE_SET_PREFERRED_LOCATION, at.clone()),
            Advice::PreferNowhere => (Raw::CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION, Location::Host),
            Advice::AccessedBy(by) => (Raw::CU_MEM_ADVISE_SET_ACCESSED_BY, processor(by)),
            Advice::NotAccessedBy(by) => (Raw::CU_MEM_ADVISE_UNSET_ACCESSED_BY, processor(by)),
        };
        let (address, bytes, location) = (self.address(), self.byte_len(), raw_location(&location));
        // SAFETY: the range is live managed memory.
        let advise = || unsafe { sys::cuMemAdvise_v2(address, bytes, raw, location) };
        self.if_managed("advising on", Access::Read, |_| device.enter(advise))
    }

    /// Queues moving this managed memory to `location`, which counts as reading it. Does not block.
    ///
    /// # Errors
    ///
    /// As [`advise`](Self::advise), and [`Capture`](crate::ErrorKind::Capture) during the stream's
    /// capture.
    #[doc(alias = "cuMemPrefetchAsync")]
    pub fn prefetch(&self, stream: &Stream, location: &Location) -> Result<()> {
        self.if_managed("prefetching", Access::Read, |used| {
            // SAFETY: the range is managed memory, and stays live until the stream is done with it.
            let queue = || unsafe { prefetch(stream, self.address(), self.byte_len(), location) };
            stream.enqueue(Op::new("a prefetch", &[used]), queue)
        })
    }

    /// Queues telling the driver that the values of this managed memory are no longer needed, so
    /// that it need not move them. That counts as writing it. Only pages that lie wholly within it
    /// are discarded. Does not block.
    ///
    /// # Errors
    ///
    /// As [`prefetch`](Self::prefetch), and [`Unsupported`](crate::ErrorKind::Unsupported) before
    /// CUDA 13.0.
    ///
    /// # Safety
    ///
    /// The bytes may change by themselves until they are next written or prefetched. Until then the
    /// host must not read them, also not as part of a later buffer from the same pool.
    #[doc(alias = "cuMemDiscardBatchAsync")]
    pub unsafe fn discard(&mut self, stream: &Stream) -> Result<()> {
        self.if_managed("discarding", Access::Write, |used| {
            let (page, end) = (os::page_size() as u64, self.address() + self.byte_len() as u64);
            let mut start = self.address().next_multiple_of(page);
            let mut bytes = (end / page * page).saturating_sub(start) as usize;
            let queue = || match bytes {
                0 => Ok(()),
                // SAFETY: the pages are managed memory of this slice's alone, and stay live.
                _ => unsafe {
                    sys::cuMemDiscardBatchAsync(&mut start, &mut bytes, 1, 0, stream.as_raw())
                },
            };
            stream.enqueue(Op::new("a discard", &[used]), || stream.device().enter(queue))
        })
    }

    fn if_managed(
        &self,
        doing: &str,
        access: Access,
        call: impl FnOnce(Use) -> Result<()>,
    ) -> Result<()> {
        let outcome = match (self.kind(), self.byte_len()) {
            (MemoryKind::Managed, 0) => Ok(()),
            (MemoryKind::Managed, _) => call(self.used(access)),
            _ => Err(invalid("that is only for managed memory")),
        };
        outcome.map_err(|error| error.context(format!("{doing} {self:?}")))
    }
}

/// Queues a prefetch, with no ordering of ours.
///
/// # Errors
///
/// Only the [common ones](crate#errors).
///
/// # Safety
///
/// The range must be managed memory, and stay live until the stream is done with it.
pub unsafe fn prefetch(stream: &Stream, address: u64, bytes: usize, to: &Location) -> Result<()> {
    // SAFETY: the stream is live, and the caller vouches for the range.
    let queue = || unsafe {
        sys::cuMemPrefetchAsync_v2(address, bytes, raw_location(to), 0, stream.as_raw())
    };
    stream.device().enter(queue)
}
