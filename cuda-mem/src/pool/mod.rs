//! The stream-ordered pool: `heap` places, `shards` orders, and this file gets and returns slabs.

mod bins;
mod heap;
mod shards;

use std::alloc::Layout;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, mem};

use cuda_driver::{Device, Stream, ext};

use self::heap::GRANULE;
use self::shards::{Placed, Shards, Token};
use crate::resource::check_device;
use crate::{Block, Error, ErrorKind, MemoryResource, Pending, Result};

/// The driver's own unit of allocation.
const SMALLEST_SLAB: u64 = 2 << 20;
/// A stream's share doubles as it grows, in steps of at most this.
const LARGEST_STEP: u64 = 256 << 20;

/// Device memory that is kept for reuse, so that allocating and freeing make no driver call.
///
/// Each stream reuses what it freed, by best fit, with no wait. When that runs short the pool takes
/// memory that other streams are done with, and then grows, so independent streams stay
/// independent. When the device is full it hands out memory that other streams still use, ordered
/// after them, and as a last resort blocks to return its free slabs and ask again.
///
/// Blocks are aligned to at least 256 bytes. Clones are the same pool. Its memory goes back to the
/// driver on [`trim`](MemoryResource::trim), and when it and all its buffers are gone.
#[derive(Clone)]
pub struct Pool(Arc<Inner>);

struct Inner {
    device: Device,
    /// Never held across a call that can block.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The block that was freed last, which `shards` still counts as live. A loop that frees a
    /// temporary and allocates it again gets it back with no merging and splitting.
    last_freed: Option<Block>,
    shards: Shards,
}

impl State {
    /// Gives `block` to the shards. Returns work that they need fences for, which can block.
    fn free(&mut self, block: Option<Block>) -> Option<Pending> {
        let Block { token, layout, pending, .. } = block?;
        self.shards.free(Token::from_bits(token), padded_size(layout), pending)
    }

    /// Frees `last_freed`, as `free` does.
    fn settle(&mut self) -> Option<Pending> {
        let block = self.last_freed.take();
        self.free(block)
    }

    fn take_free_slabs(&mut self) -> Vec<(u64, Pending)> {
        self.settle();
        self.shards.take_free_slabs()
    }
}

fn fence(parked: Option<Pending>) {
    if let Some(pending) = parked {
        // Without its fences the block only stays parked for longer.
        let _ = ext::check().and_then(|()| ext::fence(&pending));
    }
}

impl Pool {
    /// An empty pool of the device's memory.
    pub fn new(device: &Device) -> Self {
        Self(Arc::new(Inner { device: device.clone(), state: Mutex::default() }))
    }

    /// The bytes that are allocated from it, each block rounded up to 256.
    pub fn live_bytes(&self) -> usize {
        let state = ext::lock(&self.0.state);
        let freed = state.last_freed.as_ref().map_or(0, |block| padded_size(block.layout));
        (state.shards.live_bytes() - freed) as usize
    }

    /// The bytes that it has from the driver.
    pub fn held_bytes(&self) -> usize {
        ext::lock(&self.0.state).shards.held_bytes() as usize
    }

    #[inline(never)]
    fn place(&self, mut state: MutexGuard<State>, stream: u64, layout: Layout) -> Result<Block> {
        let (parked, size) = (state.settle(), padded_size(layout));
        let placed = state.shards.allocate(stream, size);
        drop(state);
        fence(parked);
        let Placed { address, token, pending } = match placed {
            Some(placed) => placed,
            None => self.miss(stream, size)?,
        };
        let mask = layout.align() as u64 - 1;
        Ok(Block { address: (address + mask) & !mask, layout, token: token.to_bits(), pending })
    }

    #[inline(never)]
    fn displace(mut state: MutexGuard<State>, block: Block) {
        let earlier = state.last_freed.replace(block);
        let parked = state.free(earlier);
        drop(state);
        fence(parked);
    }

