//! How a pool that maps its own memory grows, and when it moves its spare chunks instead.
//!
//! `ceiling.rs` defines *ceiling*, and `pool/mod.rs` defines *spare* and *chunk*.

use cuda_driver::ShortageKind;
use cuda_sys::Result;

use super::search::prefers_growth;
use crate::pool::backing::{Growth, Mapped, Outcome, Refusal, Request};
use crate::pool::shards::{ReadinessQuery, Span, StateGuard, is_small};

/// A mapped pool rounds its growth up to a step: a page, or at most its size divided by this.
const STEP_DIVISOR: u64 = 8;

/// A chunk may be this large however small the pool is. Smaller chunks cost much bandwidth.
const MIN_FAST_CHUNK: u64 = 8 << 20;
/// A chunk is larger only if the pool or the block has this many of them.
const CHUNKS_PER_POOL: u64 = 64;
const CHUNKS_PER_BLOCK: u64 = 16;
/// Near a limit, chunks shrink so that the room holds this many of them.
const CHUNKS_PER_ROOM: u64 = 256;
/// They shrink no further once the pool holds this many.
const CHUNKS_PER_FULL_POOL: u64 = 512;

/// Maps a block where it needs the least memory, because it can start in spare memory that `query`
/// accepts. The rest is new memory if the pool then stays under `ceiling` and its limits. Otherwise
/// spare chunks that `query` accepts are moved there, and only what they lack is new.
///
/// Without a `ceiling` this is a last resort. It then always moves chunks first, and does not keep
/// small blocks apart from the others.
pub(super) fn map_block(
    state: &mut StateGuard,
    mapped: &mut Mapped,
    request: &Request,
    mut query: ReadinessQuery,
    ceiling: Option<u64>,
) -> Result<Outcome> {
    if request.size > mapped.device_size {
        return Ok(Err(Refusal::NoPages { kind: ShortageKind::Device, lacking: request.size }));
    }
    let site = mapped.best_site(state, request.size, ceiling.is_some(), &mut query)?;
    let room = state.room().min(mapped.room_in_budget());
    let max_chunk_size = mapped.chunk_size(max_chunk_size(state, request.size, site.missing, room));
    let size_so_far =
        if is_small(request.size) { state.heaps.get(request.shard).size() } else { state.held };
    let step = mapped.chunk_size((size_so_far + site.missing) / STEP_DIVISOR).min(max_chunk_size);

    // A pool that prefers growth takes a step even if the site has enough without one.
    let wanted = site.missing.max(prefers_growth(state, request.size, room).into());
    if wanted <= room && ceiling.is_some_and(|ceiling| state.held + wanted + step <= ceiling) {
        let growth = Growth { min: wanted, step, max_chunk_size };
        return mapped.allocate_at(state, request, site, &[], growth);
    }
    let min_moved = site.missing.saturating_sub(room);
    let head = site.head.as_ref();
    let Some(chunks) = state.pick_spare_units(&mut query, head, min_moved, site.missing)? else {
        if room == state.room() {
            return Ok(Err(Refusal::AtLimit));
        }
        let lacking = min_moved.saturating_sub(state.spare_bytes_and_work().0).max(1);
        return Ok(Err(Refusal::NoPages { kind: ShortageKind::Budget, lacking }));
    };
    let min = site.missing.saturating_sub(chunks.iter().map(Span::size).sum());
    let step = mapped.page_size();
    mapped.allocate_at(state, request, site, &chunks, Growth { min, step, max_chunk_size })
}

/// Returns the size of the chunks for a block of `size` bytes that needs `missing` more. One live
/// byte keeps a chunk from moving, so chunks are small beside the pool and beside its `room`.
///
/// Going by the room and not the limit gives a higher limit the same small chunks at its end. So a
/// program that fits under one limit does not fail under the next because its chunks have doubled.
fn max_chunk_size(state: &StateGuard, size: u64, missing: u64, room: u64) -> u64 {
    let held = state.held + missing;
    let by_size = (held / CHUNKS_PER_POOL).max(size / CHUNKS_PER_BLOCK).max(MIN_FAST_CHUNK);
    by_size.min((room / CHUNKS_PER_ROOM).max(held / CHUNKS_PER_FULL_POOL))
}
