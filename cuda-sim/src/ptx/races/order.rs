//! What the threads of a block know of other threads' accesses.
//!
//! Knowledge is kept for the largest group that shares it: the block, a warp or a lane. A barrier
//! of the whole block or within a warp only stores times, so it needs no clock.

use std::mem;

use super::clock::{BLOCK_BITS, Clock, ThreadId, Time, WARP_BITS};
use crate::ptx::compound::WARP_SIZE;
use crate::ptx::memory_operation::Scope;
use crate::ptx::operation::each_lane;

/// The accesses that a fence has followed. An atomic write passes these on to its readers.
#[derive(Clone, Default)]
pub(in crate::ptx) struct Fenced {
    /// The accesses that are passed on within the cluster. They include those for the device.
    pub(in crate::ptx) for_cluster: Clock,
    pub(in crate::ptx) for_device: Clock,
}

impl Fenced {
    pub(in crate::ptx) fn join(&mut self, other: &Self) {
        self.for_cluster.join(&other.for_cluster);
        self.for_device.join(&other.for_device);
    }
}

/// What a thread knows, and what a barrier passes from thread to thread.
#[derive(Clone, Default)]
pub(in crate::ptx) struct Knowledge {
    pub(in crate::ptx) all: Clock,
    pub(in crate::ptx) fenced: Fenced,
}

impl Knowledge {
    pub(in crate::ptx) fn join(&mut self, other: &Self) {
        self.all.join(&other.all);
        self.fenced.join(&other.fenced);
    }
}

#[derive(Default)]
struct WarpOrder {
    /// All lanes know the warp's accesses up to this time.
    synced: Time,
    /// For each lane, the time up to which it knows the accesses of each other lane. This is empty
    /// until only some of the lanes synchronise.
    lanes_synced: Vec<[Time; WARP_SIZE]>,
    common: Knowledge,
    /// What each lane knows in addition. This is empty until some lane knows more than the others.
    lanes: Vec<Knowledge>,
}

impl WarpOrder {
    /// Makes all lanes know what any of them does.
    fn merge_lanes(&mut self) {
        for lane in self.lanes.drain(..) {
            self.common.join(&lane);
        }
        self.lanes_synced.clear();
    }

    /// Returns the time up to which any of `lanes` knows each lane's accesses. They know their own
    /// up to `latest`.
    fn times_known_to(&self, lanes: u32, latest: Time) -> [Time; WARP_SIZE] {
        let mut times = [self.synced; WARP_SIZE];
        for lane in each_lane(lanes) {
            times[lane] = latest;
            for (time, &known) in
                times.iter_mut().zip(self.lanes_synced.get(lane).into_iter().flatten())
            {
                *time = known.max(*time);
            }
        }
        times
    }

    /// Returns what any of `lanes` knows in addition to the whole warp.
    fn knowledge_of(&self, lanes: u32) -> Knowledge {
        let mut knowledge = Knowledge::default();
        for lane in each_lane(lanes).map_while(|lane| self.lanes.get(lane)) {
            knowledge.join(lane);
        }
        knowledge
    }
}

#[derive(Default)]
pub(in crate::ptx) struct BlockOrder {
    first_thread: ThreadId,
    /// All threads know the block's accesses up to this time.
    synced: Time,
    common: Knowledge,
    warps: Vec<WarpOrder>,
}

/// Returns the time of the latest accesses, and gives later accesses a later time.
fn tick(now: &mut Time) -> Time {
    // If the time runs out, all accesses count as ordered.
    mem::replace(now, now.saturating_add(1))
}

impl BlockOrder {
    /// Starts over, for the block with this `number` in its grid.
    pub(in crate::ptx) fn reset(&mut self, number: u64, warps: usize) {
        self.first_thread = number << BLOCK_BITS;
        self.synced = 0;
        self.common = Knowledge::default();
        self.warps.clear();
        self.warps.resize_with(warps, WarpOrder::default);
    }

    #[inline]
    pub(in crate::ptx) fn thread(&self, warp: usize, lane: usize) -> ThreadId {
        self.first_thread + (warp * WARP_SIZE + lane) as u64
    }

    #[inline]
    fn warp_of(&self, thread: ThreadId) -> &WarpOrder {
        &self.warps[(thread - self.first_thread) as usize / WARP_SIZE]
    }

