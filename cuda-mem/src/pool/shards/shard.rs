//! One stream's part of the pool: a heap, and the work that may still be using its spare memory.
//!
//! A freed block on which only the shard's own stream has work merges into the heap, tagged with an
//! epoch of that stream. A block that other streams may still be using becomes a *pending free*,
//! because reusing it, or anything that it merged with, would make this stream wait for them.

use std::borrow::{Borrow, BorrowMut};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem;

use cuda_driver::Pending;
use cuda_driver::ext;
use cuda_driver::ext::ordering::Clock;
use cuda_sys::Result;

use crate::pool::heap::{Heap, Node, NodeId, Range, State, Tag};

/// The lowest value of [`Shard::max_pending_frees`]. Pending frees keep their streams' events
/// alive, so they must not pile up even in a pool that has memory to spare.
const MIN_PENDING_FREE_LIMIT: usize = 32;

/// A live block, with the work that its first use has to be ordered after.
pub(crate) struct Allocation {
    pub(crate) address: u64,
    pub(crate) id: NodeId,
    pub(crate) pending: Pending,
}

/// The block that a shard allocated last, for as long as nothing else has changed its heap.
///
/// If that block is freed, the best fit for its size is the same block again. So the heap is not
/// told of the free yet, and a loop that allocates one temporary never merges or splits.
#[derive(Clone, Copy)]
struct LastBlock {
    /// It is 0 if there is no such block, which is always so in a shard that has been collected.
    size: u64,
    address: u64,
    id: NodeId,
    /// The epoch of the block's last use once it has been freed, and `NOT_FREED` until then.
    epoch: u64,
}

const NOT_FREED: u64 = u64::MAX;

struct PendingFree {
    node: u32,
    work: Pending,
}

/// The fields are ordered so that reusing `last_block` touches only the first cache line. The
/// alignment keeps the shards of two threads off each other's cache lines.
#[repr(C, align(128))]
pub(crate) struct Shard {
    /// The id of the shard's stream, or 0 if it has none.
    pub(crate) stream: u64,
    /// That stream's clock. Each free node's epoch is one of that stream's, or else is an older one
    /// that this clock reports as finished.
    clock: Option<Clock>,
    last_block: LastBlock,
    /// The change in live bytes since the shard was last collected, and the highest it has been.
    live_change: i64,
    peak_live_change: i64,
    /// Whether this is its stream's shard for small blocks.
    pub(crate) is_for_small_blocks: bool,
    /// No free node has a later epoch than this.
    latest_epoch: u64,
    /// By ticket, which puts the oldest first.
    pending_frees: BTreeMap<u64, PendingFree>,
    last_ticket: u64,
    /// With this many pending frees, [`allocate`](Self::allocate) misses until they are checked.
    max_pending_frees: usize,
    /// [`allocate`](Self::allocate) misses rather than split a free node of this size or more. It
    /// is `u64::MAX` unless the policy has told the shard to avoid splitting.
    min_unsplit_size: u64,
    /// How many more misses the shard avoids splitting for.
    unsplit_misses_left: u32,
    /// The number of a readiness query, and an epoch that this query found unfinished.
    pub(super) found_busy: Cell<(u64, u64)>,
    heap: Heap,
}

impl Shard {
    pub(super) fn new(heap: Heap, is_for_small_blocks: bool) -> Self {
        Self {
            stream: 0,
            clock: None,
            last_block: LastBlock { size: 0, address: 0, id: heap.id(0), epoch: NOT_FREED },
            live_change: 0,
            peak_live_change: 0,
            is_for_small_blocks,
            latest_epoch: 0,
            pending_frees: BTreeMap::new(),
            last_ticket: 0,
            max_pending_frees: MIN_PENDING_FREE_LIMIT,
            min_unsplit_size: u64::MAX,
            unsplit_misses_left: 0,
            found_busy: Cell::default(),
            heap,
        }
    }

    /// Gives the shard to a stream, for whose clock [`can_adopt`](Self::can_adopt) must be true.
    pub(super) fn assign(&mut self, stream: u64, clock: Clock) {
        self.stream = stream;
        self.clock = Some(clock);
        self.allow_splitting();
    }

    /// Detaches the shard from its stream if it has no memory.
    pub(super) fn detach_if_empty(&mut self) {
        if self.size() == 0 {
            self.stream = 0;
            self.clock = None;
            self.latest_epoch = 0;
            self.allow_splitting();
        }
    }

    /// Whether the epochs of all free nodes have finished, and `clock` would say so too.
    pub(super) fn can_adopt(&self, clock: &Clock) -> Result<bool> {
        Ok(self.latest_epoch <= clock.finished() && self.query_epoch(self.latest_epoch)?)
    }

    /// Returns the latest epoch that is known to have finished. Makes no driver call.
    #[inline]
    pub(super) fn finished_epoch(&self) -> u64 {
        self.clock.as_ref().map_or(u64::MAX, Clock::finished)
    }

