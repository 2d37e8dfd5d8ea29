//! A backing of slabs from an upstream resource. A block always lies within one slab.
//! `pool/mod.rs` defines *shard*, *spare* and *busy*.

use std::alloc::Layout;
use std::mem;
use std::sync::Arc;

use cuda_sys::{ErrorKind, Result};
use rustc_hash::FxHashMap;

use super::request::{Outcome, Request};
use crate::pool::heap::GRANULE;
use crate::pool::shards::{Span, StateGuard, work_on};
use crate::resource::{Block, MemoryResource};

pub(crate) struct Slabs {
    upstream: Arc<dyn MemoryResource>,
    /// The upstream's blocks, by address. The shards keep track of the work on them.
    slabs: FxHashMap<u64, Block>,
    /// Whether the next slab is for the pool's initial size.
    pub(crate) next_is_initial: bool,
    /// How much the upstream had left under its limit when it last ran out, if its error said.
    pub(crate) upstream_room: Option<u64>,
}

impl Slabs {
    pub(crate) fn new(upstream: Arc<dyn MemoryResource>, has_initial_size: bool) -> Self {
        let slabs = FxHashMap::default();
        Self { upstream, slabs, next_is_initial: has_initial_size, upstream_room: None }
    }

    /// Gets a slab of `slab_size` bytes, and allocates the requested block at its start.
    pub(crate) fn allocate_in_new_slab(
        &mut self,
        state: &mut StateGuard,
        request: &Request,
        slab_size: u64,
    ) -> Result<Outcome> {
        let Ok(layout) = Layout::from_size_align(slab_size as usize, GRANULE as usize) else {
            return Ok(Outcome::AtLimit);
        };
        let mut slab = match state.unlocked(|| self.upstream.allocate(request.stream, layout)) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let shortage = error.shortage();
                self.upstream_room = shortage.map(|it| it.limit.saturating_sub(it.live) as u64);
                return Ok(Outcome::Exhausted { lacking: 0 });
            }
            slab => slab?,
        };
        let pending = mem::take(&mut slab.pending);
        let range = slab.address..slab.address + slab_size;
        self.slabs.insert(range.start, slab);
        state.add_unit(&range);
        state.collect_shards();
        state.heaps.add_barriers(&range);

        let block = range.start..range.start + request.size;
        if block.end < range.end {
            state.add_spare(request.shard, block.end..range.end, pending.clone());
        }
        Ok(Outcome::Allocated(state.add_block(request.shard, block, pending)))
    }

    /// Gives spare slabs back to the upstream. They may be busy: their work goes with them, and the
    /// upstream may block until it has finished.
    pub(crate) fn release(&mut self, state: &mut StateGuard, units: &[Span]) {
        let mut released = Vec::new();
        for unit in units.iter().rev() {
            let pending = work_on(&state.extract(unit));
            state.remove_unit(&unit.range);
            state.heaps.remove_barriers(&unit.range);
            let slab = self.slabs.remove(&unit.range.start).expect("each unit is a slab");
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
