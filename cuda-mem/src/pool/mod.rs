//! The stream-ordered pool. `docs/pool.md` says what users see.
//!
//! It has three parts, each of which knows only the one before: `placement` says where blocks lie,
//! `ordering` which stream may have them, and `backing` gets the memory. `miss` is the policy that
//! joins them. The backing's lock is taken before those of `ordering`.

mod backing;
mod builder;
mod exclusive;
mod miss;
mod ordering;
mod placement;
#[cfg(test)]
mod placement_tests;
mod siblings;
mod trim;

use std::alloc::Layout;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::Arc;
use std::{fmt, mem};

use cuda_driver::{Device, MemoryKind};

use self::backing::Backing;
pub use self::builder::PoolBuilder;
use self::exclusive::Exclusive;
use self::ordering::{Books, Placed, Shards};
use self::placement::{GRANULE, Place};
pub(crate) use self::siblings::make_room;
use crate::resource::check_device;
use crate::{Block, MemoryResource, Result, Shortage, Stream, ext};

/// The token of a block of no bytes.
const NO_PLACE: u64 = u64::MAX;

type OnPressure = Box<dyn Fn(&Shortage) -> bool + Send + Sync>;

/// Memory that is kept for reuse, so that allocating and freeing make no driver call.
///
/// Each stream reuses what it freed, by best fit, with no wait and under a lock of its own. When
/// that runs short the pool takes memory that other streams are done with, and then grows, so
/// independent streams stay independent. When it cannot grow it hands out memory that other streams
/// still use, ordered after just those, and then makes one block of scattered free memory.
///
/// Freeing does not block. Allocating does if memory has to be given back first, to an upstream
/// that waits when it frees or by the other pools of a full device, until the work on that memory
/// has finished.
///
/// Blocks are aligned to at least 512 bytes, as textures need. Clones are the same pool. Its memory
/// goes back on [`trim`](MemoryResource::trim), and when it and all its buffers are gone, which blocks until
/// their work has finished.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

/// Closes the pool where the driver may be called.
struct Shared(ManuallyDrop<Core>);

pub(crate) struct Core {
    device: Device,
    /// The backing has it too, but is locked while the pool grows.
    upstream: Option<Arc<dyn MemoryResource>>,
    kind: MemoryKind,
    shards: Shards,
    backing: Exclusive<Box<dyn Backing>>,
    release_threshold: Option<u64>,
    may_wait: bool,
    on_pressure: Option<OnPressure>,
}

/// How a [`Pool`] stands, and what it has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStatistics {
    /// What is allocated from it, each block rounded up to 512.
    pub live_bytes: usize,
    /// What it has from its source, live or free.
    pub held_bytes: usize,
    /// The most that it has held.
    pub peak_held_bytes: usize,
    /// Its largest free range, whichever streams have used it.
    pub largest_free_bytes: usize,
    /// The most that it may hold.
    pub limit: Option<usize>,
    /// How many blocks it has placed in memory that other streams were done with.
    pub trades: u64,
    /// How many blocks it has placed in memory that other streams were still using.
    pub waits: u64,
    /// How much free memory it has mapped at another address.
    pub remapped_bytes: u64,
}

impl Pool {
    /// An empty pool of the device's memory, with no limit.
    ///
    /// # Errors
    ///
    /// Only if the driver fails to say what the device can do.
    pub fn new(device: &Device) -> Result<Self> {
        Self::builder(device).build()
    }

    /// Options for a pool that serves the device's streams.
    pub fn builder(device: &Device) -> PoolBuilder {
        PoolBuilder::new(device)
    }

    fn from_core(core: Core) -> Self {
        let shared = Arc::new(Shared(ManuallyDrop::new(core)));
        siblings::register(&shared);
        Self(shared)
    }