    #[cold]
    fn miss(&self, stream: u64, size: u64) -> Result<Placed> {
        ext::run_deferred();
        let mut state = ext::lock(&self.0.state);
        let parked = state.settle();
        let placed = state.shards.allocate_idle(stream, size);
        let step = state.shards.held_by(stream).min(LARGEST_STEP);
        drop(state);
        fence(parked);
        if let Some(placed) = placed {
            return Ok(placed);
        }

        let least = size.next_multiple_of(SMALLEST_SLAB);
        let mut placed = self.grow(stream, least.max(step), size)?;
        if placed.is_none() && step > least {
            placed = self.grow(stream, least, size)?;
        }
        if let Some(placed) =
            placed.or_else(|| ext::lock(&self.0.state).shards.allocate_any(stream, size))
        {
            return Ok(placed);
        }
        // No trimming makes room for more than the device has.
        if size <= self.0.device.properties().total_memory as u64 {
            self.trim();
            if let Some(placed) = self.grow(stream, least, size)? {
                return Ok(placed);
            }
        }
        Err(Error::out_of_memory(size as usize))
    }

    /// None if the device has no room for the slab.
    fn grow(&self, stream: u64, slab_size: u64, size: u64) -> Result<Option<Placed>> {
        let device = &self.0.device;
        let layout = Layout::from_size_align(slab_size as usize, GRANULE as usize).ok();
        let layout = layout.filter(|layout| layout.size() <= device.properties().total_memory);
        match layout.map(|layout| ext::allocate_device(device, layout)) {
            Some(Ok((address, _))) => {
                Ok(Some(ext::lock(&self.0.state).shards.grow(stream, address, slab_size, size)))
            }
            Some(Err(error)) if error.kind() != ErrorKind::OutOfMemory => Err(error),
            _ => Ok(None),
        }
    }
}

/// The bytes of a range that holds `layout` wherever it starts.
#[inline]
fn padded_size(layout: Layout) -> u64 {
    let padding = (layout.align() as u64).saturating_sub(GRANULE);
    (layout.size() as u64).max(1).next_multiple_of(GRANULE) + padding
}

// SAFETY: a heap hands out each range once, with all the work that was pending when any of its
// free ranges came back. A slab moves or is freed only after that work.
unsafe impl MemoryResource for Pool {
    #[inline]
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::check()?;
        check_device(&self.0.device, stream)?;
        let (stream, mut state) = (ext::stream_id(stream), ext::lock(&self.0.state));
        let fits =
            |block: &mut Block| block.layout == layout && ext::is_only_on(&block.pending, stream);
        match state.last_freed.take_if(fits) {
            Some(block) => Ok(block),
            None => self.place(state, stream, layout),
        }
    }

    #[inline]
    unsafe fn deallocate(&self, block: Block) {
        let mut state = ext::lock(&self.0.state);
        match &mut state.last_freed {
            vacant @ None => *vacant = Some(block),
            Some(_) => Self::displace(state, block),
        }
    }

    /// Returns every wholly free slab to the driver, and blocks until their work has finished.
    fn trim(&self) {
        if ext::check().is_ok() {
            ext::run_deferred();
            let slabs = ext::lock(&self.0.state).take_free_slabs();
            free_slabs(&self.0.device, slabs);
        }
    }
}

fn free_slabs(device: &Device, slabs: Vec<(u64, Pending)>) {
    for (address, pending) in slabs {
        // SAFETY: the slab came from the driver, has left its heap, and this is all its work.
        unsafe { ext::free_device(device, address, &pending) };
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let (device, state) = (self.device.clone(), mem::take(&mut self.state));
        ext::clean_up(move || free_slabs(&device, ext::lock(&state).take_free_slabs()));
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (live, held) = (self.live_bytes(), self.held_bytes());
        write!(f, "pool of {:?} with {live} bytes live of {held}", self.0.device)
    }
}
