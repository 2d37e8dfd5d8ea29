//! The whole pool under one lock: recalling shards, giving them to streams, and moving memory.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;

use super::{Placed, Shard, Shards};
use crate::pool::placement::{Atlas, Entry, Place, Range, Side};
use crate::sync::{MutexGuard, lock, try_lock};
use crate::{Pending, Result, Shortage, Stream, ext};

#[derive(Default)]
pub(crate) struct Ledger {
    pub(super) atlas: Atlas<Shard>,
    /// The shards that are at home.
    away: Vec<u32>,
    /// Shards whose stream is gone and left work on them, the oldest first.
    orphans: VecDeque<u32>,
    /// What the backing can take back only whole: each start with its end.
    pub(super) units: BTreeMap<u64, u64>,
    /// How many of them there are of each size.
    pub(super) unit_sizes: BTreeMap<u64, usize>,
    pub(super) inquiries: u64,
    /// Kept for its capacity, so that a failure allocates nothing.
    pub(super) glanced: Vec<Entry>,
    /// As of the last recall.
    live: u64,
    /// The most that `live` has been at a recall.
    pub(super) peak_live: u64,
    pub(crate) held: u64,
    pub(crate) peak_held: u64,
    pub(crate) limit: u64,
    /// How much of `held` was added only so that a stream would not have to wait.
    pub(crate) spent: u64,
    /// How many blocks were taken from other streams that were done with them, and that were not.
    pub(crate) trades: u64,
    pub(crate) waits: u64,
    /// How many of the trades since the pool last grew were of small blocks.
    pub(super) small_trades: u64,
    pub(crate) remapped: u64,
}

impl Ledger {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, glanced: Vec::with_capacity(32), ..Self::default() }
    }

    /// How much more it may hold.
    pub(crate) fn room(&self) -> u64 {
        self.limit - self.held
    }
}

/// Spare memory that lies side by side, and the node in which it starts.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(super) first: Place,
    pub(crate) range: Range,
}

impl Window {
    pub(crate) fn size(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Spare memory that has been taken out of its shard.
pub(crate) struct Fragment {
    shard: u32,
    range: Range,
    pending: Pending,
}

/// All the work of `parts`.
pub(crate) fn merged(parts: impl IntoIterator<Item = Pending>) -> Pending {
    let mut work = Pending::default();
    parts.into_iter().for_each(|part| work.merge(part));
    work
}

pub(crate) fn work_on<'a>(fragments: impl IntoIterator<Item = &'a Fragment>) -> Pending {
    merged(fragments.into_iter().map(|fragment| fragment.pending.clone()))
}

/// The ledger, locked.
pub(crate) struct Books<'a> {
    shards: &'a Shards,
    /// None only inside `unlocked`.
    ledger: Option<MutexGuard<'a, Ledger>>,
    pub(super) was_contended: bool,
}

impl<'a> Books<'a> {
    #[inline]
    pub(crate) fn open(shards: &'a Shards) -> Self {
        let ledger = try_lock(&shards.ledger);
        let was_contended = ledger.is_none();
        Self { shards, ledger: ledger.or_else(|| Some(lock(&shards.ledger))), was_contended }
    }