    /// Whether all lanes of the warp of `thread` know the accesses at `time` of the group of
    /// `1 << bits` threads that includes `other`. The group is no larger than a warp.
    #[inline]
    fn warp_knows_group(&self, thread: ThreadId, other: ThreadId, bits: u32, time: Time) -> bool {
        let warp = self.warp_of(thread);
        (time <= self.synced && (thread ^ other) >> BLOCK_BITS == 0)
            || (time <= warp.synced && (thread ^ other) >> WARP_BITS == 0)
            || self.common.all.covers(other, bits, time)
            || warp.common.all.covers(other, bits, time)
    }

    /// Whether the whole warp of `thread` knows the accesses at `time` of the whole warp of
    /// `other`.
    #[inline]
    pub(super) fn warp_knows(&self, thread: ThreadId, other: ThreadId, time: Time) -> bool {
        self.warp_knows_group(thread, other, WARP_BITS, time)
    }

    /// Whether `thread`, of this block, knows the accesses of `other` at `time`.
    pub(super) fn knows(&self, thread: ThreadId, other: ThreadId, time: Time) -> bool {
        let warp = self.warp_of(thread);
        let [lane, other_lane] = [thread, other].map(|thread| thread as usize % WARP_SIZE);
        let is_same_warp = (thread ^ other) >> WARP_BITS == 0;
        thread == other
            || self.warp_knows_group(thread, other, 0, time)
            || (is_same_warp
                && warp.lanes_synced.get(lane).is_some_and(|times| time <= times[other_lane]))
            || warp.lanes.get(lane).is_some_and(|lane| lane.all.covers(other, 0, time))
    }

    /// Makes every thread know all that any thread of the block has done or knows. Returns the time
    /// of the latest such accesses.
    pub(in crate::ptx) fn sync_block(&mut self, now: &mut Time) -> Time {
        for warp in &mut self.warps {
            warp.merge_lanes();
            self.common.join(&mem::take(&mut warp.common));
        }
        self.synced = tick(now);
        self.synced
    }

    /// Does the same as [`sync_block`](Self::sync_block) for some `lanes` of a warp.
    #[inline]
    pub(in crate::ptx) fn sync_lanes(&mut self, warp: usize, lanes: u32, now: &mut Time) {
        let warp = &mut self.warps[warp];
        if lanes == u32::MAX {
            warp.merge_lanes();
            warp.synced = tick(now);
            return;
        }
        let times = warp.times_known_to(lanes, tick(now));
        let knowledge = warp.knowledge_of(lanes);
        warp.lanes_synced.resize(WARP_SIZE, [0; WARP_SIZE]);
        for lane in each_lane(lanes) {
            warp.lanes_synced[lane] = times;
            if let Some(known) = warp.lanes.get_mut(lane) {
                known.clone_from(&knowledge);
            }
        }
    }

    /// Returns all that `lanes` of a warp have done or know.
    pub(in crate::ptx) fn release(&self, warp: usize, lanes: u32, now: &mut Time) -> Knowledge {
        let thread = self.thread(warp, 0);
        let warp = &self.warps[warp];
        let mut knowledge = self.common.clone();
        knowledge.join(&warp.common);
        knowledge.join(&warp.knowledge_of(lanes));
        let mut own = Clock::of_lanes(thread, &warp.times_known_to(lanes, tick(now)));
        own.join(&Clock::of_group(thread, BLOCK_BITS, self.synced));
        knowledge.all.join(&own);
        knowledge
    }

    /// Makes `lanes` of a warp know `knowledge`.
    pub(in crate::ptx) fn acquire(&mut self, warp: usize, lanes: u32, knowledge: &Knowledge) {
        let warp = &mut self.warps[warp];
        if lanes == u32::MAX {
            return warp.common.join(knowledge);
        }
        warp.lanes.resize_with(WARP_SIZE, Knowledge::default);
        for lane in each_lane(lanes) {
            warp.lanes[lane].join(knowledge);
        }
    }

    /// Marks all that `lanes` of a warp have done or know as fenced.
    pub(in crate::ptx) fn fence(&mut self, warp: usize, lanes: u32, scope: Scope, now: &mut Time) {
        let all = self.release(warp, lanes, now).all;
        let for_device = if scope == Scope::Device { all.clone() } else { Clock::default() };
        let fenced = Fenced { for_cluster: all, for_device };
        self.acquire(warp, lanes, &Knowledge { all: Clock::default(), fenced });
    }

    /// Returns what an atomic write by one lane passes on.
    pub(in crate::ptx) fn fenced(&self, warp: usize, lane: usize) -> Fenced {
        let warp = &self.warps[warp];
        let mut fenced = self.common.fenced.clone();
        fenced.join(&warp.common.fenced);
        if let Some(lane) = warp.lanes.get(lane) {
            fenced.join(&lane.fenced);
        }
        fenced
    }
}
