//! The stream-ordered pool: `heap` places, `shards` orders, and this file gets and returns slabs.

mod bins;
mod heap;
mod shards;

use std::alloc::Layout;
use std::sync::{Arc, Mutex};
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
    shards: Mutex<Shards>,
}

impl Pool {
    /// An empty pool of the device's memory.
    pub fn new(device: &Device) -> Self {
        Self(Arc::new(Inner { device: device.clone(), shards: Mutex::default() }))
    }

    /// The bytes that are allocated from it, each block rounded up to 256.
    pub fn live_bytes(&self) -> usize {
        ext::lock(&self.0.shards).live_bytes() as usize
    }

    /// The bytes that it has from the driver.
    pub fn held_bytes(&self) -> usize {
        ext::lock(&self.0.shards).held_bytes() as usize
    }

    #[cold]
    fn miss(&self, stream: u64, size: u64) -> Result<Placed> {
        ext::run_deferred();
        let mut shards = ext::lock(&self.0.shards);
        if let Some(placed) = shards.allocate_idle(stream, size) {
            return Ok(placed);
        }
        let step = shards.held_by(stream).min(LARGEST_STEP);
        drop(shards);

        let least = size.next_multiple_of(SMALLEST_SLAB);
        let mut placed = self.grow(stream, least.max(step), size)?;
        if placed.is_none() && step > least {
            placed = self.grow(stream, least, size)?;
        }
        if let Some(placed) =
            placed.or_else(|| ext::lock(&self.0.shards).allocate_any(stream, size))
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
                Ok(Some(ext::lock(&self.0.shards).grow(stream, address, slab_size, size)))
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
        let (stream, size) = (ext::stream_id(stream), padded_size(layout));
        let placed = ext::lock(&self.0.shards).allocate(stream, size);
        let Placed { address, token, pending } = match placed {
            Some(placed) => placed,
            None => self.miss(stream, size)?,
        };
        let mask = layout.align() as u64 - 1;
        Ok(Block { address: (address + mask) & !mask, layout, token: token.to_bits(), pending })
    }

    #[inline]
    unsafe fn deallocate(&self, block: Block) {
        let (token, size) = (Token::from_bits(block.token), padded_size(block.layout));
        let parked = ext::lock(&self.0.shards).free(token, size, block.pending);
        if let Some(pending) = parked {
            // Without its fences the block only stays parked for longer.
            let _ = ext::check().and_then(|()| ext::fence(&pending));
        }
    }

    /// Returns every wholly free slab to the driver, and blocks until their work has finished.
    fn trim(&self) {
        if ext::check().is_ok() {
            ext::run_deferred();
            let slabs = ext::lock(&self.0.shards).take_free_slabs();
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
        let (device, shards) = (self.device.clone(), mem::take(&mut self.shards));
        ext::clean_up(move || free_slabs(&device, ext::lock(&shards).take_free_slabs()));
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (live, held) = (self.live_bytes(), self.held_bytes());
        write!(f, "pool of {:?} with {live} bytes live of {held}", self.0.device)
    }
}
