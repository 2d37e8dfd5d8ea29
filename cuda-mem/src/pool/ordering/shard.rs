//! One stream's share of the pool.

use std::borrow::{Borrow, BorrowMut};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem;

use crate::ext::{self, Clock};
use crate::pool::placement::{Heap, Node, Place, Range, State, Tag};
use crate::{Pending, Result};

/// For how many looks at the whole pool a shard stays wary after it has traded memory.
const WARINESS: u32 = 64;

/// Parked nodes keep their streams' events, so they must not pile up in a pool with room to spare.
const FEW_PARKED: usize = 32;

/// A live block.
pub(crate) struct Placed {
    pub(crate) address: u64,
    pub(crate) place: Place,
    pub(crate) pending: Pending,
}

/// The block that a shard placed last, while nothing else has happened to its heap. If it is freed,
/// the best fit for its size is the same block again. So it stays live in the heap for now, and a
/// loop that allocates a temporary does no merging and splitting.
#[derive(Clone, Copy)]
struct Recent {
    /// 0 if there is no such block, as is always so in the books.
    size: u64,
    address: u64,
    place: Place,
    /// Its epoch once it has been freed, and until then `LIVE`.
    epoch: u64,
}

const LIVE: u64 = u64::MAX;

/// Such a loop needs only the first cache line, and two threads' shards share none.
#[repr(C, align(128))]
pub(super) struct Shard {
    /// Its stream's id, or 0.
    pub(super) stream: u64,
    /// That stream's. The epochs of free nodes are on it, or else are finished by it.
    clock: Option<Clock>,
    recent: Recent,
    /// How much its live bytes have grown since the books took note, modulo 2^64.
    pub(super) live_change: u64,
    /// No free node has a later epoch.
    newest: u64,
    /// Freed nodes that other streams may still be using, by ticket, the oldest first. In the heap
    /// they would make this stream wait for those.
    parked: BTreeMap<u64, (u32, Pending)>,
    tickets: u64,
    /// With this many parked, it allocates no more until it has looked which of them can be freed.
    most_parked: usize,
    /// A free block of this size or more is not split without a look at the whole pool. Streams
    /// that trade memory and each cut up their own large blocks hold up to twice as much.
    large: u64,
    /// The looks that are left before `large` is lifted.
    wariness: u32,
    /// An inquiry's number, and an epoch that it found unfinished.
    pub(super) busy: Cell<(u64, u64)>,
    heap: Heap,
}

impl Shard {
    pub(super) fn new(heap: Heap) -> Self {
        Self {
            stream: 0,
            clock: None,
            newest: 0,
            recent: Recent { size: 0, address: 0, place: Place { heap: 0, node: 0 }, epoch: LIVE },
            heap,
            parked: BTreeMap::new(),
            tickets: 0,
            most_parked: FEW_PARKED,
            live_change: 0,
            large: u64::MAX,
            wariness: 0,
            busy: Cell::default(),
        }
    }

    /// Gives it to a stream that it [suits](Self::suits), or if it is empty to none.
    pub(super) fn assign(&mut self, stream: u64, clock: Option<Clock>) {
        self.newest = if clock.is_some() { self.newest } else { 0 };
        (self.stream, self.clock) = (stream, clock);
        self.calm();
    }

    /// Whether the epochs of its free nodes have finished, and would say so on `clock` too.
    pub(super) fn suits(&self, clock: &Clock) -> Result<bool> {
        Ok(self.newest <= clock.finished() && self.probe(self.newest)?)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.heap.size() == 0
    }

    #[inline]
    pub(super) fn finished(&self) -> u64 {
        self.clock.as_ref().map_or(u64::MAX, Clock::finished)
    }

    pub(super) fn probe(&self, epoch: u64) -> Result<bool> {
        self.clock.as_ref().map_or(Ok(true), |clock| clock.probe(epoch))
    }

    pub(super) fn parked_work(&self, ticket: u64) -> &Pending {
        &self.parked[&ticket].1
    }

    /// Places a block in its own free memory, unless it is wary of the best fit or has parked a
    /// lot.
    #[inline(always)]
    pub(super) fn allocate(&mut self, size: u64) -> Option<Placed> {
        if self.recent.size != size || self.recent.epoch == LIVE {
            self.settle();
            let node = self.heap.best(size)?;
            let Node { size: found, address, .. } = *self.heap.node(node);
            if (found >= self.large && found != size) || self.parked.len() >= self.most_parked {
                return None;
            }
            let epoch = self.heap.allocate(node, size, self.finished());
            self.recent =
                Recent { size, address, place: Place { heap: self.heap.index(), node }, epoch };
        }
        let epoch = mem::replace(&mut self.recent.epoch, LIVE);
        self.live_change = self.live_change.wrapping_add(size);
        Some(Placed {
            address: self.recent.address,
            place: self.recent.place,
            pending: self.pending(epoch),
        })
    }

    /// Forgets `recent`, and frees it in the heap if it has been freed. Call it before changing
    /// that.
    #[inline(always)]
    pub(super) fn settle(&mut self) {
        self.recent.size = 0;
        if self.recent.epoch != LIVE {
            let epoch = mem::replace(&mut self.recent.epoch, LIVE);
            self.free_in_heap(self.recent.place.node, epoch);
        }
    }

    #[inline(never)]
    fn free_in_heap(&mut self, node: u32, epoch: u64) -> u32 {
        self.merge(node, epoch)
    }

    #[inline(always)]
    fn merge(&mut self, node: u32, epoch: u64) -> u32 {
        self.newest = self.newest.max(epoch);
        self.heap.free(node, epoch)
    }

    /// Its own best fit, wary or not.
    pub(super) fn best(&self, size: u64) -> Option<u32> {
        self.heap.best(size)
    }

