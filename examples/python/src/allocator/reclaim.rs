//! Freeing the deferred blocks, on request, before a capture, or when a device runs short of
//! memory.

use cuda_core::{MemoryBudget, Result};

use super::devices::{self, Served};
use super::state::{State, check_process, state};

/// Returns the device with this ordinal, whose budget from then on frees the deferred blocks before
/// any allocation fails.
pub(super) fn serve(ordinal: usize) -> Result<&'static Served> {
    Served::get(ordinal, |device| MemoryBudget::of(device).on_pressure(|_| free_deferred()))
}

/// Gives the driver the unused memory of one device, or of all that have been served. Blocks until
/// the work on that memory has finished.
pub(crate) fn trim(ordinal: Option<usize>) -> Result<()> {
    check_process()?;
    if let Some(ordinal) = ordinal {
        serve(ordinal)?;
    }
    free_deferred();
    for Served { device, .. } in devices::all() {
        if ordinal.is_none_or(|ordinal| ordinal == device.ordinal()) {
            MemoryBudget::of(device).trim();
        }
    }
    Ok(())
}

/// Waits for the devices if any blocks are deferred, and frees those. Returns whether it did.
pub(super) fn free_deferred() -> bool {
    let ticket = {
        let State { graphs, deferred, .. } = &mut *state();
        graphs.drain_into(deferred);
        deferred.ticket()
    };
    // The blocks stay in the list meanwhile, so that another thread that runs out waits too.
    let Some(ticket) = ticket.filter(|_| devices::synchronize_all().is_ok()) else { return false };
    let blocks = state().deferred.take_up_to(ticket);
    for block in blocks {
        // SAFETY: the block was freed before the devices were synchronised.
        unsafe { block.free() };
    }
    true
}
