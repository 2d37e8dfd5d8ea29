//! Handles that own addresses, physical memory, and mappings of one to the other.

use std::sync::Arc;
use std::{fmt, mem};

use cuda_driver::ext::base::{clean_up, invalid};
use cuda_driver::{MemoryKind, Result};

use super::source::VirtualMemory;
use crate::budget::{HeldBytes, Holder, allocate_with_room};
use crate::pages::Pages;

/// A range of addresses, which takes no memory. The range is freed once the reservation and all of
/// its mappings have been dropped. Clones refer to the same range.
#[derive(Clone)]
#[doc(alias = "cuMemAddressFree")]
pub struct Reservation(Arc<Addresses>);

struct Addresses {
    pages: Pages,
    start: u64,
    size: usize,
}

/// Memory that has no address until it is [mapped](Reservation::map). The memory is freed once this
/// handle and all of its mappings have been dropped.
#[doc(alias = "cuMemRelease")]
pub struct PhysicalMemory {
    pub(crate) pages: Pages,
    pub(crate) handle: u64,
    pub(crate) size: usize,
    /// What the memory costs the device's budget. The mappings share it, since they keep the memory
    /// too.
    pub(crate) held: Option<Arc<HeldBytes>>,
}

/// Physical memory at an address. The memory's device can read and write it, and so can the host if
/// it is host memory.
///
/// Dropping a mapping unmaps it at once, even if queued work uses it. So before you queue work on
/// it, pass it to [`OwnedSlice::borrow_raw`](cuda_driver::OwnedSlice::borrow_raw), which keeps it
/// until that work has finished.
#[doc(alias = "cuMemUnmap")]
pub struct Mapping {
    reservation: Reservation,
    /// The pages of the physical memory, which may be for another device than the reservation.
    pages: Pages,
    address: u64,
    size: usize,
    held: Option<Arc<HeldBytes>>,
}

impl VirtualMemory {
    /// Reserves addresses for at least `bytes`.
    ///
    /// # Errors
    ///
    /// Fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the process has no free range
    /// of that size.
    #[doc(alias = "cuMemAddressReserve")]
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        self.reserve_up_to(bytes, bytes)
    }

    /// Creates at least `bytes` of physical memory, with arbitrary contents. Where the device or
    /// its [budget](crate::MemoryBudget) has no room, this makes room, which may block.
    ///
    /// # Errors
    ///
    /// Fails with [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if there is not enough memory.
    #[doc(alias = "cuMemCreate")]
    pub fn create(&self, bytes: usize) -> Result<PhysicalMemory> {
        self.create_for(Holder::Direct, bytes)
    }

    /// Reserves addresses for `wanted` bytes, or for as few as `min` if the process is short of
    /// address space.
    pub(super) fn reserve_up_to(&self, min: usize, wanted: usize) -> Result<Reservation> {
        let pages = self.pages().clone();
        let min = self.round_to_pages(min)?;
        let range = pages
            .reserve(min as u64, wanted.min(isize::MAX as usize) as u64)
            .map_err(|error| error.context(format!("reserving {min} addresses")))?;
        let size = (range.end - range.start) as usize;
        Ok(Reservation(Arc::new(Addresses { pages, start: range.start, size })))
    }

    /// As [`create`](Self::create), for memory that counts as that of `holder`.
    pub(super) fn create_for(&self, holder: Holder, bytes: usize) -> Result<PhysicalMemory> {
        let size = self.round_to_pages(bytes)?;
        let create = || self.create_if_there_is_room(holder, size);
        match self.kind() {
            MemoryKind::Device => allocate_with_room(self.pages().device(), size, create),
            _ => create(),
        }
    }

    /// As [`create_for`](Self::create_for), but makes no room. `size` must be whole pages.
    pub(super) fn create_if_there_is_room(
        &self,
        holder: Holder,
        size: usize,
    ) -> Result<PhysicalMemory> {
        let pages = self.pages().clone();
        let (handle, held) = pages
            .create(holder, size as u64)
            .map_err(|error| error.context(format!("creating {size} bytes of {}", self.kind())))?;
        Ok(PhysicalMemory { pages, handle, size, held: held.map(Arc::new) })
    }
}

