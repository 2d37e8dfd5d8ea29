//! The memory of an arena, which grows for its blocks and can give back what nothing needs.

use std::sync::Arc;

use cuda_driver::ext::uses::{Access, AllocationRef, use_of};
use cuda_driver::{Device, ErrorKind, Pending, Result, Shortage, ShortageKind, ext};

use super::charges::Charges;
use crate::budget::account_of;
use crate::virtual_memory::VirtualVec;

pub(super) struct Memory {
    /// Its length is the end of the highest block that it has had since it last shrank. Offsets
    /// stay valid when it moves.
    bytes: VirtualVec<u8>,
    charges: Arc<Charges>,
    /// The part that is to be given back, if any.
    surplus: Option<Surplus>,
}

/// The bytes from `start` on, which nothing but `work` uses.
struct Surplus {
    start: usize,
    work: Pending,
}

impl Memory {
    pub(super) fn new(device: &Device) -> Result<Self> {
        let charges = Arc::<Charges>::default();
        let bytes = VirtualVec::for_arena(device, charges.clone())?;
        Ok(Self { bytes, charges, surplus: None })
    }

    pub(super) fn address(&self) -> u64 {
        self.bytes.address()
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.bytes.capacity()
    }

    /// The allocation that tracks the work on all of the arena's blocks.
    pub(super) fn allocation(&self) -> AllocationRef<'_> {
        use_of(&self.bytes, Access::Write).memory
    }

    /// Makes sure that the bytes below `end` exist, and are not given back as surplus. This makes
    /// no room on the device or in its budget.
    pub(super) fn claim(&mut self, device: &Device, end: usize) -> Result<()> {
        let len = self.len();
        if end > len {
            self.charges.add(device, len, end)?;
            self.grow(device, end).inspect_err(|_| self.charges.truncate(len))?;
        }
        if let Some(surplus) = &mut self.surplus {
            surplus.start = surplus.start.max(end);
        }
        Ok(())
    }

    /// Grows to `len` bytes. If there is no room, the error says how many new bytes that takes.
    fn grow(&mut self, device: &Device, len: usize) -> Result<()> {
        let needed = len.saturating_sub(self.held_bytes());
        // The memory comes in pieces, so a request that cannot fit should not get as far as the
        // first.
        let kind = if needed > account_of(device).room() {
            ShortageKind::Budget
        } else if needed > device.properties().total_memory {
            ShortageKind::Device
        } else {
            match self.bytes.grow_in_pieces(len) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    error.shortage().map_or(ShortageKind::Device, |shortage| shortage.kind)
                }
                outcome => return outcome,
            }
        };
        Err(Shortage::new(kind, needed).into())
    }

    /// Returns how many bytes of the device's memory lie wholly above `start`, and the work that
    /// may be using them.
    pub(super) fn above(&self, start: usize) -> (usize, Pending) {
        let bytes = self.held_bytes() - self.bytes.capacity_for(start);
        (bytes, ext::memory::work_so_far(self.allocation()))
    }

    /// Marks the bytes from `start` on to be given back. Returns the work that has to finish first.
    ///
    /// # Safety
    ///
    /// No graph, no block and no captured work that has yet to be queued may use those bytes.
    pub(super) unsafe fn mark_surplus(&mut self, start: usize) -> Pending {
        // The work of an earlier mark is enough for its bytes, and finishes sooner.
        if let Some(earlier) = self.surplus.as_ref().filter(|earlier| earlier.start <= start) {
            return earlier.work.clone();
        }
        let work = ext::memory::work_so_far(self.allocation());
        self.surplus = Some(Surplus { start, work: work.clone() });
        work
    }

    /// Gives the surplus back if its work has finished. Never blocks.
    pub(super) fn release_surplus(&mut self) {
        let has_finished = |it: &mut Surplus| matches!(ext::ordering::probe(&it.work, 0), Ok(true));
        if let Some(Surplus { start, .. }) = self.surplus.take_if(has_finished) {
            // SAFETY: only the work that has just been seen to finish used the surplus.
            unsafe { self.bytes.shrink_to(start) };
            self.charges.truncate(start);
        }
    }
}
