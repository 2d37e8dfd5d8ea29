//! Host memory straight from the operating system.

use std::alloc::Layout;
use std::{fs, mem, ptr};

use super::Owner;
use crate::reclaim::{self, FreedBytes};
use crate::{Error, MemoryKind, Pending, Result};

/// Faulting in and pinning go by the page, and are many times faster in these.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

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
        let len = layout.size().max(1).saturating_add(align.saturating_sub(page_size()));
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the system picks the range, and no file is involved.
        let base = unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(Error::out_of_memory(layout.size()));
        }
        let base = base.expose_provenance();
        let address = base.next_multiple_of(align);
        prefer_huge_pages(address, layout.size());
        Ok(Self { base, len, address })
    }

    /// The first byte of the layout.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// Keeps a `fork` from sharing the pages, after which a write would part the host's copy from
    /// the one that devices see.
    pub(super) fn keep_from_children(&self) {
        // SAFETY: the range is ours, and this changes nothing in this process.
        unsafe { libc::madvise(self.base as *mut _, self.len, libc::MADV_DONTFORK) };
    }

    /// # Safety
    ///
    /// Nothing may use the pages any more. A second call does nothing.
    pub(super) unsafe fn unmap(&mut self) {
        // SAFETY: the range is ours, and unused.
        unsafe { libc::munmap(self.base as *mut _, mem::take(&mut self.len)) };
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

/// Asks for huge pages in a range that is about to be touched for the first time. It is only a
/// hint.
pub(crate) fn prefer_huge_pages(address: usize, len: usize) {
    let (start, end) =
        (address.next_multiple_of(HUGE_PAGE), (address + len) / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        // SAFETY: this advice changes no byte and no permission.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE) };
    }
}

pub(super) fn page_size() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// No more bytes than these can be touched: what the host has available, and a container's limit.
pub(super) fn available() -> usize {
    let number = |file, key: &str| {
        let text = fs::read_to_string(file).ok()?;
        text.split_once(key)?.1.split_whitespace().next()?.parse::<usize>().ok()
    };
    let free = number("/proc/meminfo", "MemAvailable:").map(|kib| kib.saturating_mul(1024));
    [free, number("/sys/fs/cgroup/memory.max", "")]
        .into_iter()
        .flatten()
        .min()
        .unwrap_or(usize::MAX)
}
