//! Memory that the pool maps itself, so that all its free space merges, and free chunks can move to
//! where a large block needs them. Live data never moves.

use std::cmp::Reverse;

use super::chunks::{Chunks, LARGEST_CHUNK, Part};
use super::{Backing, Request, Supply};
use crate::ext::Pages;
use crate::pool::ordering::{Books, Fragment, Inquiry, Window, work_on};
use crate::pool::placement::Range;
use crate::{ErrorKind, Pending, Result};

/// The pool grows in steps of at most this part of its size.
const STEP_PART: u64 = 8;
/// A chunk is at most this part of the limit: one live byte keeps it from moving.
const CHUNK_PART: u64 = 256;
/// A reservation has room for this many times the limit, since moving a chunk takes new addresses.
const RESERVED_LIMITS: u64 = 4;

pub(crate) struct Mapped {
    chunks: Chunks,
    /// The device's memory.
    total: u64,
}

/// Where a new block is to go: in the spare memory before a gap, and on into that.
struct Site {
    /// None if addresses have to be reserved first.
    gap: Option<Range>,
    head: Option<Window>,
    /// The bytes that the head lacks.
    need: u64,
}

/// A spare chunk that has been taken out of the books.
struct Moving {
    range: Range,
    fragments: Vec<Fragment>,
}

/// How much new memory a mapping gets.
#[derive(Clone, Copy)]
struct Growth {
    least: u64,
    /// Its end is rounded up to a multiple of this, if there is room.
    step: u64,
    /// Under the limit. That need not be whole pages, so a pool can have one chunk that it uses
    /// only in part, which always comes last.
    room: u64,
    largest_chunk: u64,
}

impl Mapped {
    pub(crate) fn new(pages: Pages) -> Self {
        let total = pages.device().properties().total_memory as u64;
        Self { chunks: Chunks::new(pages), total }
    }

    /// The greatest power of two up to `bytes` that a chunk can have.
    fn chunk_size(&self, bytes: u64) -> u64 {
        (1 << bytes.clamp(1, LARGEST_CHUNK).ilog2()).max(self.chunks.pages.size())
    }

    fn growth(&self, books: &Books, least: u64) -> Growth {
        let largest_chunk = self.chunk_size(books.limit / CHUNK_PART);
        let step = self.chunk_size((books.held + least) / STEP_PART).min(largest_chunk);
        Growth { least, step, room: books.room(), largest_chunk }
    }

    /// The site that needs the least, among those with `slack` to spare.
    fn site(
        &self,
        books: &mut Books,
        size: u64,
        slack: u64,
        mut inquiry: Option<&mut Inquiry>,
    ) -> Result<Site> {
        let mut best = Site { gap: None, head: None, need: size };
        for gap in self.chunks.addresses.gaps() {
            let head = books.ending_at(gap.start, inquiry.as_deref_mut())?;
            let need = size.saturating_sub(head.as_ref().map_or(0, Window::size));
            if need.max(1) + slack <= gap.end - gap.start
                && (need < best.need || best.gap.is_none())
            {
                best = Site { gap: Some(gap), head, need };
            }
        }
        Ok(best)
    }

    /// Makes a block of the site's head, the chunks `moved`, and new memory.
    fn build(
        &mut self,
        books: &mut Books,
        request: &Request,
        site: Site,
        moved: &[Window],
        growth: Growth,
    ) -> Result<Supply> {
        let head = site.head.as_ref().map_or_else(Vec::new, |head| books.extract(head));
        let take =
            |chunk: &Window| Moving { range: chunk.range.clone(), fragments: books.extract(chunk) };
        let moving = Vec::from_iter(moved.iter().rev().map(take));

        let reserved = books.limit.saturating_mul(RESERVED_LIMITS).min(self.total);
        let mapped = books.unlocked(|| {
            let gap = site
                .gap
                .map_or_else(|| self.chunks.reserve(site.need + LARGEST_CHUNK, reserved), Ok);
            let mapped = gap.and_then(|gap| self.map(gap, &moving, growth));
            if !matches!(mapped, Ok(Ok(_))) {
                self.chunks.unreserve_unused();
            }
            mapped
        });
        let units = match mapped {
            Ok(Ok(units)) => units,
            failure => {
                books.restore(head.into_iter().chain(moving.into_iter().flat_map(|m| m.fragments)));
                return match failure {
                    Err(error) if error.kind() != ErrorKind::OutOfMemory => Err(error),
                    Ok(Err(lacking)) => Ok(Supply::Exhausted { lacking }),
                    _ => Ok(Supply::Exhausted { lacking: self.chunks.pages.size() }),
                };
            }
        };

        let work = work_on(head.iter().chain(moving.iter().flat_map(|chunk| &chunk.fragments)));
        for Moving { range, fragments } in &moving {
            books.remove_unit(range, false);
            books.remapped += range.end - range.start;
            // SAFETY: no block lies in it, and this is the work of all that did.
            unsafe { self.chunks.leave(range.start, work_on(fragments)) };
        }
        units.iter().for_each(|unit| books.add_unit(unit, false));
        let whole = site.head.iter().map(|head| &head.range).chain(&units).cloned();
        let whole = whole.reduce(|first, last| first.start..last.end).expect("the block has bytes");
        let end = whole.start + request.size;
        if end < whole.end {
            let is_new = moving.is_empty() && site.need > 0;
            let rest_work = if is_new { Pending::default() } else { work.clone() };
            books.add_spare(request.to, end..whole.end, rest_work);
        }
        Ok(Supply::Placed(books.add_block(request.to, whole.start..end, work)))
    }

