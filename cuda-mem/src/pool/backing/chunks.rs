//! The physical memory, reserved addresses and mappings of a pool that maps its own memory.
//!
//! A *chunk* is one physical allocation, which is mapped as a whole. A *gap* is a range of reserved
//! addresses at which nothing is mapped.

use std::mem;

use cuda_driver::{Pending, ext};
use cuda_sys::Result;
use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use crate::budget::{HeldBytes, Holder, account_of};
use crate::pages::{FAST_CHUNK, Pages};
use crate::pool::heap::Range;
use crate::pool::shards::merge_work;

pub(crate) const MAX_CHUNK_SIZE: u64 = FAST_CHUNK as u64;

#[derive(Clone, Copy)]
struct Chunk {
    handle: u64,
    size: u64,
}

/// Where a chunk of a new mapping comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    /// It is new memory of this size.
    New { size: u64 },
    /// It is the chunk that is now mapped at this address.
    Moved { from: u64 },
}

struct Reservation {
    range: Range,
    /// Whether it was reserved for small blocks. Chunks that are mapped for those would otherwise
    /// keep the larger blocks' memory from being extended.
    is_for_small_blocks: bool,
}

/// Dropping this leaks whatever it still has.
pub(super) struct Chunks {
    pub(super) pages: Pages,
    /// Whose the chunks are in the device's budget.
    holder: Holder,
    /// No two reservations touch, so a gap lies within one of them.
    reservations: Vec<Reservation>,
    gaps: RangeSet<u64>,
    /// The mapped chunks, by address.
    chunks: FxHashMap<u64, Chunk>,
    /// The old mappings of chunks that have moved, each with the work that may still be using it.
    old_mappings: Vec<(Range, Pending)>,
}

impl Chunks {
    pub(super) fn new(pages: Pages, holder: Holder) -> Self {
        Self {
            pages,
            holder,
            reservations: Vec::new(),
            gaps: RangeSet::new(),
            chunks: FxHashMap::default(),
            old_mappings: Vec::new(),
        }
    }

    /// Iterates over the gaps, each with whether it was reserved for small blocks.
    pub(super) fn gaps(&self) -> impl Iterator<Item = (Range, bool)> {
        self.reservations.iter().flat_map(|Reservation { range, is_for_small_blocks }| {
            self.gaps.overlapping(range).map(|gap| (gap.clone(), *is_for_small_blocks))
        })
    }

    pub(super) fn size_of(&self, source: Source) -> u64 {
        match source {
            Source::New { size } => size,
            Source::Moved { from } => self.chunks[&from].size,
        }
    }

    /// Reserves `wanted` addresses, or as few as `min` if the process is short of address space.
    /// Returns the new gap.
    pub(super) fn reserve(
        &mut self,
        min: u64,
        wanted: u64,
        is_for_small_blocks: bool,
    ) -> Result<Range> {
        let page = self.pages.size();
        // One more page is reserved and never used, so that no block can span two reservations.
        let reserved = self.pages.reserve(min + page, wanted + page)?;
        let range = reserved.start..reserved.end - page;
        self.reservations.push(Reservation { range: range.clone(), is_for_small_blocks });
        self.gaps.insert(range.clone());
        Ok(range)
    }

    /// Frees the reservations in which nothing is mapped.
    pub(super) fn free_unused_reservations(&mut self) {
        self.reservations.retain(|Reservation { range, .. }| {
            let is_unused = self.gaps.get(&range.start) == Some(range);
            if is_unused {
                self.gaps.remove(range.clone());
                let reserved = range.end - range.start + self.pages.size();
                // SAFETY: this is exactly what `reserve` reserved, and all of it is a gap.
                unsafe { self.pages.unreserve(range.start, reserved) };
            }
            !is_unused
        });
    }

