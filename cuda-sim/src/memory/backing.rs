//! The bytes behind an allocation, which are the host's.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard};

use super::budget::{Budget, Charge};
use super::file::HostWindow;
use super::history::History;
use super::{Home, SharedFile};
use crate::process::lock;
use crate::report::{INVALID_VALUE, OUT_OF_MEMORY, Status};

/// What new memory holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fresh {
    /// Each page is poisoned when it is first used.
    Poison,
    AsItIs,
}

enum Origin {
    /// Mapped wherever there was room, so that the host cannot reach it by its device address.
    Apart,
    /// Mapped at its device address.
    InPlace,
    /// The program's.
    Lent,
    /// Mapped apart. The host reaches it only through a window.
    File {
        shared: Arc<SharedFile>,
        offset: u64,
        /// Whether the file's memory goes with it, as a pool's does when its maker frees it.
        frees: bool,
    },
}

pub(crate) struct Backing {
    /// An address of the host, with exposed provenance.
    pub(super) first: usize,
    pub(crate) len: usize,
    origin: Origin,
    pub(super) fresh: Fresh,
    /// For each page that has been used.
    pages: Mutex<HashMap<u64, History>>,
    charge: Option<Charge>,
}

/// Maps zeros that take up no memory until they are written.
///
/// # Safety
///
/// Unless `at` is 0, the range must be the caller's to replace.
pub(super) unsafe fn map(at: usize, len: usize, protection: i32) -> Option<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let flags = if at == 0 { flags } else { flags | libc::MAP_FIXED };
    // SAFETY: the caller vouches for the range, and no file is involved.
    let first =
        unsafe { libc::mmap(ptr::without_provenance_mut(at), len, protection, flags, -1, 0) };
    (first != libc::MAP_FAILED).then(|| first.expose_provenance())
}

impl Backing {
    fn new(
        first: usize,
        len: usize,
        origin: Origin,
        fresh: Fresh,
        charge: Option<Charge>,
    ) -> Arc<Self> {
        Arc::new(Self { first, len, origin, fresh, pages: Mutex::default(), charge })
    }

    pub(crate) fn for_device(
        len: usize,
        fresh: Fresh,
        charge: Option<Charge>,
    ) -> Status<Arc<Self>> {
        // SAFETY: the system picks the range.
        let first =
            unsafe { map(0, len, libc::PROT_READ | libc::PROT_WRITE) }.ok_or(OUT_OF_MEMORY)?;
        Ok(Self::new(first, len, Origin::Apart, fresh, charge))
    }

    /// # Safety
    ///
    /// The range must be a vacant part of the space's arena, and stay this one's while it lives.
    pub(super) unsafe fn in_place(at: u64, len: usize) -> Status<Arc<Self>> {
        // SAFETY: the caller vouches for the range.
        let first = unsafe { map(at as usize, len, libc::PROT_READ | libc::PROT_WRITE) }
            .ok_or(OUT_OF_MEMORY)?;
        Ok(Self::new(first, len, Origin::InPlace, Fresh::AsItIs, None))
    }

    /// # Safety
    ///
    /// The range must be valid for reads and writes for as long as it is mapped.
    pub(crate) unsafe fn lent(first: usize, len: usize) -> Arc<Self> {
        Self::new(first, len, Origin::Lent, Fresh::AsItIs, None)
    }

    /// Memory at `offset` in a file that has room for it. It is not poisoned, since another process
    /// may have written it.
    pub(crate) fn in_file(
        shared: &Arc<SharedFile>,
        offset: u64,
        len: usize,
        charge: Option<Charge>,
        frees: bool,
    ) -> Status<Arc<Self>> {
        // SAFETY: the system picks the range.
        let first = unsafe { shared.map(0, offset, len) }?;
        let origin = Origin::File { shared: shared.clone(), offset, frees };
        Ok(Self::new(first, len, origin, Fresh::AsItIs, charge))
    }

    /// Its file, and its offset in that.
    pub(crate) fn file(&self) -> Option<(&SharedFile, u64)> {
        if let Origin::File { shared, offset, .. } = &self.origin {
            Some((shared, *offset))
        } else {
            None
        }
    }

    pub(crate) fn is_charged_to(&self, budget: &Arc<Budget>) -> bool {
        self.charge.as_ref().is_some_and(|charge| charge.is_to(budget))
    }

    pub(crate) fn is_on_host(&self) -> bool {
        self.file().map_or(!matches!(self.origin, Origin::Apart), |(shared, _)| {
            shared.home() == Home::Host
        })
    }

    /// Lets the host reach host memory that is in a file.
    ///
    /// # Safety
    ///
    /// The range must be a part of the space's arena that is this one's while the window lives.
    pub(super) unsafe fn open_window(&self, at: u64) -> Status<HostWindow> {
        let (shared, offset) = self.file().filter(|_| self.is_on_host()).ok_or(INVALID_VALUE)?;
        // SAFETY: the caller vouches for the range.
        Ok(HostWindow { first: unsafe { shared.map(at, offset, self.len) }?, len: self.len })
    }

    /// Sets its first bytes, before any work can use it.
    pub(crate) fn initialise(&self, bytes: &[u8]) {
        assert!(bytes.len() <= self.len && self.fresh == Fresh::AsItIs);
        // SAFETY: the bytes fit, and nothing else refers to the memory yet.
        unsafe {
            ptr::with_exposed_provenance_mut::<u8>(self.first)
                .copy_from(bytes.as_ptr(), bytes.len())
        };
    }

    pub(super) fn pages(&self) -> MutexGuard<'_, HashMap<u64, History>> {
        lock(&self.pages)
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        // SAFETY: the range is this one's own. A part of the arena goes back to being inaccessible.
        unsafe {
            let first = ptr::with_exposed_provenance_mut(self.first);
            if let Origin::File { frees: true, .. } = self.origin {
                libc::madvise(first, self.len, libc::MADV_REMOVE);
            }
            match self.origin {
                Origin::Apart | Origin::File { .. } => _ = libc::munmap(first, self.len),
                Origin::InPlace => _ = map(self.first, self.len, libc::PROT_NONE),
                Origin::Lent => {}
            }
        }
    }
}