    /// Maps chunks at the start of `gap`. Returns the range that the pool may use of each, or else
    /// the bytes that the device lacks.
    fn map(
        &mut self,
        gap: Range,
        moving: &[Moving],
        growth: Growth,
    ) -> Result<Result<Vec<Range>, u64>> {
        self.chunks.sweep()?;
        let page = self.chunks.pages.size();
        let part =
            |chunk: &Moving| (Part::Moved(chunk.range.start), chunk.range.end - chunk.range.start);
        let (mut parts, partial): (Vec<_>, Vec<_>) =
            moving.iter().map(part).partition(|(_, usable)| usable % page == 0);
        parts.sort_by_key(|(_, usable)| Reverse(*usable));

        if growth.least > 0 {
            let least = growth.least.next_multiple_of(page);
            // That is only an estimate, so it limits growing ahead and never what is needed.
            let free = (self.chunks.pages.device().free_memory()? as u64 / page * page).max(least);
            let mut at = gap.start + parts.iter().map(|(_, usable)| usable).sum::<u64>();
            let limit = at.saturating_add(growth.room);
            let end = (at + least).next_multiple_of(growth.step).min(gap.end).min(at + free);
            let end = end.min(limit).next_multiple_of(page);
            while at < end {
                // Each chunk is aligned to its size, so that the device can map it with few
                // entries.
                let size = self
                    .chunk_size((end - at).min(1 << at.trailing_zeros()).min(growth.largest_chunk));
                parts.push((Part::New(size), size.min(limit - at)));
                at += size;
            }
        }
        parts.extend(partial);

        let (mut at, mut units) = (gap.start, Vec::new());
        for &(part, usable) in &parts {
            units.push(at..at + usable);
            at += self.chunks.size_of(part);
        }
        if parts.is_empty() {
            return Ok(Ok(units));
        }
        let parts = Vec::from_iter(parts.iter().map(|(part, _)| *part));
        let mut created = 0;
        match self.chunks.map(gap.start, &parts, &mut created) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                // The chunk that was refused may have lacked as little as a page.
                let lacking = growth.least.saturating_sub(created + growth.largest_chunk);
                Ok(Err(lacking.max(page)))
            }
            mapped => mapped.map(|()| Ok(units)),
        }
    }
}

impl Backing for Mapped {
    fn grow(&mut self, books: &mut Books, request: &Request) -> Result<Supply> {
        if books.room() == 0 || request.size > self.total {
            return Ok(Supply::AtLimit);
        }
        let mut inquiry = books.inquiry(Some(request.to));
        let site = self.site(books, request.size, 0, Some(&mut inquiry))?;
        if site.need > books.room() {
            return Ok(Supply::AtLimit);
        }
        let least = if books.prefers_growth(request.size) { site.need.max(1) } else { site.need };
        let growth = self.growth(books, least);
        self.build(books, request, site, &[], growth)
    }

    fn rearrange(&mut self, books: &mut Books, request: &Request) -> Result<Supply> {
        if request.size > self.total {
            return Ok(Supply::AtLimit);
        }
        // First with only what is ready, and then with anything.
        for is_picky in [true, false].into_iter().take(1 + usize::from(request.may_wait)) {
            let mut inquiry = is_picky.then(|| books.inquiry(Some(request.to)));
            let site = self.site(books, request.size, LARGEST_CHUNK, inquiry.as_mut())?;
            let kept = site.head.as_ref().map_or(0..0, |head| head.range.clone());
            let is_last = !is_picky || !request.may_wait;
            let least = if is_last { site.need.saturating_sub(books.room()) } else { site.need };
            if let Some(moved) = books.pick_units(inquiry.as_mut(), &kept, [least, site.need])? {
                let fresh = site.need.saturating_sub(moved.iter().map(Window::size).sum());
                let growth = Growth { step: self.chunks.pages.size(), ..self.growth(books, fresh) };
                return self.build(books, request, site, &moved, growth);
            }
        }
        Ok(Supply::AtLimit)
    }

    fn release(&mut self, books: &mut Books, units: &[Window]) -> Result<()> {
        for unit in units.iter().rev() {
            books.extract(unit);
            books.remove_unit(&unit.range, false);
        }
        books.unlocked(|| {
            // SAFETY: no block lies in them, and the caller has seen their work finish.
            units.iter().for_each(|unit| unsafe { self.chunks.free(unit.range.start) });
            let swept = self.chunks.sweep();
            self.chunks.unreserve_unused();
            swept
        })
    }

    fn hidden_work(&self) -> Pending {
        self.chunks.stale_work()
    }
}
