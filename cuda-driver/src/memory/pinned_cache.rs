//! The cache of pinned pages that the library uses for itself: for staged copies, for the values
//! that graphs upload, and for signals.
//!
//! Pinning is slow, and unpinning waits for running kernels, so pages are kept for reuse. A *page*
//! here is one pinned allocation, of any size.

use std::alloc::Layout;
use std::collections::VecDeque;
use std::mem;

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, Result};

use super::allocation::Owner;
use super::kind::MemoryKind;
use super::page_locked::PageLocked;
use crate::base::process;
use crate::device::Device;
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// How many idle bytes the cache keeps, besides the room that staged copies ask for.
pub const PINNED_CACHE_BYTES: usize = 32 << 20;
/// What every page is aligned to.
const ALIGNMENT: usize = 64;

struct Cache {
    /// The pages that nothing uses, the longest idle first.
    idle: VecDeque<PageLocked>,
    /// How many bytes are kept beyond `PINNED_CACHE_BYTES`.
    extra_room: usize,
}

static CACHE: Mutex<Cache, { rank::PINNED_CACHE }> =
    Mutex::new(Cache { idle: VecDeque::new(), extra_room: 0 });

/// Pinned memory from the cache, which every device can use. Its bytes are arbitrary.
///
/// Dropping it returns it to the cache and does not block, so all work on it must have finished by
/// then. As an [`Owner`], it goes back once the allocation's work has finished.
pub struct PinnedPage(Option<PageLocked>);

impl PinnedPage {
    /// Takes an idle page of exactly `bytes`, if there is one.
    pub fn reuse(bytes: usize) -> Option<Self> {
        let mut cache = CACHE.lock();
        let at = cache.idle.iter().rposition(|page| page.bytes() == bytes)?;
        Some(Self(cache.idle.remove(at)))
    }

    /// Takes an idle page of exactly `bytes`, or else pins a new one through `device`.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if a new page cannot be pinned.
    pub fn take(device: &Device, bytes: usize) -> Result<Self> {
        if let Some(page) = Self::reuse(bytes) {
            return Ok(page);
        }
        let layout = Layout::from_size_align(bytes, ALIGNMENT);
        let layout = layout.map_err(|_| Error::out_of_memory(bytes))?;
        Ok(Self(Some(PageLocked::cached(device, layout)?)))
    }

    /// Returns the address of the first byte, which is the same for the host and every device.
    pub fn address(&self) -> u64 {
        self.0.as_ref().map_or(0, PageLocked::address)
    }
}

impl Owner for PinnedPage {
    fn release(&mut self, pending: Pending) {
        reclaim::drop_after(pending, FreedBytes::default(), Self(self.0.take()));
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pinned
    }
}

impl Drop for PinnedPage {
    fn drop(&mut self) {
        let Some(page) = self.0.take() else { return };
        process::clean_up(move || {
            let evicted = CACHE.lock().insert(page);
            reclaim::without_blocking(|| free(evicted));
        });
    }
}

impl Cache {
    /// Adds an idle page, and returns the pages that no longer fit.
    fn insert(&mut self, page: PageLocked) -> VecDeque<PageLocked> {
        let capacity = PINNED_CACHE_BYTES + self.extra_room;
        // Such a page is unlikely to fit a later request, and would push the staging buffers out.
        if page.bytes() > PINNED_CACHE_BYTES {
            return [page].into();
        }
        self.idle.push_back(page);
        let mut held: usize = self.idle.iter().map(PageLocked::bytes).sum();
        let mut evicted = VecDeque::new();
        while held > capacity
            && let Some(oldest) = self.idle.pop_front()
        {
            held -= oldest.bytes();
            evicted.push_back(oldest);
        }
        evicted
    }
}

/// Lets the cache keep at least `bytes` more than [`PINNED_CACHE_BYTES`].
pub(crate) fn raise_extra_pinned_room(bytes: usize) {
    let mut cache = CACHE.lock();
    cache.extra_room = cache.extra_room.max(bytes);
}

/// Lets the cache keep `bytes` more than [`PINNED_CACHE_BYTES`]. If that is less than before, all
/// idle pages are freed, for which the driver may wait for running kernels.
pub(crate) fn set_extra_pinned_room(bytes: usize) {
    let mut cache = CACHE.lock();
    if bytes < mem::replace(&mut cache.extra_room, bytes) {
        let idle = mem::take(&mut cache.idle);
        drop(cache);
        free(idle);
    }
}

fn free(pages: VecDeque<PageLocked>) {
    for mut page in pages {
        page.release(Pending::default());
    }
}
