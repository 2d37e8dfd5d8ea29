//! Host memory straight from the operating system.

use std::alloc::Layout;
use std::mem;

use cuda_sys::{Error, Result};

use super::allocation::Owner;
use super::kind::MemoryKind;
use crate::base::{HUGE_PAGE, os};
use crate::ordering::Pending;
use crate::reclaim::{self, FreedBytes};

/// Zeroed pages, which take up no memory until they are touched. As an [`Owner`] it waits for their
/// work and frees them. Just dropping it leaks them.
pub struct Anonymous {
    base: usize,
    len: usize,
    address: usize,
}

impl Anonymous {
    /// Maps pages that fit `layout`.
    pub fn new(layout: Layout) -> Result<Self> {
        let is_huge = layout.size() >= HUGE_PAGE;
        let align = layout.align().max(if is_huge { HUGE_PAGE } else { 1 });
        let len = layout.size().max(1).saturating_add(align.saturating_sub(os::page_size()));
        let base = os::map_zeroed(len).ok_or_else(|| Error::out_of_memory(layout.size()))?;
        let address = base.next_multiple_of(align);
        os::prefer_huge_pages(address, layout.size());
        Ok(Self { base, len, address })
    }

    /// The first byte of the layout.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// Keeps a `fork` from sharing the pages, after which a write would part the host's copy from
    /// the one that devices see.
    pub(super) fn keep_from_children(&self) {
        // SAFETY: a forked child gets no guard on pinned memory, so it never touches the pages.
        unsafe { os::exclude_from_forks(self.base, self.len) };
    }

    /// # Safety
    ///
    /// Nothing may use the pages any more. A second call does nothing.
    pub(super) unsafe fn unmap(&mut self) {
        // SAFETY: the range is ours, and unused.
        unsafe { os::unmap(self.base, mem::take(&mut self.len)) };
    }
}

impl Owner for Anonymous {
    fn release(&mut self, pending: Pending) {
        let mut pages = Self { len: mem::take(&mut self.len), ..*self };
        let held = FreedBytes::new(None, pages.len);
        // SAFETY: no handle is left, and the last work has finished by then.
        reclaim::wait_and_free(pending, held, move || unsafe { pages.unmap() });
    }

    fn kind(&self) -> MemoryKind {
        MemoryKind::Pageable
    }
}
