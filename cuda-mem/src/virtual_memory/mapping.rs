//! Handles that own addresses, physical memory, and mappings of one to the other.

use std::sync::Arc;
use std::{fmt, mem};

use cuda_driver::ext::base::invalid;
use cuda_driver::{Result, ext};

use super::{FAST_CHUNK, VirtualMemory};
use crate::pages::Pages;

/// A range of addresses, which takes no memory. It is freed when it and its mappings are gone.
/// Clones are the same range.
#[derive(Clone)]
#[doc(alias = "cuMemAddressFree")]
pub struct Reservation(Arc<Addresses>);

struct Addresses {
    pages: Pages,
    start: u64,
    size: usize,
}

/// Memory with no address yet. It is freed when it and its mappings are gone.
#[doc(alias = "cuMemRelease")]
pub struct PhysicalMemory {
    pub(crate) pages: Pages,
    pub(crate) handle: u64,
    pub(crate) size: usize,
}

/// Physical memory at an address, which its device can read and write, and the host too if it is
/// the host's.
///
/// Dropping it unmaps at once. To queue work on it, hand it to
/// [`OwnedSlice::borrow_raw`](cuda_driver::OwnedSlice::borrow_raw), which keeps it for that work.
#[doc(alias = "cuMemUnmap")]
pub struct Mapping {
    reservation: Reservation,
    /// Those of the memory, which may be another device's than the reservation.
    pages: Pages,
    address: u64,
    size: usize,
}

impl VirtualMemory {
    /// Reserves at least `bytes` addresses.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) if the process lacks so many.
    #[doc(alias = "cuMemAddressReserve")]
    pub fn reserve(&self, bytes: usize) -> Result<Reservation> {
        let size = self.whole_pages(bytes)?;
        let start = (self.0.reserve(size as u64, self.0.size().max(FAST_CHUNK as u64)))
            .map_err(|error| error.context(format!("reserving {size} addresses")))?;
        Ok(Reservation(Arc::new(Addresses { pages: self.0.clone(), start, size })))
    }

    /// Creates at least `bytes` of memory. Their values are arbitrary.
    ///
    /// # Errors
    ///
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory).
    #[doc(alias = "cuMemCreate")]
    pub fn create(&self, bytes: usize) -> Result<PhysicalMemory> {
        let size = self.whole_pages(bytes)?;
        let handle = (self.0.create(size as u64))
            .map_err(|error| error.context(format!("creating {size} bytes of {}", self.kind())))?;
        Ok(PhysicalMemory { pages: self.0.clone(), handle, size })
    }
}

impl Reservation {
    /// Its first address.
    pub fn address(&self) -> u64 {
        self.0.start
    }

    /// How many addresses it has.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Maps all of `memory` at `offset`. It can be mapped elsewhere too. Does not wait for any
    /// work.
    ///
    /// # Errors
    ///
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `offset` is not a whole number of
    /// pages, or the memory would reach past the end or into another mapping.
    #[doc(alias = "cuMemMap", alias = "cuMemSetAccess")]
    pub fn map(&self, offset: usize, memory: &PhysicalMemory) -> Result<Mapping> {
        Ok(self.map_all(offset, [memory])?.remove(0))
    }

    /// Maps `pieces`, which are of one source, one after another from `offset`.
    pub(crate) fn map_all<'a>(
        &self,
        offset: usize,
        pieces: impl IntoIterator<Item = &'a PhysicalMemory>,
    ) -> Result<Vec<Mapping>> {
        let (mut end, mut mappings, mut source) = (offset, Vec::new(), None);
        for piece in pieces {
            let doing = || format!("mapping {} bytes at offset {end} of {self:?}", piece.size);
            mappings.push(self.map_one(end, piece).map_err(|error| error.context(doing()))?);
            (end, source) = (end + piece.size, Some(&piece.pages));
        }
        // SAFETY: those are the mappings that were just made.
        let grant =
            |pages: &Pages| unsafe { pages.grant(mappings[0].address, (end - offset) as u64) };
        source.map_or(Ok(()), grant).map(|()| mappings)
    }

    /// Nothing can reach the mapping yet.
    fn map_one(&self, offset: usize, memory: &PhysicalMemory) -> Result<Mapping> {
        let &PhysicalMemory { ref pages, handle, size } = memory;
        if !(offset as u64).is_multiple_of(pages.size())
            || size == 0
            || size > self.size().saturating_sub(offset)
        {
            return Err(invalid(format!(
                "that is no range of its pages of {} bytes",
                pages.size()
            )));
        }
        let address = self.address() + offset as u64;
        // SAFETY: the handle and the range are ours, and the driver refuses a range that is mapped.
        unsafe { pages.map(address, size as u64, handle) }?;
        Ok(Mapping { reservation: self.clone(), pages: pages.clone(), address, size })
    }
}

impl PhysicalMemory {
    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Mapping {
    /// Its first address.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Addresses {
    fn drop(&mut self) {
        let (pages, start, size) = (self.pages.clone(), self.start, self.size as u64);
        // SAFETY: it is a whole reservation, and each mapping kept it until it was unmapped.
        ext::base::clean_up(move || unsafe { pages.unreserve(start, size) });
    }
}

impl Drop for PhysicalMemory {
    fn drop(&mut self) {
        let (pages, handle) = (self.pages.clone(), self.handle);
        // SAFETY: the handle is this one's alone.
        ext::base::clean_up(move || unsafe { pages.release(handle) });
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (reservation, pages, address, size) =
            (self.reservation.clone(), self.pages.clone(), self.address, self.size as u64);
        ext::base::clean_up(move || {
            // SAFETY: it is a whole mapping. Whoever queued work on it promised to keep it so long.
            if unsafe { pages.unmap(address, size) }.is_err() {
                mem::forget(reservation);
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
