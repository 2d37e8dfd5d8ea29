//! The memory of an arena, which grows for its blocks and can give back what nothing needs.

use std::sync::Arc;

use cuda_driver::ext::uses::{Access, AllocationRef, use_of};
use cuda_driver::{Device, Pending, Result, ext};

use super::charges::Charges;
use crate::virtual_memory::VirtualVec;

pub(super) struct Memory {
    /// Its length is the end of the highest block that it has had since it last shrank. Offsets
    /// stay valid when it moves.
    bytes: VirtualVec<u8>,
    charges: Arc<Charges>,
    /// The graphs that were captured in the arena use no byte from this offset on.
    end_of_graphs: usize,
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
        Ok(Self { bytes, charges, end_of_graphs: 0, surplus: None })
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

    /// Makes sure that the bytes below `end` exist, and are not given back as surplus.
    pub(super) fn claim(&mut self, device: &Device, end: usize) -> Result<()> {
        let len = self.len();
        if end > len {
            self.charges.add(device, len, end)?;
            self.bytes.grow_uninit(end).inspect_err(|_| self.charges.truncate(len))?;
        }
        if let Some(surplus) = &mut self.surplus {
            surplus.start = surplus.start.max(end);
        }
        Ok(())
    }

    /// Notes that a new graph may use the bytes below `end` in any replay.
    pub(super) fn keep_for_graph(&mut self, end: usize) {
        self.end_of_graphs = self.end_of_graphs.max(end);
    }

    /// Returns the offset from which on no graph and no block below `end_of_blocks` needs memory.
    pub(super) fn needed(&mut self, end_of_blocks: usize) -> usize {
        if !self.bytes.is_shared() {
            self.end_of_graphs = 0;
        }
        self.end_of_graphs.max(end_of_blocks)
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
    /// `start` must be no less than what is [needed](Self::needed), and all captured work that uses
    /// those bytes must have been queued or discarded.
    pub(super) unsafe fn mark_surplus(&mut self, start: usize) -> Pending {
        let start = self.surplus.as_ref().map_or(start, |earlier| earlier.start.min(start));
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
