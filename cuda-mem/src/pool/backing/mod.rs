//! Where the pool's memory comes from: chunks that it maps itself, or slabs from another resource.
//!
//! A backing carries out what `policy` has decided. It takes what it needs out of the pool state,
//! unlocks the state while it calls the driver or its upstream, and then enters the result. If a
//! call fails, it puts back what it took. `pool/mod.rs` defines *pool state*, *spare* and *unit*.

mod chunks;
mod mapped;
mod request;
mod slabs;

use cuda_driver::Pending;
use cuda_sys::Result;

pub(super) use self::chunks::MAX_CHUNK_SIZE;
pub(super) use self::mapped::{Growth, Mapped};
pub(super) use self::request::{Outcome, Request};
pub(super) use self::slabs::Slabs;
use super::shards::{Span, StateGuard};

pub(super) enum Backing {
    Mapped(Mapped),
    Slabs(Slabs),
}

impl Backing {
    /// Gives up spare units, without waiting for any work.
    ///
    /// # Safety
    ///
    /// All work on the units must have finished.
    pub(super) unsafe fn release(&mut self, state: &mut StateGuard, units: &[Span]) -> Result<()> {
        match self {
            // SAFETY: the caller promises that the work has finished.
            Self::Mapped(mapped) => unsafe { mapped.release(state, units) },
            Self::Slabs(slabs) => {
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
            Self::Slabs(_) => Pending::default(),
        }
    }
}