    /// Its figures, all of one moment. Makes no driver call, but holds its streams up briefly.
    pub fn statistics(&self) -> PoolStatistics {
        let mut books = Books::open(&self.0.shards);
        let Shortage { live, held, largest_free, limit, .. } = books.shortage(0);
        PoolStatistics {
            live_bytes: live,
            held_bytes: held,
            peak_held_bytes: books.peak_held as usize,
            largest_free_bytes: largest_free,
            limit: (limit != usize::MAX).then_some(limit),
            trades: books.trades,
            waits: books.waits,
            remapped_bytes: books.remapped,
        }
    }

    /// Releases free memory until it holds at most `bytes`, as far as no live block shares a slab
    /// or chunk with that. Blocks until the work on it has finished.
    pub fn trim_to(&self, bytes: usize) {
        self.0.trim_to(bytes as u64);
    }
}

impl Core {
    /// Serves whatever the warm path did not.
    #[inline(never)]
    fn allocate_slowly(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        ext::check()?;
        check_device(&self.device, stream)?;
        let (size, align) = (padded(layout.size()), layout.align() as u64);
        if size == 0 {
            return Ok(Block { token: NO_PLACE, ..Block::new(align.max(GRANULE), layout) });
        }
        let place = |size| {
            let warm = (align > GRANULE).then(|| self.shards.allocate(stream, size)).flatten();
            warm.map_or_else(|| self.miss(stream, size, layout.size()), Ok)
        };
        // Blocks of one size tend to be aligned by themselves, and padding may not fit the limit.
        let mut placed = place(size)?;
        if placed.address & (align - 1) != 0 {
            self.shards.free(placed.place, placed.pending);
            let roomy = place(size + (align - GRANULE))?;
            let start = roomy.address.next_multiple_of(align);
            placed = self.shards.shrink(roomy, &(start..start + size));
        }
        Ok(block(placed, layout))
    }
}

#[inline(always)]
fn padded(size: usize) -> u64 {
    (size as u64 + (GRANULE - 1)) & !(GRANULE - 1)
}

#[inline(always)]
fn block(Placed { address, place, pending }: Placed, layout: Layout) -> Block {
    Block { address, layout, token: place.to_bits(), pending }
}

// SAFETY: a range is in one heap and is handed out once, with all the work that was pending when
// any part of it came back. It is unmapped only after that work, or goes to the upstream with it.
unsafe impl MemoryResource for Pool {
    fn allocate(&self, stream: &Stream, layout: Layout) -> Result<Block> {
        if layout.size() > 0
            && layout.align() as u64 <= GRANULE
            && ext::is_allowed()
            && let Some(placed) = self.0.shards.allocate(stream, padded(layout.size()))
        {
            return Ok(block(placed, layout));
        }
        self.0.allocate_slowly(stream, layout)
    }

    unsafe fn deallocate(&self, Block { token, pending, .. }: Block) {
        if token != NO_PLACE {
            self.0.shards.free(Place::from_bits(token), pending);
        }
    }

    #[inline]
    fn kind(&self) -> MemoryKind {
        self.0.kind
    }

    fn is_reachable_from(&self, device: &Device) -> bool {
        let upstream = self.0.upstream.as_ref();
        let own = || ext::reaches(device, &self.0.device);
        upstream.map_or_else(own, |upstream| upstream.is_reachable_from(device))
    }

    /// As [`trim_to(0)`](Pool::trim_to).
    fn trim(&self) {
        self.trim_to(0);
    }
}

impl Deref for Shared {
    type Target = Core;
    #[inline]
    fn deref(&self) -> &Core {
        &self.0
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        let core = unsafe { ManuallyDrop::take(&mut self.0) };
        ext::clean_up(move || {
            let (bytes, work) = core.spare().unwrap_or_default();
            let home = (core.kind == MemoryKind::Device).then_some(&core.device);
            ext::wait_and_free(work, ext::FreedBytes::new(home, bytes as usize), move || {
                core.trim_to(0);
                // Blocks that never came back stay valid, and so must their upstream.
                if Books::open(&core.shards).held > 0 {
                    mem::forget(core.backing);
                }
            });
        });
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let PoolStatistics { live_bytes: live, held_bytes: held, .. } = self.statistics();
        write!(f, "pool of {:?} with {live} bytes live of {held}", self.0.device)
    }
}
