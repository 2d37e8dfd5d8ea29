//! Slabs from an upstream resource. A block lies within one slab.

use std::alloc::Layout;
use std::mem;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Backing, Request, Supply};
use crate::pool::ordering::{Books, Window, work_on};
use crate::pool::placement::GRANULE;
use crate::{Block, ErrorKind, MemoryResource, Result, Shortage};

/// The pool doubles as it grows, in steps of these sizes.
const LEAST_STEP: u64 = 2 << 20;
const GREATEST_STEP: u64 = 256 << 20;

pub(crate) struct Slabs {
    upstream: Arc<dyn MemoryResource>,
    /// By address, less their pending work.
    slabs: FxHashMap<u64, Block>,
    /// Whether the next slab is the initial one, which has the size asked for.
    is_initial: bool,
    /// The most that the upstream said it could give when it last refused.
    upstream_spare: Option<u64>,
}

impl Slabs {
    pub(crate) fn new(upstream: Arc<dyn MemoryResource>, has_initial_size: bool) -> Self {
        let slabs = FxHashMap::default();
        Self { upstream, slabs, is_initial: has_initial_size, upstream_spare: None }
    }

    /// Serves the request from a new slab of `size`.
    fn add(&mut self, books: &mut Books, request: &Request, size: u64) -> Result<Supply> {
        let Ok(layout) = Layout::from_size_align(size as usize, GRANULE as usize) else {
            return Ok(Supply::AtLimit);
        };
        let mut slab = match books.unlocked(|| self.upstream.allocate(request.stream, layout)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let spare =
                    |shortage: &Shortage| shortage.limit.saturating_sub(shortage.live) as u64;
                self.upstream_spare = error.shortage().map(spare);
                return Ok(Supply::Exhausted { lacking: 0 });
            }
            slab => slab?,
        };
        let (start, pending) = (slab.address, mem::take(&mut slab.pending));
        self.slabs.insert(start, slab);
        books.add_unit(&(start..start + size), true);
        if size > request.size {
            books.add_spare(request.to, start + request.size..start + size, pending.clone());
        }
        Ok(Supply::Placed(books.add_block(request.to, start..start + request.size, pending)))
    }
}

impl Backing for Slabs {
    fn grow(&mut self, books: &mut Books, request: &Request) -> Result<Supply> {
        let size = request.size;
        if size > books.room() {
            return Ok(Supply::AtLimit);
        }
        // Whole blocks, since more of this size are likely, and a remainder would strand the limit.
        let step = books.held.clamp(LEAST_STEP, GREATEST_STEP).min(books.room()) / size * size;
        if !mem::take(&mut self.is_initial)
            && step > size
            && let placed @ Supply::Placed(_) = self.add(books, request, step)?
        {
            return Ok(placed);
        }
        self.add(books, request, size)
    }

    fn rearrange(&mut self, books: &mut Books, request: &Request) -> Result<Supply> {
        let over_limit = request.size.saturating_sub(books.room());
        let (bounds, refusal) = if over_limit > 0 {
            ([over_limit; 2], Supply::AtLimit)
        } else {
            // Giving a slab back can block, so not if the upstream's own figures say that it is
            // futile.
            let least = self.upstream_spare.map_or(0, |spare| request.size.saturating_sub(spare));
            ([least.max(1), u64::MAX], Supply::Exhausted { lacking: 0 })
        };
        let mut inquiry = books.inquiry(Some(request.to));
        let mut slabs = books.pick_units(Some(&mut inquiry), &(0..0), bounds)?;
        if slabs.is_none() && request.may_wait {
            slabs = books.pick_units(None, &(0..0), bounds)?;
        }
        let Some(slabs) = slabs else { return Ok(refusal) };
        self.release(books, &slabs)?;
        match self.add(books, request, request.size)? {
            Supply::Exhausted { .. } => self.rearrange(books, request),
            supply => Ok(supply),
        }
    }

    /// It takes busy ones too, whose work goes to the upstream.
    fn release(&mut self, books: &mut Books, units: &[Window]) -> Result<()> {
        let mut slabs = Vec::new();
        for unit in units.iter().rev() {
            let pending = work_on(&books.extract(unit));
            books.remove_unit(&unit.range, true);
            slabs
                .extend(self.slabs.remove(&unit.range.start).map(|slab| Block { pending, ..slab }));
        }
        // SAFETY: each slab is as it came, no block lies in it, and it has all the work on it.
        let give_back = |slab| unsafe { self.upstream.deallocate(slab) };
        books.unlocked(|| slabs.into_iter().for_each(give_back));
        Ok(())
    }
}
