//! A backing of slabs from an upstream resource. A block always lies within one slab.
//! `pool/mod.rs` defines *shard*, *spare* and *busy*.

use std::alloc::Layout;
use std::mem;
use std::sync::Arc;

use cuda_sys::ext::{Mutex, rank};
use cuda_sys::{Error, ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::request::{Outcome, Refusal, Request};
use super::turn::Turns;
use crate::budget::{account_of, without_callback};
use crate::pool::heap::GRANULE;
use crate::pool::shards::{Span, StateGuard, work_on};
use crate::resource::{Block, MemoryResource};

pub(crate) struct Slabs {
    upstream: Arc<dyn MemoryResource>,
    /// The upstream's blocks, by address. The shards keep track of the work on them.
    slabs: Mutex<FxHashMap<u64, Block>, { rank::POOL_SLABS }>,
    pub(super) turns: Turns,
}

impl Slabs {
    pub(crate) fn new(upstream: Arc<dyn MemoryResource>) -> Self {
        Self { upstream, slabs: Mutex::default(), turns: Turns::default() }
    }

    /// Gets a slab of `slab_size` bytes, and allocates the requested block at its start.
    pub(crate) fn allocate_in_new_slab(
        &self,
        state: &mut StateGuard,
        request: &Request,
        slab_size: u64,
    ) -> Result<Outcome> {
        let Ok(layout) = Layout::from_size_align(slab_size as usize, GRANULE as usize) else {
            return Ok(Err(Refusal::Upstream(Error::out_of_memory(slab_size as usize))));
        };
        // The buffers that the budget's callback drops come back to the pool, so it is for the pool
        // to call it, once it has tried everything else.
        let account = account_of(request.stream.device());
        let allocate = || self.upstream.allocate(request.stream, layout);
        let mut slab = match state.unlocked(|| without_callback(account, allocate)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                return Ok(Err(Refusal::Upstream(error)));
            }
            slab => slab?,
        };
        // A thread that went out of turn, or an arena's charge, may have taken the room meanwhile.
        if slab_size > state.room() {
            // SAFETY: the slab has just come from this upstream, and is unchanged.
            state.unlocked(|| unsafe { self.upstream.deallocate(slab) });
            return Ok(Err(Refusal::AtLimit));
        }
        let pending = mem::take(&mut slab.pending);
        let range = slab.address..slab.address + slab_size;
        self.slabs.lock().insert(range.start, slab);
        state.add_unit(&range);
        state.heaps.add_barriers(&range);

        let block = range.start..range.start + request.size;
        if block.end < range.end {
            state.add_spare(request.shard, block.end..range.end, pending.clone());
        }
        Ok(Ok(state.add_block(request.shard, block, pending)))
    }

    /// Gives spare slabs back to the upstream. They may be busy: their work goes with them, and the
    /// upstream may block until it has finished.
    pub(crate) fn release(&self, state: &mut StateGuard, units: &[Span]) {
        let mut released = Vec::new();
        for unit in units.iter().rev() {
            let pending = work_on(&state.extract(unit));
            state.remove_unit(&unit.range);
            state.heaps.remove_barriers(&unit.range);
            let slab = self.slabs.lock().remove(&unit.range.start).expect("each unit is a slab");
            released.push(Block { pending, ..slab });
        }
        state.unlocked(|| {
            for slab in released {
                // SAFETY: the slab came from this upstream and has no live block in it. Only its
                // `pending` has changed, which has all the work on its parts.
                unsafe { self.upstream.deallocate(slab) };
            }
        });
    }
}