    /// Maps chunks one after another from `start`, which must begin a gap that is large enough. If
    /// that fails, nothing has changed. A moved chunk is mapped at both of its addresses until
    /// [`retire_mapping`](Self::retire_mapping) gives up the old one.
    ///
    /// Adds the bytes of new memory that the driver gave to `created`, even if a later call failed.
    pub(super) fn map(&mut self, start: u64, sources: &[Source], created: &mut u64) -> Result<()> {
        let mut mapped = Vec::new();
        let mut end = start;
        let mut map_all = || {
            for &source in sources {
                let chunk = self.map_one(end, source)?;
                mapped.push((end, chunk));
                end += chunk.size;
                if let Source::New { size } = source {
                    *created += size;
                }
            }
            // SAFETY: the range consists of the mappings that were just made.
            unsafe { self.pages.grant(start, end - start) }
        };
        let result = map_all();
        for (&source, (address, chunk)) in sources.iter().zip(mapped) {
            let range = address..address + chunk.size;
            self.gaps.remove(range.clone());
            if result.is_ok() {
                self.chunks.insert(address, chunk);
            } else {
                // SAFETY: the mapping was just made, and its address has not been handed out.
                unsafe { self.unmap(range) };
                self.release_if_new(source, chunk);
            }
        }
        result
    }

    fn map_one(&self, address: u64, source: Source) -> Result<Chunk> {
        let chunk = match source {
            Source::New { size } => {
                let (handle, held) = self.pages.create(self.holder, size)?;
                // `release` recovers it.
                mem::forget(held);
                Chunk { handle, size }
            }
            Source::Moved { from } => self.chunks[&from],
        };
        // SAFETY: this pool owns the handle, and the range lies in one of its gaps.
        if let Err(error) = unsafe { self.pages.map(address, chunk.size, chunk.handle) } {
            self.release_if_new(source, chunk);
            return Err(error);
        }
        Ok(chunk)
    }

    /// Undoes the creation of a chunk for a mapping that has failed.
    fn release_if_new(&self, source: Source, chunk: Chunk) {
        if let Source::New { .. } = source {
            // SAFETY: the handle was just created, and is not stored anywhere.
            unsafe { self.release(chunk) };
        }
    }

    /// Gives up a chunk's handle, and its place in the budget.
    ///
    /// # Safety
    ///
    /// The chunk must not be used again.
    unsafe fn release(&self, Chunk { handle, size }: Chunk) {
        // SAFETY: this pool owns the handle, and the caller does not use it again.
        unsafe { self.pages.release(handle) };
        drop(HeldBytes::recover(account_of(self.pages.device()), self.holder, size as usize));
    }

    /// Gives up the old address of a chunk that has moved. It is unmapped once `pending` has
    /// finished.
    ///
    /// # Safety
    ///
    /// No work other than `pending` may use that address again.
    pub(super) unsafe fn retire_mapping(&mut self, address: u64, pending: Pending) {
        let chunk = self.chunks.remove(&address).expect("a chunk is mapped at this address");
        self.old_mappings.push((address..address + chunk.size, pending));
    }

    pub(super) fn work_on_old_mappings(&self) -> Pending {
        merge_work(self.old_mappings.iter().map(|(_, pending)| pending.clone()))
    }

    /// Unmaps the old mappings whose work has finished, so that their addresses can be used again.
    pub(super) fn unmap_old_mappings(&mut self) -> Result<()> {
        for index in (0..self.old_mappings.len()).rev() {
            if ext::ordering::probe(&self.old_mappings[index].1, 0)? {
                let (range, _) = self.old_mappings.swap_remove(index);
                // SAFETY: the range is one mapping, and the last work that could use it has
                // finished.
                unsafe { self.unmap(range) };
            }
        }
        Ok(())
    }

    /// Unmaps and frees the chunk at `address`.
    ///
    /// # Safety
    ///
    /// All work on the chunk at this address must have finished, and no more may be queued.
    pub(super) unsafe fn free(&mut self, address: u64) {
        let chunk = self.chunks.remove(&address).expect("a chunk is mapped at this address");
        // SAFETY: the caller promises that the mapping is unused. The handle is stored nowhere
        // else, and the driver keeps the memory alive for any old mapping without it.
        unsafe {
            self.unmap(address..address + chunk.size);
            self.release(chunk);
        }
    }

    /// Turns a mapping into a gap. If the driver fails, the mapping and its addresses leak.
    ///
    /// # Safety
    ///
    /// `range` must be exactly one mapping, and no unfinished work may use it.
    unsafe fn unmap(&mut self, range: Range) {
        // SAFETY: the caller promises that this is one whole mapping with no unfinished work.
        if unsafe { self.pages.unmap(range.start, range.end - range.start) }.is_ok() {
            self.gaps.insert(range);
        }
    }
}
