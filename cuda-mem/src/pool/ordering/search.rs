//! Finding room for a stream in the free memory of others.

use std::mem;

use super::{Books, Inquiry, Placed, Window, work_on};
use crate::Result;
use crate::pool::placement::{Place, Side, State};

/// How many runs a search looks at, and how many times it hears from the driver that something is
/// busy. These keep its cost flat. What it overlooks costs growth or a wait, never a failure.
const MOST_RUNS: usize = 16;
const MOST_BUSY: u32 = 8;
/// The same for a stream that has a fit of its own.
const MOST_BUSY_WHEN_WARY: u32 = 1;

/// A smaller request is served from a run of twice this if there is one, and leaves this much to
/// the stream that was filling that run. Otherwise two streams take it from each other at every
/// step.
const MARGIN: u64 = 1 << 20;

/// What counts as a large block: this part of the pool, and at least so many bytes.
const LARGE_PART: u64 = 128;
const LEAST_LARGE: u64 = 4 << 20;

/// So many trades of small blocks cost about as much as growing once. After them the pool grows
/// instead, until it holds this part more than was ever live, or twice that if threads collide.
const TRADES_PER_GROWTH: u64 = 128;
const SLACK_PART: u64 = 4;

impl Books<'_> {
    /// Whether `size` bytes are free anywhere in one run.
    pub(crate) fn has_run(&mut self, size: u64) -> bool {
        self.survey();
        self.atlas.largest_run() >= size
    }

    /// Places a block for shard `to` where it need not wait, if that is quick to find, and unless
    /// the pool [prefers growth](Self::prefers_growth).
    pub(crate) fn take_ready(&mut self, to: u32, size: u64) -> Result<Option<Placed>> {
        if let Some(placed) = self.shard(to).allocate(size) {
            self.send_home(to);
            return Ok(Some(placed));
        }
        let own = self.atlas.get(to).best(size);
        if own.is_none() && self.prefers_growth(size) {
            return Ok(None);
        }
        let inquiry = &mut self.inquiry(Some(to));
        inquiry.patience = if own.is_some() { MOST_BUSY_WHEN_WARY } else { MOST_BUSY };
        let mut window = None;
        if size < MARGIN && own.is_none() {
            window = self.glance_for_ready(to, 2 * MARGIN, size, inquiry)?;
        }
        if window.is_none() {
            window = self.glance_for_ready(to, size, size, inquiry)?;
        }
        if window.is_none() && own.is_none() && self.has_run(size) {
            // Memory that nobody has used yet is usually in the largest run.
            let largest = self.atlas.runs(self.atlas.largest_run()).take(1);
            window = self.find_ready(
                self.atlas.runs(size).take(MOST_RUNS).chain(largest),
                size,
                inquiry,
            )?;
        }
        let own = own.map(|node| self.whole(Place { heap: to, node }));
        Ok(window.or(own).map(|window| self.claim(to, window, size)))
    }

    /// Places a block for shard `to` where it need not wait, if there is any such place.
    pub(crate) fn take_any_ready(&mut self, to: u32, size: u64) -> Result<Option<Placed>> {
        let inquiry = &mut self.inquiry(Some(to));
        self.survey();
        let window = self.find_ready(self.atlas.runs(size), size, inquiry)?;
        Ok(window.map(|window| self.claim(to, window, size)))
    }

    /// Places a block for shard `to` in any run, where it has the fewest streams to wait for.
    pub(crate) fn take_busy(&mut self, to: u32, size: u64) -> Option<Placed> {
        self.survey();
        let (stream, mut nodes) = (self.atlas.get(to).stream, mem::take(&mut self.glanced));
        self.atlas.glance(size, to, &mut nodes);
        let mut best: Option<(usize, Window)> = None;
        for run in
            self.atlas.runs_around(&nodes, size).chain(self.atlas.runs(size)).take(2 * MOST_RUNS)
        {
            let found = self.least_busy(run, size, stream);
            best = best.into_iter().chain(found).min_by_key(|(busy, _)| *busy);
            if best.as_ref().is_some_and(|(busy, _)| *busy <= 1) {
                break;
            }
        }
        self.glanced = nodes;
        let (busy, window) = best?;
        let pending = work_on(&self.extract(&window));
        self.waits += u64::from(busy > 0);
        Some(self.add_block(to, window.range, pending))
    }

    /// Whether streams have been trading so much that a little more memory would be cheaper.
    pub(crate) fn prefers_growth(&self, size: u64) -> bool {
        let slack = self.peak_live / if self.was_contended { SLACK_PART / 2 } else { SLACK_PART };
        self.small_trades >= TRADES_PER_GROWTH
            && size < self.large()
            && size <= self.room()
            && self.held < self.peak_live + slack
    }

    /// Ends `prefers_growth`, and says whether that held.
    pub(crate) fn give_up_on_growth(&mut self, size: u64) -> bool {
        self.prefers_growth(size) && mem::take(&mut self.small_trades) > 0
    }

    fn large(&self) -> u64 {
        (self.held / LARGE_PART).max(LEAST_LARGE)
    }

    /// Looks in a few runs of at least `least`.
    fn glance_for_ready(
        &mut self,
        to: u32,
        least: u64,
        size: u64,
        inquiry: &mut Inquiry,
    ) -> Result<Option<Window>> {
        let mut nodes = mem::take(&mut self.glanced);
        self.atlas.glance(least, to, &mut nodes);
        let window = self.find_ready(self.atlas.runs_around(&nodes, least), size, inquiry);
        self.glanced = nodes;
        window
    }

    /// Gives all of a ready window to shard `to`, and places a block at its start. What lies beside
    /// the block then merges with it when it is freed.
    fn claim(&mut self, to: u32, mut window: Window, size: u64) -> Placed {
        self.leave_margin(to, &mut window, size);
        let (large, mut place, mut has_traded) = (self.large(), window.first, false);
        loop {
            has_traded |= place.heap != to;
            if place.heap != to && size >= large {
                self.atlas.get_mut(place.heap).become_wary(large);
            }
            if place.heap != to || self.atlas.node(place).state == State::Parked {
                let fragment = self.cut(place, &window.range);
                place = self.give(to, fragment);
            }
            if self.atlas.node(place).end() >= window.range.end {
                break;
            }
            place = self.atlas.neighbour(place, Side::Above).expect("the window goes on");
        }
        self.trades += u64::from(has_traded);
        self.small_trades += u64::from(has_traded && size < large);
        let shard = self.atlas.get_mut(to);
        if has_traded && size >= large {
            shard.become_wary(large)
        } else {
            shard.relax()
        }
        let placed = shard.allocate_in(place.node, size);
        self.send_home(to);
        placed
    }

    fn leave_margin(&self, to: u32, window: &mut Window, size: u64) {
        let (first, start) = (window.first, window.range.start + MARGIN);
        if size < MARGIN
            && window.size() >= 2 * MARGIN
            && first.heap != to
            && start < self.atlas.node(first).end()
            && self
                .atlas
                .neighbour(first, Side::Below)
                .is_some_and(|below| below.heap == first.heap)
        {
            window.range.start = start;
        }
    }

    fn whole(&self, first: Place) -> Window {
        let node = self.atlas.node(first);
        Window { first, range: node.address..node.end() }
    }
}
