//! A backing that maps the device's memory itself.
//!
//! Chunks are mapped side by side, so free memory merges across them. A spare chunk can also be
//! moved to the address where a large block needs it. Live data never moves.
//!
//! `chunks.rs` defines *chunk* and *gap*, and `pool/mod.rs` defines *shard*, *spare* and *ready*.

use std::cmp::Reverse;

use cuda_driver::Pending;
use cuda_sys::{Error, ErrorKind, Result, ShortageKind};

use super::chunks::{Chunks, MAX_CHUNK_SIZE, Source};
use super::request::{Outcome, Refusal, Request};
use crate::budget::{Holder, account_of};
use crate::pages::Pages;
use crate::pool::heap::Range;
use crate::pool::shards::{Fragment, ReadinessQuery, Span, StateGuard, is_small, work_on};

/// A reservation is this many times the pool's limit, because moving a chunk takes new addresses.
/// It is capped at the size of the device's memory.
const RESERVATION_PER_LIMIT: u64 = 4;

pub(crate) struct Mapped {
    pub(super) chunks: Chunks,
    /// The size of the device's memory.
    pub(crate) device_size: u64,
}

/// The place for a new block: it starts in the spare memory before a gap, and goes on into the gap.
pub(crate) struct Site {
    /// It is `None` if no gap is large enough, so that addresses have to be reserved first.
    gap: Option<Range>,
    /// The spare memory that ends where the gap starts, if there is any.
    pub(crate) head: Option<Span>,
    /// How many bytes the block needs beyond its head.
    pub(crate) missing: u64,
}

/// How much new memory to map, and in what chunks.
#[derive(Clone, Copy)]
pub(crate) struct Growth {
    /// The bytes that are needed. If this is 0, no new memory is mapped.
    pub(crate) min: u64,
    /// The end of the new memory is rounded up to a multiple of this, as far as there is room.
    pub(crate) step: u64,
    pub(crate) max_chunk_size: u64,
}

/// A spare chunk that has been taken out of its shards in order to be moved.
struct MovingChunk {
    range: Range,
    fragments: Vec<Fragment>,
}

/// A chunk that is about to be mapped.
struct PlannedChunk {
    source: Source,
    /// How many of its bytes the pool may use. A limit need not be a whole number of pages, so the
    /// pool may have a chunk that it uses only in part.
    usable: u64,
}

struct MapError {
    error: Error,
    /// If the device is out of memory, it lacks at least this many bytes.
    lacking: u64,
}

impl From<Error> for MapError {
    fn from(error: Error) -> Self {
        Self { error, lacking: 0 }
    }
}

impl Mapped {
    pub(crate) fn new(pages: Pages, holder: Holder) -> Self {
        let device_size = pages.device().properties().total_memory as u64;
        Self { chunks: Chunks::new(pages, holder), device_size }
    }

    pub(crate) fn page_size(&self) -> u64 {
        self.chunks.pages.size()
    }

    /// Returns how many bytes of whole pages fit under the limit of the device's budget.
    pub(crate) fn room_in_budget(&self) -> u64 {
        account_of(self.chunks.pages.device()).room() as u64 / self.page_size() * self.page_size()
    }

    /// Rounds `bytes` down to a size that a chunk can have: a power of two, and at least a page.
    pub(crate) fn chunk_size(&self, bytes: u64) -> u64 {
        (1 << bytes.clamp(1, MAX_CHUNK_SIZE).ilog2()).max(self.page_size())
    }

    /// Returns the site at which a block of `size` bytes misses the fewest bytes. Its head has only
    /// memory that `query` finds ready. With `keeps_apart`, it lies among the addresses that were
    /// reserved for blocks of its kind: small ones, or the others.
    pub(crate) fn best_site(
        &self,
        state: &mut StateGuard,
        size: u64,
        keeps_apart: bool,
        query: &mut ReadinessQuery,
    ) -> Result<Site> {
        // Chunks move whole, so the last one may reach almost its full size past the block.
        let slack = state.largest_unit().max(1).next_multiple_of(self.page_size());
        let mut best = Site { gap: None, head: None, missing: size };
        for (gap, is_for_small_blocks) in self.chunks.gaps() {
            if keeps_apart && is_for_small_blocks != is_small(size) {
                continue;
            }
            let head = state.ready_span_ending_at(gap.start, query)?;
            let missing = size.saturating_sub(head.as_ref().map_or(0, Span::size));
            let fits = missing + slack <= gap.end - gap.start;
            if fits && (best.gap.is_none() || missing < best.missing) {
                best = Site { gap: Some(gap), head, missing };
            }
        }
        Ok(best)
    }