    /// Places a block at the start of a free node.
    pub(super) fn allocate_in(&mut self, node: u32, size: u64) -> Placed {
        let epoch = self.heap.allocate(node, size, self.finished());
        let pending = self.pending(epoch);
        self.hand_out(node, pending)
    }

    /// Counts a live node as a block.
    pub(super) fn hand_out(&mut self, node: u32, pending: Pending) -> Placed {
        let Node { address, size, .. } = *self.heap.node(node);
        self.live_change = self.live_change.wrapping_add(size);
        Placed { address, place: Place { heap: self.heap.index(), node }, pending }
    }

    #[inline(always)]
    pub(super) fn free(&mut self, node: u32, pending: Pending) {
        let epoch = self.epoch_of(pending);
        if let Ok(epoch) = epoch
            && self.recent.place.node == node
            && self.recent.size != 0
        {
            (self.recent.epoch, self.live_change) =
                (epoch, self.live_change.wrapping_sub(self.recent.size));
            return;
        }
        self.settle();
        self.live_change = self.live_change.wrapping_sub(self.heap.node(node).size);
        match epoch {
            Ok(epoch) => self.merge(node, epoch),
            Err(pending) => self.park(node, pending),
        };
    }

    /// Frees all of a block but `range`.
    pub(super) fn shrink(&mut self, block: Placed, range: &Range) -> Placed {
        let (node, rest) = self.split_around(block.place.node, range);
        rest.into_iter().flatten().for_each(|rest| self.free(rest, block.pending.clone()));
        Placed { address: range.start, place: Place { node, ..block.place }, ..block }
    }

    /// Makes a live node spare, and returns the node that it is then part of.
    pub(super) fn store(&mut self, node: u32, pending: Pending) -> u32 {
        match self.epoch_of(pending) {
            Ok(epoch) => self.free_in_heap(node, epoch),
            Err(pending) => self.park(node, pending),
        }
    }

    #[inline(always)]
    fn epoch_of(&mut self, pending: Pending) -> Result<u64, Pending> {
        match &mut self.clock {
            Some(clock) => clock.epoch_of(pending),
            None => Err(pending),
        }
    }

    #[inline(never)]
    fn park(&mut self, node: u32, pending: Pending) -> u32 {
        self.tickets += 1;
        self.heap.park(node, self.tickets);
        self.parked.insert(self.tickets, (node, pending));
        node
    }

    #[inline]
    pub(super) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// Frees the oldest parked nodes, as far as other streams are done with them, and then tries
    /// [`allocate`](Self::allocate). It must have a stream.
    #[inline(never)]
    pub(super) fn unpark_and_allocate(&mut self, size: u64) -> Result<Option<Placed>> {
        self.settle();
        while let Some(oldest) = self.parked.first_entry()
            && ext::probe(&oldest.get().1, self.stream)?
        {
            let (node, pending) = oldest.remove();
            self.heap.seize(node);
            self.store(node, pending);
        }
        self.most_parked = FEW_PARKED.max(2 * self.parked.len());
        Ok(self.allocate(size))
    }

    /// Makes the part of a spare node that lies in `range` a live node. Returns that, and its work.
    pub(super) fn isolate(&mut self, node: u32, range: &Range) -> (u32, Pending) {
        let Node { state, tag, .. } = *self.heap.node(node);
        let parked = (state == State::Parked).then(|| self.parked.remove(&tag.epoch)).flatten();
        self.heap.seize(node);
        let (node, rest) = self.split_around(node, range);
        for rest in rest.into_iter().flatten() {
            match &parked {
                Some((_, pending)) => self.park(rest, pending.clone()),
                None => self.heap.free_tagged(rest, tag),
            };
        }
        (node, parked.map_or_else(|| self.work_on(node, tag), |(_, pending)| pending))
    }

    /// The work on a spare node.
    pub(super) fn spare_work(&mut self, node: u32) -> Pending {
        match *self.heap.node(node) {
            Node { state: State::Parked, tag, .. } => self.parked_work(tag.epoch).clone(),
            Node { tag, .. } => self.work_on(node, tag),
        }
    }

    fn work_on(&mut self, node: u32, tag: Tag) -> Pending {
        self.pending(if tag.until > self.heap.node(node).address { tag.epoch } else { 0 })
    }

    /// Returns the part of a live node that lies in `range`, and the parts outside.
    fn split_around(&mut self, node: u32, range: &Range) -> (u32, [Option<u32>; 2]) {
        let upper =
            (range.end < self.heap.node(node).end()).then(|| self.heap.split(node, range.end));
        if range.start > self.heap.node(node).address {
            (self.heap.split(node, range.start), [Some(node), upper])
        } else {
            (node, [None, upper])
        }
    }

    #[inline(always)]
    fn pending(&mut self, epoch: u64) -> Pending {
        self.clock.as_mut().map_or_else(Pending::default, |clock| clock.pending(epoch))
    }

    pub(super) fn become_wary(&mut self, large: u64) {
        (self.large, self.wariness) = (large, WARINESS);
    }

    /// After a look at the whole pool that found nothing better than its own memory.
    pub(super) fn relax(&mut self) {
        self.wariness = self.wariness.saturating_sub(1);
        if self.wariness == 0 {
            self.calm();
        }
    }

    pub(super) fn calm(&mut self) {
        (self.large, self.wariness) = (u64::MAX, 0);
    }
}

impl Borrow<Heap> for Shard {
    #[inline]
    fn borrow(&self) -> &Heap {
        &self.heap
    }
}

impl BorrowMut<Heap> for Shard {
    #[inline]
    fn borrow_mut(&mut self) -> &mut Heap {
        &mut self.heap
    }
}
