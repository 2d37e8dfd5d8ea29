//! Where the pool's memory comes from: chunks that it maps itself, or slabs from another resource.
//!
//! A backing carries out what `policy` has decided. It takes what it needs out of the pool state,
//! unlocks the state while it calls the driver or its upstream, and then enters the result. If a
//! call fails, it puts back what it took. `pool/mod.rs` defines *pool state*, *spare* and *unit*.

mod chunks;
mod mapped;
mod request;
mod slabs;
mod turn;

use cuda_driver::Pending;
use cuda_sys::Result;
use cuda_sys::ext::{Mutex, MutexGuard, rank};

pub(super) use self::mapped::{Growth, Mapped};
pub(super) use self::request::{Outcome, Refusal, Request};
pub(super) use self::slabs::Slabs;
use self::turn::Turn;
use super::shards::{Span, StateGuard};

pub(super) enum Backing {
    Mapped(Mutex<Mapped, { rank::POOL_CHUNKS }>),
    Slabs(Slabs),
}

/// The right to make the pool grow or shrink.
pub(super) enum BackingGuard<'a> {
    Mapped(MutexGuard<'a, Mapped, { rank::POOL_CHUNKS }>),
    Slabs { slabs: &'a Slabs, _turn: Turn<'a> },
}

impl Backing {
    /// Returns `None` if any thread has the backing.
    pub(super) fn try_lock(&self) -> Option<BackingGuard<'_>> {
        Some(match self {
            Self::Mapped(mapped) => BackingGuard::Mapped(mapped.try_lock()?),
            Self::Slabs(slabs) => BackingGuard::Slabs { slabs, _turn: slabs.turns.try_take()? },
        })
    }

    /// Waits for the backing. Returns `None` if this thread has it already, which is so when the
    /// pool's upstream calls the pool.
    pub(super) fn lock(&self) -> Option<BackingGuard<'_>> {
        Some(match self {
            Self::Mapped(mapped) => BackingGuard::Mapped(mapped.lock()),
            Self::Slabs(slabs) => BackingGuard::Slabs { slabs, _turn: slabs.turns.take()? },
        })
    }
}

impl BackingGuard<'_> {
    /// Gives up spare units, without waiting for any work.
    ///
    /// # Safety
    ///
    /// All work on the units must have finished.
    pub(super) unsafe fn release(&mut self, state: &mut StateGuard, units: &[Span]) -> Result<()> {
        match self {
            // SAFETY: the caller promises that the work has finished.
            Self::Mapped(mapped) => unsafe { mapped.release(state, units) },
            Self::Slabs { slabs, .. } => {
                slabs.release(state, units);
                Ok(())
            }
        }
    }

    /// Returns the work that may still be using the old addresses of chunks that have moved. Their
    /// memory cannot be freed until that has finished.
    pub(super) fn work_on_old_mappings(&self) -> Pending {
        match self {
            Self::Mapped(mapped) => mapped.chunks.work_on_old_mappings(),
            Self::Slabs { .. } => Pending::default(),
        }
    }
}