    /// Allocates the requested block at `site`. The block is made of the site's head, the spare
    /// chunks `to_move` and new memory. What is left over goes to the request's shard.
    pub(crate) fn allocate_at(
        &mut self,
        state: &mut StateGuard,
        request: &Request,
        site: Site,
        to_move: &[Span],
        growth: Growth,
    ) -> Result<Outcome> {
        let head = site.head.as_ref().map_or_else(Vec::new, |head| state.extract(head));
        let mut moving = Vec::new();
        for chunk in to_move.iter().rev() {
            moving
                .push(MovingChunk { range: chunk.range.clone(), fragments: state.extract(chunk) });
        }

        let room = state.room();
        let reservation = state.limit.saturating_mul(RESERVATION_PER_LIMIT).min(self.device_size);
        let mapped = state.unlocked(|| {
            let gap = match site.gap {
                Some(gap) => Ok(gap),
                None => self.chunks.reserve(
                    site.missing + MAX_CHUNK_SIZE,
                    reservation,
                    is_small(request.size),
                ),
            };
            gap.map_err(MapError::from)
                .and_then(|gap| self.map(gap, &moving, growth, room))
                .inspect_err(|_| self.chunks.free_unused_reservations())
        });
        let units = match mapped {
            Ok(units) => units,
            Err(MapError { error, lacking }) => {
                state.restore(head);
                state.restore(moving.into_iter().flat_map(|chunk| chunk.fragments));
                if error.kind() != ErrorKind::OutOfMemory {
                    return Err(error);
                }
                let kind = error.shortage().map_or(ShortageKind::Device, |shortage| shortage.kind);
                return Ok(Err(Refusal::NoPages { kind, lacking: lacking.max(self.page_size()) }));
            }
        };

        let work = work_on(head.iter().chain(moving.iter().flat_map(|chunk| &chunk.fragments)));
        for MovingChunk { range, fragments } in &moving {
            state.remove_unit(range);
            state.remapped += range.end - range.start;
            // SAFETY: no live block lies in the chunk, and its fragments carry all the work on it.
            unsafe { self.chunks.retire_mapping(range.start, work_on(fragments)) };
        }
        for unit in &units {
            state.add_unit(unit);
        }

        let head_range = site.head.as_ref().map(|head| &head.range);
        let start = head_range.or(units.first()).expect("the block has memory").start;
        let end = units.last().or(head_range).expect("the block has memory").end;
        let block = start..start + request.size;
        if block.end < end {
            let rest_is_new = moving.is_empty() && site.missing > 0;
            let work_on_rest = if rest_is_new { Pending::default() } else { work.clone() };
            state.add_spare(request.shard, block.end..end, work_on_rest);
        }
        Ok(Ok(state.add_block(request.shard, block, work)))
    }

    /// Maps the moving chunks and new memory at the start of `gap`. The pool may use `room` bytes
    /// of new memory at most. Returns the usable range of each chunk, in ascending order.
    fn map(
        &mut self,
        gap: Range,
        moving: &[MovingChunk],
        growth: Growth,
        room: u64,
    ) -> Result<Vec<Range>, MapError> {
        self.chunks.unmap_old_mappings()?;

        // Whole chunks come first, the largest first, which keeps them aligned. A chunk that is
        // used only in part comes last, so that its unusable part does not cut the block in two.
        let moved = moving.iter().map(|MovingChunk { range, .. }| PlannedChunk {
            source: Source::Moved { from: range.start },
            usable: range.end - range.start,
        });
        let (mut plan, partly_used): (Vec<_>, Vec<_>) =
            moved.partition(|chunk| chunk.usable % self.page_size() == 0);
        plan.sort_by_key(|chunk| Reverse(chunk.usable));
        if growth.min > 0 {
            let start = gap.start + plan.iter().map(|chunk| chunk.usable).sum::<u64>();
            plan.extend(self.plan_new_chunks(start..gap.end, growth, room)?);
        }
        plan.extend(partly_used);
        let is_whole = |chunk: &PlannedChunk| chunk.usable == self.chunks.size_of(chunk.source);
        assert!(plan.iter().rev().skip(1).all(is_whole), "the limit cuts only one chunk short");
        if plan.is_empty() {
            return Ok(Vec::new());
        }

        let mut units = Vec::new();
        let mut address = gap.start;
        for chunk in &plan {
            units.push(address..address + chunk.usable);
            address += self.chunks.size_of(chunk.source);
        }
        let sources = Vec::from_iter(plan.iter().map(|chunk| chunk.source));
        let mut created = 0;
        if let Err(error) = self.chunks.map(gap.start, &sources, &mut created) {
            // The device may have had almost enough for the chunk that failed.
            let lacking = growth.min.saturating_sub(created + growth.max_chunk_size);
            return Err(MapError { error, lacking });
        }
        Ok(units)
    }

    /// Divides new memory at the start of `gap` into chunks, of which `room` bytes at most are
    /// usable.
    fn plan_new_chunks(&self, gap: Range, growth: Growth, room: u64) -> Result<Vec<PlannedChunk>> {
        let page = self.page_size();
        let min = growth.min.next_multiple_of(page);
        // The driver's figure is only an estimate, so it limits the rounding up but never `min`.
        let free = self.chunks.pages.device().free_memory()? as u64 / page * page;
        let free = free.min(self.room_in_budget()).max(min);
        let usable_end = gap.start.saturating_add(room);
        let wanted_end = (gap.start + min).next_multiple_of(growth.step);
        let end = wanted_end.min(gap.end).min(gap.start + free).min(usable_end);
        let end = end.next_multiple_of(page);

        let mut plan = Vec::new();
        let mut address = gap.start;
        while address < end {
            // Each chunk is aligned to its size, so that it needs few entries in the page table.
            let alignment = 1 << address.trailing_zeros();
            let size = self.chunk_size((end - address).min(alignment).min(growth.max_chunk_size));
            let usable = size.min(usable_end - address);
            plan.push(PlannedChunk { source: Source::New { size }, usable });
            address += size;
        }
        Ok(plan)
    }

    /// Frees spare chunks.
    ///
    /// # Safety
    ///
    /// All work on the chunks must have finished.
    pub(super) unsafe fn release(&mut self, state: &mut StateGuard, units: &[Span]) -> Result<()> {
        for unit in units.iter().rev() {
            state.extract(unit);
            state.remove_unit(&unit.range);
        }
        state.unlocked(|| {
            for unit in units {
                // SAFETY: no shard has the chunk any more, and the caller saw its work finish.
                unsafe { self.chunks.free(unit.range.start) };
            }
            let result = self.chunks.unmap_old_mappings();
            self.chunks.free_unused_reservations();
            result
        })
    }
}
