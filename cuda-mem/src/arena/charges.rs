//! What an arena owes to the default resources whose buffers it serves.

use std::sync::Arc;

use cuda_driver::{Device, ErrorKind, Result};
use cuda_sys::ext::{Mutex, rank};

use crate::budget::{RoomSearch, account_of};
use crate::default;
use crate::resource::MemoryResource;

/// The charges for an arena's bytes, in order of offset. Dropping this refunds them.
///
/// Bytes that the arena gains while the device has its built-in default have no charge here,
/// because that resource has no limit other than the device's budget.
#[derive(Default)]
pub(super) struct Charges(Mutex<Vec<Charged>, { rank::ARENA_CHARGES }>);

/// The offsets from `start` to `end` are charged to `resource`.
struct Charged {
    resource: Arc<dyn MemoryResource>,
    start: usize,
    end: usize,
}

impl Charges {
    /// Charges the offsets from `start` to `end`, by which the arena is about to grow.
    pub(super) fn add(&self, device: &Device, start: usize, end: usize) -> Result<()> {
        if let Some(resource) = default::replacement(device)? {
            // Other arenas may have charged the resource for memory that they no longer need.
            let mut search = RoomSearch::new(account_of(device), None);
            while let Err(error) = resource.charge(end - start) {
                if error.kind() != ErrorKind::OutOfMemory || !search.release(1) {
                    return Err(error);
                }
            }
            self.0.lock().push(Charged { resource, start, end });
        }
        Ok(())
    }

    /// Refunds the offsets from `len` on.
    pub(super) fn truncate(&self, len: usize) {
        loop {
            // A resource is a user's code, so it is called with the lock released.
            let Some(last) = self.0.lock().pop_if(|last| last.end > len) else { return };
            last.resource.refund(last.end - last.start.max(len));
            if last.start < len {
                self.0.lock().push(Charged { end: len, ..last });
            }
        }
    }
}

impl Drop for Charges {
    fn drop(&mut self) {
        self.truncate(0);
    }
}
