//! Executes the `cp.async` family.
//!
//! A copy reads its source when it starts, and writes shared memory as late as it may: when its
//! thread waits for its group, or when any thread tests a barrier object that it is tied to.

use std::mem;

use super::context::{Context, Notification, PendingCopy, WarpCopies};
use super::spaces::{Run, Spaces};
use super::warp::{LaneFault, Path, Warp};
use crate::ptx::access::Access;
use crate::ptx::compound::LaneMemory;
use crate::ptx::error::Cause;
use crate::ptx::memory_operation::{AsyncCopy, CopyStart};
use crate::ptx::program::{each_lane, window};
use crate::ptx::races::Kind;

/// A bulk copy has a multiple of this many bytes, and is made in parts of this size.
const BULK_PART_SIZE: usize = 16;

impl Warp {
    pub(super) fn async_copy(
        &mut self,
        operation: &AsyncCopy,
        lanes: u32,
        path: &Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let warp = self.number;
        let launch = context.launch;
        let copies = &mut context.block_mut().copies;
        if copies.warps.is_empty() {
            copies.warps.resize_with(launch.warps_per_block(), WarpCopies::default);
            copies.pending_words.resize(launch.shared_bytes().div_ceil(4), 0);
        }
        let groups = copies.warps[warp].groups;

        match operation {
            &AsyncCopy::Start(CopyStart { ref to, ref from, size, limit, limit_is_predicate }) => {
                let [to, from] = [to, from].map(|address| self.addresses(address, path, context));
                let limits = self.read(limit, path, context);
                let mut spaces = self.spaces(path, context);
                for lane in each_lane(lanes) {
                    let len = match limit_is_predicate {
                        true if limits[lane] & 1 == 1 => 0,
                        true => size,
                        false => limits[lane] as u32 as usize,
                    };
                    let to = Run::single(lane, to[lane], size);
                    spaces.start_copy(to, from[lane], len, Some(groups[lane]))?;
                }
            }
            AsyncCopy::StartBulk { to, from, size, barrier } => {
                let [to, from, barriers] =
                    [to, from, barrier].map(|address| self.addresses(address, path, context));
                let sizes = self.read(*size, path, context);
                let mut spaces = self.spaces(path, context);
                for lane in each_lane(lanes) {
                    let size = sizes[lane] as u32;
                    if !(size as usize).is_multiple_of(BULK_PART_SIZE) {
                        let what = "makes a bulk copy whose size is not a multiple of 16";
                        return Err((lane, Cause::Undefined(what)));
                    }
                    let first = spaces.context.block().copies.started;
                    for done in (0..size.into()).step_by(BULK_PART_SIZE) {
                        let to = Run::single(lane, to[lane] + done, BULK_PART_SIZE);
                        spaces.start_copy(
                            to,
                            from[lane].wrapping_add(done),
                            BULK_PART_SIZE,
                            None,
                        )?;
                    }
                    spaces.notify_later(lane, barriers[lane], first, Some(size))?;
                }
            }
            AsyncCopy::Commit => {
                each_lane(lanes).for_each(|lane| copies.warps[warp].groups[lane] += 1);
            }
            &AsyncCopy::WaitForGroups(spared) => context.finish_copies(warp, |copy| {
                let is_old = |group: u64| group.saturating_add(spared) < groups[copy.lane];
                lanes >> copy.lane & 1 == 1 && copy.group.is_some_and(is_old)
            }),
            AsyncCopy::WaitForAll => context
                .finish_copies(warp, |copy| lanes >> copy.lane & 1 == 1 && copy.group.is_some()),
            AsyncCopy::Arrive { barrier, is_expected } => {
                let barriers = self.addresses(barrier, path, context);
                let mut spaces = self.spaces(path, context);
                for lane in each_lane(lanes) {
                    spaces.notify_later(lane, barriers[lane], 0, None)?;
                    spaces.mbarrier(lane, barriers[lane])?.pending += u32::from(!is_expected);
                }
            }
        }
        Ok(())
    }
}

