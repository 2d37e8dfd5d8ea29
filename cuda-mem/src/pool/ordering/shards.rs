//! The warm paths, which visit one shard at its home and take no other lock.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::books::Ledger;
use super::home::{Home, Table, Visit};
use super::refusal::Refusal;
use super::{Books, Placed, Shard};
use crate::pool::placement::{Place, Range};
use crate::sync::Mutex;
use crate::{Pending, Result, Stream, ext};

pub(crate) struct Shards {
    /// By index. Each is empty while its shard is in the books.
    pub(super) homes: Table<Home<Shard>>,
    /// By a stream's slot: 1 more than the index of the shard of the last stream to come with that
    /// slot, or 0. It is only a hint, since a shard knows its stream.
    pub(super) by_slot: Table<AtomicU32>,
    pub(super) ledger: Mutex<Ledger>,
    pub(crate) refusal: Refusal,
}

impl Shards {
    pub(crate) fn new(limit: u64) -> Self {
        let (ledger, refusal) = (Mutex::new(Ledger::new(limit)), Refusal::default());
        Self { homes: Table::new(), by_slot: Table::new(), ledger, refusal }
    }

    #[inline(always)]
    pub(super) fn index_of(&self, stream: &Stream) -> Option<u32> {
        self.by_slot.get(ext::stream_slot(stream))?.load(Relaxed).checked_sub(1)
    }

    #[inline(always)]
    fn visit(&self, stream: &Stream) -> Option<Visit<'_, Shard>> {
        let shard = self.homes.get(self.index_of(stream)? as usize)?.visit()?;
        (shard.stream == ext::stream_id(stream)).then_some(shard)
    }

    /// Places a block in the stream's own free memory, if its shard is at home.
    #[inline(always)]
    pub(crate) fn allocate(&self, stream: &Stream, size: u64) -> Option<Placed> {
        self.visit(stream)?.allocate(size)
    }

    /// As `allocate`, after freeing what is parked there and no longer busy.
    #[inline]
    pub(crate) fn unpark_and_allocate(&self, stream: &Stream, size: u64) -> Result<Option<Placed>> {
        match self.visit(stream) {
            Some(mut shard) if shard.has_parked() => shard.unpark_and_allocate(size),
            _ => Ok(None),
        }
    }

    #[inline(always)]
    pub(crate) fn free(&self, place: Place, pending: Pending) {
        match self.homes[place.heap as usize].visit() {
            Some(mut shard) => shard.free(place.node, pending),
            None => self.free_in_books(place, pending),
        }
    }

    #[inline(never)]
    fn free_in_books(&self, place: Place, pending: Pending) {
        let mut books = Books::open(self);
        books.shard(place.heap).free(place.node, pending);
        books.send_home(place.heap);
    }

    /// Frees all of a block but `range`.
    pub(crate) fn shrink(&self, block: Placed, range: &Range) -> Placed {
        let (index, mut books) = (block.place.heap, Books::open(self));
        let block = books.shard(index).shrink(block, range);
        books.send_home(index);
        block
    }
}
