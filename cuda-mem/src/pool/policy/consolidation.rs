//! Step 5 of a miss: which scattered spare units are made into one block.
//!
//! Units that are ready are tried first. Busy ones are used only if the pool may wait.
//! `pool/mod.rs` defines *miss*, *spare*, *unit*, *ready* and *busy*.

use cuda_sys::Result;

use super::growth::max_chunk_size;
use crate::pool::backing::{Backing, Growth, MAX_CHUNK_SIZE, Mapped, Outcome, Request, Slabs};
use crate::pool::shards::{ReadinessQuery, Span, StateGuard};

/// Serves a request from spare units, and grows the pool by no more than they lack.
pub(super) fn consolidate(
    state: &mut StateGuard,
    backing: &mut Backing,
    request: &Request,
    may_wait: bool,
) -> Result<Outcome> {
    match backing {
        Backing::Mapped(mapped) => remap_chunks(state, mapped, request, may_wait),
        Backing::Slabs(slabs) => exchange_slabs(state, slabs, request, may_wait),
    }
}

/// Maps spare chunks again, side by side.
fn remap_chunks(
    state: &mut StateGuard,
    mapped: &mut Mapped,
    request: &Request,
    may_wait: bool,
) -> Result<Outcome> {
    if request.size > mapped.device_size {
        return Ok(Outcome::AtLimit);
    }
    let mut query = state.new_query(Some(request.shard));
    // Only the last attempt may make up the block with new memory.
    let mut is_last_attempt = !may_wait;
    loop {
        // Chunks move whole, so the last one may reach almost its full size past the block.
        let site = mapped.best_site(state, request.size, MAX_CHUNK_SIZE, &mut query)?;
        let max_new = if is_last_attempt { state.room() } else { 0 };
        let min_moved = site.missing.saturating_sub(max_new);
        let head = site.head.as_ref();
        if let Some(chunks) = state.pick_spare_units(&mut query, head, min_moved, site.missing)? {
            let growth = Growth {
                min: site.missing.saturating_sub(chunks.iter().map(Span::size).sum()),
                step: mapped.page_size(),
                max_chunk_size: max_chunk_size(state, mapped),
            };
            return mapped.allocate_at(state, request, site, &chunks, growth);
        }
        if is_last_attempt {
            return Ok(Outcome::AtLimit);
        }
        query = ReadinessQuery::accept_busy();
        is_last_attempt = true;
    }
}

/// Gives spare slabs back to the upstream, and asks it for one slab of the block's size.
fn exchange_slabs(
    state: &mut StateGuard,
    slabs: &mut Slabs,
    request: &Request,
    may_wait: bool,
) -> Result<Outcome> {
    loop {
        let over_limit = request.size.saturating_sub(state.room());
        let (min, wanted) = if over_limit > 0 {
            (over_limit, over_limit)
        } else {
            // The upstream has run out, so it gets every spare slab. That can block, so it gets
            // none if its own figures say that they would not be enough.
            let lacking = slabs.upstream_room.map_or(0, |room| request.size.saturating_sub(room));
            (lacking.max(1), u64::MAX)
        };
        let mut query = state.new_query(Some(request.shard));
        let mut units = state.pick_spare_units(&mut query, None, min, wanted)?;
        if units.is_none() && may_wait {
            units =
                state.pick_spare_units(&mut ReadinessQuery::accept_busy(), None, min, wanted)?;
        }
        match units {
            Some(units) => slabs.release(state, &units),
            None if over_limit > 0 => return Ok(Outcome::AtLimit),
            None => return Ok(Outcome::Exhausted { lacking: 0 }),
        }
        let outcome = slabs.allocate_in_new_slab(state, request, request.size)?;
        if !matches!(outcome, Outcome::Exhausted { .. }) {
            return Ok(outcome);
        }
    }
}