impl Spaces<'_, '_> {
    /// Returns the offset of a valid shared `address`, which must be in the thread's own block.
    fn own_offset(&self, lane: usize, address: u64) -> Result<usize, LaneFault> {
        match window::split_shared(address) {
            (rank, offset) if rank == self.context.rank => Ok(offset),
            _ => Err((lane, Cause::NotModelled("an asynchronous copy to another block".into()))),
        }
    }

    /// Starts a copy of `len` bytes at `from`. Zeros fill the rest of `to`.
    fn start_copy(
        &mut self,
        to: Run,
        from: u64,
        len: usize,
        group: Option<u64>,
    ) -> Result<(), LaneFault> {
        let Run { lane, size, .. } = to;
        if len > size {
            return Err((
                lane,
                Cause::Undefined("copies with a source size above the copy's size"),
            ));
        }
        if len > 0 && !from.is_multiple_of(size as u64) {
            return Err((lane, Cause::Misaligned { address: from, size }));
        }
        let mut data = [0; 16];
        let mut done = 0;
        while done < len {
            let part = 1 << (len - done).ilog2();
            self.read(lane, from + done as u64, &mut data[done..][..part])?;
            done += part;
        }
        let changes = *self.bytes(to, Access::Write)? != data[..size];
        let offset = self.own_offset(lane, to.address)?;
        if changes {
            self.check(to, Kind::CopyStart);
        }

        let copies = &mut self.context.block_mut().copies;
        let target = offset..offset + size;
        copies.pending_words[offset / 4..target.end / 4].iter_mut().for_each(|count| *count += 1);
        let copy = PendingCopy { number: copies.started, lane, pc: self.pc, group, target, data };
        copies.warps[self.warp].pending.push(copy);
        copies.started += 1;
        Ok(())
    }

    /// Ties the thread's copies from number `first` on to the barrier object at `address`.
    fn notify_later(
        &mut self,
        lane: usize,
        address: u64,
        first: u64,
        bulk_bytes: Option<u32>,
    ) -> Result<(), LaneFault> {
        self.mbarrier(lane, address)?;
        let barrier = self.own_offset(lane, address)?;
        let warp = self.warp;
        let block = &mut self.context.block_mut().copies;
        let copies = first..block.started;
        block.notifications.push(Notification { barrier, warp, lane, copies, bulk_bytes });
        Ok(())
    }
}

impl Context<'_> {
    /// Writes the bytes of those pending copies of a warp that pass `test`.
    fn finish_copies(&mut self, warp: usize, test: impl Fn(&PendingCopy) -> bool) {
        let base = window::SHARED | (self.rank as u64) << window::RANK_SHIFT;
        let pending = &mut self.block_mut().copies.warps[warp].pending;
        for copy in Vec::from_iter(pending.extract_if(.., |copy| test(copy))) {
            let PendingCopy { lane, pc, target, data, .. } = copy;
            let words =
                &mut self.block_mut().copies.pending_words[target.start / 4..target.end / 4];
            words.iter_mut().for_each(|count| *count -= 1);
            let mut spaces = Spaces::without_local_memory(self, warp, pc);
            let written = spaces.write(lane, base + target.start as u64, &data[..target.len()]);
            written.expect("the target was checked when the copy started");
        }
    }

    /// Finishes the copies that are tied to the barrier object at offset `barrier`, and returns
    /// their notifications.
    pub(super) fn finish_copies_for(&mut self, barrier: usize) -> Vec<Notification> {
        let all = mem::take(&mut self.block_mut().copies.notifications);
        let (due, others): (Vec<_>, _) = all.into_iter().partition(|it| it.barrier == barrier);
        self.block_mut().copies.notifications = others;
        for Notification { warp, lane, copies, bulk_bytes, .. } in &due {
            self.finish_copies(*warp, |copy| {
                let is_bulk = copy.group.is_none();
                copy.lane == *lane
                    && copies.contains(&copy.number)
                    && is_bulk == bulk_bytes.is_some()
            });
        }
        due
    }
}
