//! Host memory that is mapped directly from the operating system.

use std::alloc::Layout;
use std::mem;

use cuda_sys::{Error, Result};

use super::allocation::Owner;
use super::kind::MemoryKind;
use crate::base::{HUGE_PAGE, os};
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// An anonymous mapping of zeroed pages, which take up no memory until they are touched.
///
/// [`Owner::release`] waits for the work on the pages and unmaps them. Dropping the value without
/// that leaks them.
pub struct Anonymous {
    /// The start of the mapping.
    base: usize,
    /// The size of the mapping, or 0 once it has been unmapped.
    len: usize,
    /// The first address in the mapping that has the requested alignment.
    address: usize,
}

impl Anonymous {
    /// Maps pages that fit `layout`. A large mapping is aligned so that it can use huge pages.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the system has no room for the mapping.
    pub fn new(layout: Layout) -> Result<Self> {
        let is_huge = layout.size() >= HUGE_PAGE;
        let align = layout.align().max(if is_huge { HUGE_PAGE } else { 1 });
        let padding = align.saturating_sub(os::page_size());
        let len = layout.size().max(1).saturating_add(padding);
        let base = os::map_zeroed(len).ok_or_else(|| Error::out_of_memory(layout.size()))?;
        let address = base.next_multiple_of(align);
        os::prefer_huge_pages(address, layout.size());
        Ok(Self { base, len, address })
    }

    /// Returns the aligned address of the first byte.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// Keeps a `fork` from sharing the pages copy-on-write. Otherwise the host's next write would
    /// go to a new copy of the page, while devices went on using the pinned one.
    pub(super) fn exclude_from_forks(&self) {
        // SAFETY: a forked child gets no guard on pinned memory, so it never touches the pages.
        unsafe { os::exclude_from_forks(self.base, self.len) };
    }

    /// Unmaps the pages. A second call does nothing.
    ///
    /// # Safety
    ///
    /// Nothing may use the pages any more.
    pub(super) unsafe fn unmap(&mut self) {
        // SAFETY: this value owns the range, and the caller promises that nothing uses it.
        unsafe { os::unmap(self.base, mem::take(&mut self.len)) };
    }
}

impl Owner for Anonymous {
    fn release(&mut self, pending: Pending) {
        let mut pages = Self { len: mem::take(&mut self.len), ..*self };
        let freed = FreedBytes::new(None, pages.len);
        // SAFETY: no handle is left, and the last work has finished when this runs.
        reclaim::wait_and_free(pending, freed, move || unsafe { pages.unmap() });
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }
}