    /// Closes the books while `work` runs. Any `Window` is out of date afterwards.
    pub(crate) fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.ledger = None;
        let result = work();
        self.ledger = Some(lock(&self.shards.ledger));
        result
    }

    /// Brings every shard into the books.
    #[inline]
    pub(super) fn recall(&mut self) {
        while let Some(index) = self.away.pop() {
            let mut shard = self.shards.homes[index as usize].take().expect("it was sent home");
            shard.settle();
            self.live = self.live.wrapping_add(mem::take(&mut shard.live_change));
            self.atlas.take_back(shard);
        }
        self.peak_live = self.peak_live.max(self.live);
    }

    /// Recalls the shards, and brings the runs up to date.
    #[inline]
    pub(super) fn survey(&mut self) {
        self.recall();
        self.atlas.catch_up();
    }

    #[inline]
    pub(super) fn shard(&mut self, index: u32) -> &mut Shard {
        if self.atlas.is_lent(index) {
            self.recall();
        }
        self.atlas.get_mut(index)
    }

    /// Ends every allocation and free that is made in the books.
    pub(super) fn send_home(&mut self, index: u32) {
        let shard = self.atlas.lend(index);
        self.shards.homes[index as usize].put(shard);
        self.away.push(index);
        self.forget_refusal();
    }

    /// The index of the stream's shard, which it is given now if it has none.
    pub(crate) fn enter(&mut self, stream: &Stream) -> Result<u32> {
        let index = match self.shards.index_of(stream) {
            Some(index) if self.shard(index).stream == ext::stream_id(stream) => index,
            former => self.assign(stream, former)?,
        };
        // Threads that meet here lose more by looking at the whole pool than they gain.
        if self.was_contended {
            self.shard(index).calm();
        }
        Ok(index)
    }

    /// `former` is the shard of the last stream with this one's slot.
    #[cold]
    fn assign(&mut self, stream: &Stream, former: Option<u32>) -> Result<u32> {
        self.recall();
        let clock = ext::clock(stream);
        let index = match former {
            Some(former) if self.atlas.get(former).suits(&clock)? => former,
            _ => {
                let index = self.vacant_shard(&clock)?;
                self.orphans.extend(former);
                index
            }
        };
        self.shard(index).assign(ext::stream_id(stream), Some(clock));
        self.shards.by_slot.reach(ext::stream_slot(stream)).store(index + 1, Relaxed);
        Ok(index)
    }

    fn vacant_shard(&mut self, clock: &ext::Clock) -> Result<u32> {
        // Two tries for each orphan made, so that one stalled stream holds no others up.
        for _ in 0..self.orphans.len().min(2) {
            let orphan = self.orphans[0];
            if self.atlas.get(orphan).suits(clock)? {
                self.orphans.pop_front();
                return Ok(orphan);
            }
            self.orphans.rotate_left(1);
        }
        self.shards.homes.reach(self.atlas.len() as usize);
        Ok(self.atlas.push(Shard::new))
    }

    /// Lets go of the streams that have no memory, and so of their events.
    pub(crate) fn forget_empty_shards(&mut self) {
        self.recall();
        for index in 0..self.atlas.len() {
            if self.atlas.get(index).is_empty() {
                self.atlas.get_mut(index).assign(0, None);
            }
        }
    }

    /// Takes the part of a spare node that lies in `range` out of its shard.
    pub(super) fn cut(&mut self, place: Place, range: &Range) -> Fragment {
        let (node, pending) = self.atlas.get_mut(place.heap).isolate(place.node, range);
        let place = Place { node, ..place };
        let range = self.atlas.node(place).address..self.atlas.node(place).end();
        self.atlas.remove(place);
        Fragment { shard: place.heap, range, pending }
    }

    /// Takes a window out of its shards. Windows below it stay valid.
    pub(crate) fn extract(&mut self, window: &Window) -> Vec<Fragment> {
        let (mut fragments, mut next) = (Vec::new(), Some(window.first));
        while let Some(place) = next {
            let goes_on = self.atlas.node(place).end() < window.range.end;
            next = self.atlas.neighbour(place, Side::Above).filter(|_| goes_on);
            fragments.push(self.cut(place, &window.range));
        }
        fragments
    }

    /// Undoes `extract`.
    pub(crate) fn restore(&mut self, fragments: impl IntoIterator<Item = Fragment>) {
        for Fragment { shard, range, pending } in fragments {
            self.add_spare(shard, range, pending);
        }
    }

    /// Gives a fragment to shard `to`, and returns the node that it is then part of.
    pub(super) fn give(&mut self, to: u32, fragment: Fragment) -> Place {
        self.add_spare(to, fragment.range, fragment.pending)
    }

    /// Gives shard `to` memory that no shard has, and returns the node that it is then part of.
    pub(crate) fn add_spare(&mut self, to: u32, range: Range, pending: Pending) -> Place {
        self.recall();
        let node = self.atlas.add(to, range);
        Place { heap: to, node: self.atlas.get_mut(to).store(node, pending) }
    }

    /// Hands out memory that no shard has, as a block of shard `to`.
    pub(crate) fn add_block(&mut self, to: u32, range: Range, pending: Pending) -> Placed {
        self.recall();
        let node = self.atlas.add(to, range);
        let placed = self.atlas.get_mut(to).hand_out(node, pending);
        self.send_home(to);
        placed
    }

    pub(crate) fn live(&mut self) -> u64 {
        self.recall();
        self.live
    }

    pub(crate) fn shortage(&mut self, requested: usize) -> Shortage {
        let mut shortage = Shortage::default();
        (shortage.requested, shortage.live) = (requested, self.live() as usize);
        (shortage.held, shortage.limit) = (self.held as usize, self.limit as usize);
        self.survey();
        shortage.largest_free = self.atlas.largest_run() as usize;
        shortage
    }

    /// Notes that a request of `size` or more fails for as long as nothing is freed. The books must
    /// have been open since they gave `shortage`.
    pub(crate) fn note_refusal(&mut self, size: u64, shortage: &Shortage) {
        self.shards.refusal.note(size as usize, shortage);
    }

    pub(super) fn forget_refusal(&mut self) {
        self.shards.refusal.forget();
    }
}

impl Deref for Books<'_> {
    type Target = Ledger;
    #[inline]
    fn deref(&self) -> &Ledger {
        self.ledger.as_ref().expect("the books are open")
    }
}

impl DerefMut for Books<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Ledger {
        self.ledger.as_mut().expect("the books are open")
    }
}