impl Reservation {
    /// The first address of the range.
    pub fn address(&self) -> u64 {
        self.0.start
    }

    /// The size of the range in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Maps all of `memory` at `offset`. The same memory can be mapped elsewhere too. Does not wait
    /// for any queued work.
    ///
    /// # Errors
    ///
    /// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `offset` is not a whole
    /// number of pages, or if the memory would extend past the end or overlap another mapping.
    #[doc(alias = "cuMemMap", alias = "cuMemSetAccess")]
    pub fn map(&self, offset: usize, memory: &PhysicalMemory) -> Result<Mapping> {
        Ok(self.map_all(offset, [memory])?.remove(0))
    }

    /// Maps `pieces` one after another, starting at `offset`. They must all come from one source,
    /// because one call grants access to all of them.
    pub(crate) fn map_all<'a>(
        &self,
        offset: usize,
        pieces: impl IntoIterator<Item = &'a PhysicalMemory>,
    ) -> Result<Vec<Mapping>> {
        let mut mappings = Vec::new();
        let mut end = offset;
        for piece in pieces {
            let mapping = self.map_without_access(end, piece).map_err(|error| {
                error.context(format!("mapping {} bytes at offset {end} of {self:?}", piece.size))
            })?;
            mappings.push(mapping);
            end += piece.size;
        }
        if let Some(first) = mappings.first() {
            // SAFETY: the range consists of the mappings that were just made.
            unsafe { first.pages.grant(first.address, (end - offset) as u64) }?;
        }
        Ok(mappings)
    }

    fn map_without_access(&self, offset: usize, memory: &PhysicalMemory) -> Result<Mapping> {
        let &PhysicalMemory { ref pages, handle, size, ref held } = memory;
        let page_size = pages.size();
        if !(offset as u64).is_multiple_of(page_size) {
            return Err(invalid(format!("the offset is not a multiple of {page_size} bytes")));
        }
        if size == 0 || size > self.size().saturating_sub(offset) {
            return Err(invalid("the memory is empty, or extends past the reservation's end"));
        }
        let address = self.address() + offset as u64;
        // SAFETY: `memory` owns the handle, and the range lies in this reservation. The driver
        // rejects a range that is already mapped.
        unsafe { pages.map(address, size as u64, handle) }?;
        let held = held.clone();
        Ok(Mapping { reservation: self.clone(), pages: pages.clone(), address, size, held })
    }
}

impl PhysicalMemory {
    /// The size of the memory in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Mapping {
    /// The first address of the mapping.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size of the mapping in bytes.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        let Self { start, size, .. } = *self;
        let pages = self.pages.clone();
        // SAFETY: the range is a whole reservation. Nothing is mapped in it, because each mapping
        // keeps its reservation alive until it has been unmapped.
        clean_up(move || unsafe { pages.unreserve(start, size as u64) });
    }
}

impl Drop for PhysicalMemory {
    fn drop(&mut self) {
        let handle = self.handle;
        let pages = self.pages.clone();
        let held = self.held.take();
        clean_up(move || {
            // SAFETY: `self` was the only owner of the handle.
            unsafe { pages.release(handle) };
            drop(held);
        });
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let Self { address, size, .. } = *self;
        let reservation = self.reservation.clone();
        let pages = self.pages.clone();
        let held = self.held.take();
        clean_up(move || {
            // SAFETY: the range is a whole mapping. Whoever queued work on it promised to keep the
            // mapping until that work had finished.
            if unsafe { pages.unmap(address, size as u64) }.is_err() {
                // The range is still mapped, so its addresses and its memory are lost.
                mem::forget((reservation, held));
            }
        });
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a reservation of {} bytes at {:#x}", self.size(), self.address())
    }
}

impl fmt::Debug for PhysicalMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of physical memory for {:?}", self.size, self.pages.device())
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a mapping of {} bytes at {:#x}", self.size, self.address)
    }
}
