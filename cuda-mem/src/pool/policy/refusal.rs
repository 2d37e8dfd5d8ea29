//! Step 7 of a miss, and the error of a request that no step has served.

use cuda_sys::{Error, Shortage, ShortageKind};

use crate::budget::{self, RoomSearch, is_of_device};
use crate::pool::backing::Refusal;
use crate::pool::inner::SharedPool;
use crate::pool::shards::StateGuard;

/// The answer to a request that needs the pool to grow, but comes from the pool's own upstream.
pub(super) fn of_own_upstream(requested: usize) -> Refusal {
    let error = Error::out_of_memory(requested);
    Refusal::Upstream(error.context("growing a pool from within a call to its own upstream"))
}

/// Returns the pool's figures after `refusal`, and remembers the failure if it will last until
/// something is freed. `has_tried_busy` says whether busy memory was no help either.
pub(super) fn shortage(
    pool: &SharedPool,
    state: &mut StateGuard,
    refusal: &Refusal,
    has_tried_busy: bool,
    size: u64,
    requested: usize,
) -> Shortage {
    let mut shortage = state.shortage(requested);
    match refusal {
        Refusal::AtLimit if state.charged == 0 && (has_tried_busy || !state.could_fit(size)) => {
            pool.shards.last_failure.record(size, &shortage);
        }
        // The request may succeed once some stream has finished its work, or an arena is idle.
        Refusal::AtLimit => {}
        Refusal::NoPages { kind, .. } => shortage.kind = *kind,
        Refusal::Upstream(error) => {
            let kind = error.shortage().map(|upstream| upstream.kind);
            shortage.kind =
                kind.filter(|&kind| is_of_device(kind)).unwrap_or(ShortageKind::Upstream);
        }
    }
    shortage
}

/// Returns how many bytes other pools and arenas would have to release at least, or `None` if what
/// they release cannot help.
pub(super) fn lacking(state: &StateGuard, refusal: &Refusal) -> Option<u64> {
    match refusal {
        Refusal::NoPages { lacking, .. } => Some(*lacking),
        Refusal::AtLimit | Refusal::Upstream(_) => (state.charged > 0).then_some(1),
    }
}

/// Calls the pool's pressure callback, and then the budget's if the device or its budget is what is
/// full. Returns whether one of them asks for another try.
pub(super) fn ask_callbacks(pool: &SharedPool, search: &RoomSearch, shortage: &Shortage) -> bool {
    pool.ask_callback(shortage)
        || (is_of_device(shortage.kind) && search.ask_callback(shortage.kind, shortage.requested))
}

pub(super) fn into_error(pool: &SharedPool, refusal: Refusal, shortage: Shortage) -> Error {
    match refusal {
        _ if shortage.kind == ShortageKind::Budget => {
            let of_budget = pool.account.shortage(shortage.kind, shortage.requested);
            budget::explain(pool.account, shortage.kind, of_budget.into())
        }
        _ if shortage.kind == ShortageKind::Device => {
            budget::explain(pool.account, shortage.kind, shortage.into())
        }
        Refusal::Upstream(cause) => Error::from(shortage).with_note(format!("it says: {cause}")),
        _ => shortage.into(),
    }
}
