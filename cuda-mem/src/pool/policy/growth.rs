//! Steps 3 and 5 of a miss, which make a block out of new memory or out of spare units. How they do
//! that depends on the backing.
//!
//! `pool/mod.rs` defines *miss*, *spare*, *unit* and *ready*.

use cuda_sys::Result;

use super::ceiling;
use super::growth_of_chunks::map_block;
use super::growth_of_slabs::{add_slab, exchange_slabs, release_slabs_above};
use crate::pool::backing::{BackingGuard, Outcome, Refusal, Request};
use crate::pool::shards::{ReadinessQuery, SMALL_PAGE, StateGuard, is_small};

/// Step 3: serves a request by growing the pool. The block includes no memory that other streams
/// are using.
pub(super) fn grow(
    state: &mut StateGuard,
    backing: &mut BackingGuard,
    request: &Request,
) -> Result<Outcome> {
    let outcome = match backing {
        BackingGuard::Mapped(mapped) => {
            let ceiling = ceiling::of_mapped_pool(state, request.size);
            let mut query = state.new_query(Some(request.shard));
            query.kept_for_small_blocks = if is_small(request.size) { 0 } else { SMALL_PAGE };
            map_block(state, mapped, request, query, Some(ceiling))
        }
        BackingGuard::Slabs { slabs, .. } => {
            let ceiling = ceiling::of_slabs(state, request.size);
            release_slabs_above(state, slabs, request, ceiling)?;
            add_slab(state, slabs, request, ceiling)
        }
    };
    // A pool that preferred growth has had its try, even if there was no memory for it.
    state.recent_small_reuses = 0;
    outcome
}

/// Step 5: serves a request from spare units, and grows the pool by no more than they lack. Units
/// that are ready are tried first. `refusal` is why step 3 has failed.
pub(super) fn consolidate(
    state: &mut StateGuard,
    backing: &mut BackingGuard,
    request: &Request,
    may_wait: bool,
    refusal: Refusal,
) -> Result<Outcome> {
    match backing {
        BackingGuard::Mapped(mapped) => {
            let ready = state.new_query(Some(request.shard));
            match map_block(state, mapped, request, ready, None)? {
                Err(_) if may_wait => {
                    map_block(state, mapped, request, ReadinessQuery::accept_busy(), None)
                }
                outcome => Ok(outcome),
            }
        }
        BackingGuard::Slabs { slabs, .. } => {
            exchange_slabs(state, slabs, request, may_wait, refusal)
        }
    }
}
