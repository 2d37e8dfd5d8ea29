//! The bytes behind an allocation, which are the host's.

use std::collections::HashMap;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard};

use super::budget::Charge;
use super::history::History;
use crate::process::lock;
use crate::report::{OUT_OF_MEMORY, Status};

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
}

pub(crate) struct Backing {
    /// An address of the host, with exposed provenance.
    pub(super) first: usize,
    pub(crate) len: usize,
    origin: Origin,
    pub(super) fresh: Fresh,
    /// For each page that has been used.
    pages: Mutex<HashMap<u64, History>>,
    _charge: Option<Charge>,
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
        Arc::new(Self { first, len, origin, fresh, pages: Mutex::default(), _charge: charge })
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

    pub(crate) fn is_on_host(&self) -> bool {
        !matches!(self.origin, Origin::Apart)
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
            match self.origin {
                Origin::Apart => {
                    _ = libc::munmap(ptr::with_exposed_provenance_mut(self.first), self.len)
                }
                Origin::InPlace => _ = map(self.first, self.len, libc::PROT_NONE),
                Origin::Lent => {}
            }
        }
    }
}
