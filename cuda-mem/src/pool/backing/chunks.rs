//! The pool's physical memory and its mappings. This is the part that calls the driver.

use rustc_hash::FxHashMap;

use super::addresses::Addresses;
use crate::ext::{self, Pages};
use crate::pool::ordering::merged;
use crate::pool::placement::Range;
use crate::{ErrorKind, Pending, Result};

pub(super) const LARGEST_CHUNK: u64 = crate::virtual_memory::FAST_CHUNK as u64;

#[derive(Clone, Copy)]
pub(super) struct Chunk {
    handle: u64,
    pub(super) size: u64,
}

/// What a new mapping is made of.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// New memory of this size.
    New(u64),
    /// The chunk that is at this address.
    Moved(u64),
}

/// Dropping it leaks what it has.
pub(super) struct Chunks {
    pub(super) pages: Pages,
    pub(super) addresses: Addresses,
    /// By address.
    chunks: FxHashMap<u64, Chunk>,
    /// Where chunks were before they moved, each with the work that may still use that address.
    stale: Vec<(Range, Pending)>,
}

impl Chunks {
    pub(super) fn new(pages: Pages) -> Self {
        Self { pages, addresses: Addresses::default(), chunks: FxHashMap::default(), stale: vec![] }
    }

    pub(super) fn size_of(&self, part: Part) -> u64 {
        match part {
            Part::New(size) => size,
            Part::Moved(from) => self.chunks[&from].size,
        }
    }

    /// Reserves `wanted` addresses, or as few as `least` if the process is short of them.
    pub(super) fn reserve(&mut self, least: u64, wanted: u64) -> Result<Range> {
        let page = self.pages.size();
        let size = wanted.max(least).next_multiple_of(page);
        // A page is left over, so that no block can reach into another reservation.
        let start = match self.pages.reserve(size + page, LARGEST_CHUNK.max(page)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory && wanted > least => {
                return self.reserve(least, wanted / 4);
            }
            start => start?,
        };
        self.addresses.add_reservation(start..start + size);
        Ok(start..start + size)
    }

    /// Maps `parts` one after another into the gap at `start`. If that fails, nothing has changed.
    /// A moved chunk is at both addresses until its old one is [left](Self::leave).
    ///
    /// `created` counts the new bytes that the driver gave, also if it then ran out.
    pub(super) fn map(&mut self, start: u64, parts: &[Part], created: &mut u64) -> Result<()> {
        let (mut end, mut mapped) = (start, Vec::new());
        let outcome = parts.iter().try_for_each(|&part| {
            let chunk = self.map_one(end, part)?;
            mapped.push((end, chunk));
            *created += if let Part::New(size) = part { size } else { 0 };
            end += chunk.size;
            Ok(())
        });
        // SAFETY: those are the mappings that were just made.
        let outcome = outcome.and_then(|()| unsafe { self.pages.grant(start, end - start) });
        for (&part, (address, chunk)) in parts.iter().zip(mapped) {
            self.addresses.occupy(&(address..address + chunk.size));
            if outcome.is_ok() {
                self.chunks.insert(address, chunk);
            } else {
                // SAFETY: nobody has been told of the address.
                unsafe { self.unmap(address..address + chunk.size) };
                self.discard(part, chunk);
            }
        }
        outcome
    }

    fn map_one(&self, address: u64, part: Part) -> Result<Chunk> {
        let chunk = match part {
            Part::New(size) => Chunk { handle: self.pages.create(size)?, size },
            Part::Moved(from) => self.chunks[&from],
        };
        // SAFETY: the handle is ours, and the range lies in a gap of ours.
        let mapped = unsafe { self.pages.map(address, chunk.size, chunk.handle) };
        mapped.map(|()| chunk).inspect_err(|_| self.discard(part, chunk))
    }

    fn discard(&self, part: Part, chunk: Chunk) {
        if let Part::New(_) = part {
            // SAFETY: the handle was just created, and is kept nowhere.
            unsafe { self.pages.release(chunk.handle) };
        }
    }

    /// Gives up the old address of a chunk that has moved.
    ///
    /// # Safety
    ///
    /// Only `pending` may still use that address.
    pub(super) unsafe fn leave(&mut self, address: u64, pending: Pending) {
        let chunk = self.chunks.remove(&address).expect("a chunk is there");
        self.stale.push((address..address + chunk.size, pending));
    }

    /// Frees a chunk.
    ///
    /// # Safety
    ///
    /// All work on it at this address must have finished, and no more may come.
    pub(super) unsafe fn free(&mut self, address: u64) {
        let chunk = self.chunks.remove(&address).expect("a chunk is there");
        // SAFETY: the caller vouches for the mapping. The handle is kept nowhere else, and stale
        // mappings keep their memory without it.
        unsafe {
            self.unmap(address..address + chunk.size);
            self.pages.release(chunk.handle);
        }
    }

    pub(super) fn stale_work(&self) -> Pending {
        merged(self.stale.iter().map(|(_, pending)| pending.clone()))
    }

    /// Unmaps the old addresses whose work has finished, so that they can be used again.
    pub(super) fn sweep(&mut self) -> Result<()> {
        for at in (0..self.stale.len()).rev() {
            if ext::probe(&self.stale[at].1, 0)? {
                let (range, _) = self.stale.swap_remove(at);
                // SAFETY: its last work has finished.
                unsafe { self.unmap(range) };
            }
        }
        Ok(())
    }

    pub(super) fn unreserve_unused(&mut self) {
        for range in self.addresses.take_unused() {
            // SAFETY: this is what `reserve` reserved, and nothing is mapped in it.
            unsafe {
                self.pages.unreserve(range.start, range.end - range.start + self.pages.size())
            };
        }
    }

    /// If it fails, the mapping leaks and its addresses stay occupied.
    ///
    /// # Safety
    ///
    /// `range` must be one mapping, which no unfinished work uses.
    unsafe fn unmap(&mut self, range: Range) {
        // SAFETY: as the caller promises.
        if unsafe { self.pages.unmap(range.start, range.end - range.start) }.is_ok() {
            self.addresses.vacate(&range);
        }
    }
}