    /// Asks the driver whether `epoch` has finished. Never blocks.
    pub(super) fn query_epoch(&self, epoch: u64) -> Result<bool> {
        self.clock.as_ref().map_or(Ok(true), |clock| clock.probe(epoch))
    }

    /// Allocates the best fit in the shard's own free memory. It misses if nothing fits, if the
    /// shard avoids splitting the best fit, or if there are too many pending frees. Reusing the
    /// [`LastBlock`] skips those checks.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, size: u64) -> Option<Allocation> {
        let can_reuse_last = self.last_block.size == size && self.last_block.epoch != NOT_FREED;
        if !can_reuse_last {
            self.flush_last_block();
            let node = self.heap.best_fit(size)?;
            let Node { size: free_size, address, .. } = *self.heap.node(node);
            let avoids_splitting = free_size >= self.min_unsplit_size && free_size != size;
            if avoids_splitting || self.pending_frees.len() >= self.max_pending_frees {
                return None;
            }
            let epoch = self.heap.allocate(node, size, self.finished_epoch());
            self.last_block = LastBlock { size, address, id: self.heap.id(node), epoch };
        }
        let epoch = mem::replace(&mut self.last_block.epoch, NOT_FREED);
        self.count_live(size);
        Some(Allocation {
            address: self.last_block.address,
            id: self.last_block.id,
            pending: self.work_until(epoch),
        })
    }

    #[inline(always)]
    fn count_live(&mut self, size: u64) {
        self.live_change += size as i64;
        self.peak_live_change = self.peak_live_change.max(self.live_change);
    }

    /// Returns the change in live bytes since this was last called, and the highest it has been.
    #[inline]
    pub(super) fn take_live_change(&mut self) -> (i64, i64) {
        (mem::take(&mut self.live_change), mem::take(&mut self.peak_live_change))
    }

    /// Returns how much memory the shard has, live or spare.
    pub(crate) fn size(&self) -> u64 {
        self.heap.size()
    }

    /// Returns the best fit in the shard's own free memory, even if it avoids splitting that node.
    pub(crate) fn best_fit(&self, size: u64) -> Option<NodeId> {
        self.heap.best_fit(size).map(|node| self.heap.id(node))
    }

    /// Hands out a live node as a block, and counts its bytes as live.
    pub(super) fn hand_out(&mut self, node: u32, pending: Pending) -> Allocation {
        let Node { address, size, .. } = *self.heap.node(node);
        self.count_live(size);
        Allocation { address, id: self.heap.id(node), pending }
    }

    /// Hands out the first `size` bytes of a live node as a block, and makes the rest spare.
    pub(crate) fn hand_out_start(&mut self, node: u32, size: u64, pending: Pending) -> Allocation {
        let range = self.heap.node(node).range();
        if range.start + size < range.end {
            let rest = self.heap.split(node, range.start + size);
            self.make_spare(rest, pending.clone());
        }
        self.hand_out(node, pending)
    }

    /// Frees a block that `pending` may still be using.
    #[inline(always)]
    pub(super) fn free(&mut self, node: u32, pending: Pending) {
        let epoch = self.epoch_of(pending);
        if let Ok(epoch) = epoch
            && self.last_block.id.node == node
            && self.last_block.size != 0
        {
            self.last_block.epoch = epoch;
            self.live_change -= self.last_block.size as i64;
            return;
        }
        self.flush_last_block();
        self.live_change -= self.heap.node(node).size as i64;
        match epoch {
            Ok(epoch) => self.merge(node, epoch),
            Err(pending) => self.add_pending_free(node, pending),
        };
    }

    /// Frees the parts of a block that lie outside `range`.
    pub(super) fn shrink(&mut self, block: Allocation, range: &Range) -> Allocation {
        let (node, outside) = self.split_around(block.id.node, range);
        for part in outside.into_iter().flatten() {
            self.free(part, block.pending.clone());
        }
        Allocation { address: range.start, id: self.heap.id(node), pending: block.pending }
    }

    /// Forgets the last block, and tells the heap if it has been freed. This must come before any
    /// other change to the heap.
    #[inline(always)]
    pub(super) fn flush_last_block(&mut self) {
        self.last_block.size = 0;
        if self.last_block.epoch != NOT_FREED {
            let epoch = mem::replace(&mut self.last_block.epoch, NOT_FREED);
            self.merge_out_of_line(self.last_block.id.node, epoch);
        }
    }

    /// Frees a live node in the heap, and returns the node that it merged into.
    #[inline(always)]
    fn merge(&mut self, node: u32, epoch: u64) -> u32 {
        self.latest_epoch = self.latest_epoch.max(epoch);
        self.heap.free(node, epoch)
    }

    /// Does the same as `merge`, whose code is large enough that only `free` should inline it.
    #[inline(never)]
    fn merge_out_of_line(&mut self, node: u32, epoch: u64) -> u32 {
        self.merge(node, epoch)
    }

    /// Makes spare a live node that is not counted as a block. Returns the node that contains it.
    pub(super) fn make_spare(&mut self, node: u32, pending: Pending) -> u32 {
        match self.epoch_of(pending) {
            Ok(epoch) => self.merge_out_of_line(node, epoch),
            Err(pending) => self.add_pending_free(node, pending),
        }
    }

    #[inline(never)]
    fn add_pending_free(&mut self, node: u32, work: Pending) -> u32 {
        self.last_ticket += 1;
        self.heap.make_pending_free(node, self.last_ticket);
        self.pending_frees.insert(self.last_ticket, PendingFree { node, work });
        node
    }

    #[inline]
    pub(super) fn has_pending_frees(&self) -> bool {
        !self.pending_frees.is_empty()
    }

    pub(super) fn pending_free_work(&self, ticket: u64) -> &Pending {
        &self.pending_frees[&ticket].work
    }

    /// Merges pending frees into the heap, oldest first, up to one that another stream is still
    /// using. Then it tries [`allocate`](Self::allocate). The shard must have a stream.
    #[inline(never)]
    pub(super) fn finish_frees_and_allocate(&mut self, size: u64) -> Result<Option<Allocation>> {
        self.flush_last_block();
        while let Some(oldest) = self.pending_frees.first_entry()
            && ext::ordering::probe(&oldest.get().work, self.stream)?
        {
            let PendingFree { node, work } = oldest.remove();
            self.heap.make_live(node);
            self.make_spare(node, work);
        }
        self.max_pending_frees = MIN_PENDING_FREE_LIMIT.max(2 * self.pending_frees.len());
        Ok(self.allocate(size))
    }

    /// Splits off the part of a spare node that lies in `range`, as a live node that is not counted
    /// as a block. Returns that node and the work on it.
    pub(super) fn split_off(&mut self, node: u32, range: &Range) -> (u32, Pending) {
        let Node { state, tag, .. } = *self.heap.node(node);
        self.heap.make_live(node);
        let (node, outside) = self.split_around(node, range);
        if state == State::PendingFree {
            let work = self.pending_frees.remove(&tag.epoch).expect("the ticket is listed").work;
            for part in outside.into_iter().flatten() {
                self.add_pending_free(part, work.clone());
            }
            (node, work)
        } else {
            for part in outside.into_iter().flatten() {
                self.heap.free_with_tag(part, tag);
            }
            (node, self.tagged_work(node, tag))
        }
    }

    /// Returns the work that may still be using a spare node.
    pub(super) fn work_on(&mut self, node: u32) -> Pending {
        match *self.heap.node(node) {
            Node { state: State::PendingFree, tag, .. } => {
                self.pending_free_work(tag.epoch).clone()
            }
            Node { tag, .. } => self.tagged_work(node, tag),
        }
    }

    /// Returns the work that `tag` stands for, or none if the tag ends below `node`.
    fn tagged_work(&mut self, node: u32, tag: Tag) -> Pending {
        let epoch = if tag.until > self.heap.node(node).address { tag.epoch } else { 0 };
        self.work_until(epoch)
    }

    /// Splits a live node at the ends of `range`. Returns the part inside, and those below and
    /// above.
    fn split_around(&mut self, node: u32, range: &Range) -> (u32, [Option<u32>; 2]) {
        let whole = self.heap.node(node).range();
        let above = (range.end < whole.end).then(|| self.heap.split(node, range.end));
        if range.start > whole.start {
            (self.heap.split(node, range.start), [Some(node), above])
        } else {
            (node, [None, above])
        }
    }

    /// Returns the epoch that covers `pending`, or gives `pending` back if other streams have work
    /// in it that is not known to have finished.
    #[inline(always)]
    fn epoch_of(&mut self, pending: Pending) -> Result<u64, Pending> {
        match &mut self.clock {
            Some(clock) => clock.epoch_of(pending),
            None => Err(pending),
        }
    }

    /// Returns the stream's work up to the end of `epoch`.
    #[inline(always)]
    fn work_until(&mut self, epoch: u64) -> Pending {
        self.clock.as_mut().map_or_else(Pending::default, |clock| clock.pending(epoch))
    }

    /// For the next `misses` misses, keeps the fast path from splitting nodes of `min_size` or
    /// more.
    pub(crate) fn avoid_splitting(&mut self, min_size: u64, misses: u32) {
        self.min_unsplit_size = min_size;
        self.unsplit_misses_left = misses;
    }

    /// Counts one of the misses that [`avoid_splitting`](Self::avoid_splitting) lasts for.
    pub(crate) fn count_miss(&mut self) {
        self.unsplit_misses_left = self.unsplit_misses_left.saturating_sub(1);
        if self.unsplit_misses_left == 0 {
            self.allow_splitting();
        }
    }

    pub(crate) fn allow_splitting(&mut self) {
        self.avoid_splitting(u64::MAX, 0);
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
