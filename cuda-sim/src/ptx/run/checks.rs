//! Passes a warp's accesses to the detection of [races](crate::ptx::races), and describes the races
//! that it finds. Nothing here has an effect unless the grid has checks.

use rustc_hash::FxHashSet;

use super::context::Context;
use super::spaces::{Run, Spaces};
use crate::ptx::error::HazardKind;
use crate::ptx::program::{Instruction, Operation, StateSpace, WARP_SIZE, window};
use crate::ptx::races::{Kind, Knowledge, LINE_SIZE, Race, Record};

impl Spaces<'_, '_> {
    /// Records an access whose bytes are valid, and reports a race that it has.
    #[inline]
    pub(super) fn check(&mut self, run: Run, kind: Kind) {
        let window = window::split(run.address).0;
        if self.context.grid.has_checks && !matches!(window, window::LOCAL | window::PARAMETERS) {
            self.record(run, kind);
        }
    }

    fn record(&mut self, run: Run, kind: Kind) {
        let Context { grid, cluster, rank, .. } = &mut *self.context;
        let order = &cluster.orders[*rank];
        let start = (run.address % LINE_SIZE as u64) as u16;
        let record = Record {
            thread: order.thread(self.warp, run.lane),
            time: grid.time,
            pc: self.pc as u32,
            start,
            end: start + run.len() as u16,
            threads: run.count as u8,
            stride: if run.count == 1 { 0 } else { run.stride as u8 },
            kind,
        };
        if window::split(run.address).0 != window::SHARED {
            if let Some(race) = grid.history.add(run.address, record, order)
                && !self.is_harmless(&record, &race, false)
            {
                self.report_race(HazardKind::GlobalRace, run, kind, &race);
            }
            return;
        }

        let (owner, offset) = window::split_shared(run.address);
        let block = &mut cluster.blocks[owner];
        if owner != *rank && !kind.access().is_atomic() {
            let threads = record.thread..record.thread + run.count as u64;
            block.visitors.extend(threads.map(|thread| (thread, (record.time, self.pc))));
        }
        if matches!(kind, Kind::Read | Kind::AtomicRead) {
            self.has_read_marks |= block.marks.has_any(offset..offset + run.len());
        }
        let has_copies = !block.copies.warps.is_empty();
        let race = block.history.add(offset, record, order);
        if has_copies && !matches!(kind, Kind::CopyStart | Kind::Rewrite) {
            self.check_pending_copies(run, kind);
        }
        if let Some(race) = race.filter(|race| !self.is_harmless(&record, race, true)) {
            self.report_race(HazardKind::SharedRace, run, kind, &race);
        }
    }

    /// Whether the race of the access in `record` is one that correct kernels have.
    fn is_harmless(&self, record: &Record, race: &Race, is_shared: bool) -> bool {
        match (record.kind, race.earlier.kind) {
            (Kind::Read, Kind::AtomicUpdate) => {
                !is_shared || may_be_guess(&self.context.launch.program.code, self.pc)
            }
            // A vector may repeat some elements that another thread has written.
            (Kind::Write, Kind::Write | Kind::Rewrite) => {
                record.words() & race.earlier.words() & !self.unchanged_words == 0
            }
            _ => false,
        }
    }

    #[cold]
    fn report_race(&mut self, hazard: HazardKind, run: Run, kind: Kind, race: &Race) {
        let pc = self.pc;
        self.context.report(hazard, |context| {
            let address = run.address - run.address % LINE_SIZE as u64 + u64::from(race.byte);
            let (space, byte) = match hazard {
                HazardKind::SharedRace => {
                    ("shared", context.describe_shared(window::split_shared(address).1))
                }
                _ => ("global", format!("the byte at {address:#x}")),
            };
            format!(
                "has a race in {space} memory: {}, {} {byte}, and {}, {} it, with no order between \
                 them",
                context.launch.describe(race.thread, pc),
                kind.access(),
                context.launch.describe(race.earlier_thread, race.earlier.pc as usize),
                race.earlier.kind.access(),
            )
        });
    }

    /// Reports an access to shared memory that a pending copy is going to change.
    fn check_pending_copies(&mut self, run: Run, kind: Kind) {
        let (owner, start) = window::split_shared(run.address);
        let end = start + run.len();
        let block = &self.context.cluster.blocks[owner];
        if block.copies.pending_words[start / 4..end.div_ceil(4)].iter().all(|&count| count == 0) {
            return;
        }
        let mut copies = block
            .copies
            .warps
            .iter()
            .enumerate()
            .flat_map(|(warp, copies)| copies.pending.iter().map(move |copy| (warp, copy)));
        let found = copies.find_map(|(warp, copy)| {
            let changes = |&byte: &usize| block.memory[byte] != copy.data[byte - copy.target.start];
            let byte = (start.max(copy.target.start)..end.min(copy.target.end)).find(changes)?;
            Some((byte, self.context.cluster.orders[owner].thread(warp, copy.lane), copy.pc))
        });
        let Some((byte, copier, copy_pc)) = found else { return };
        let lane = run.lane + (byte - start).checked_div(run.stride).unwrap_or(0);
        let thread = self.context.thread(self.warp, lane);
        let pc = self.pc;
        self.context.report(HazardKind::SharedRace, |context| {
            format!(
                "has a race in shared memory: {}, {} {} before the wait for the asynchronous copy \
                 to it by {}",
                context.launch.describe(thread, pc),
                kind.access(),
                context.describe_shared(byte),
                context.launch.describe(copier, copy_pc),
            )
        });
    }

    /// Removes the [marks](super::marks) of bytes that have been written.
    #[inline]
    pub(super) fn unmark(&mut self, run: Run) {
        if self.context.grid.has_checks && window::split(run.address).0 == window::SHARED {
            let (owner, offset) = window::split_shared(run.address);
            self.context.cluster.blocks[owner].marks.unmark(offset..offset + run.len());
        }
    }

    /// Passes on what the lanes of an atomic write have fenced, to later atomic reads of its bytes.
    pub(super) fn publish(&mut self, run: Run) {
        let Context { grid, cluster, rank, .. } = &mut *self.context;
        for (lane, words) in words_by_lane(run) {
            let fenced = cluster.orders[*rank].fenced(self.warp, lane);
            for word in words.filter(|_| !fenced.for_cluster.is_empty()) {
                cluster.published.entry(word).or_default().join(&fenced);
                if word < window::SHARED && !fenced.for_device.is_empty() {
                    grid.published.entry(word).or_default().join(&fenced.for_device);
                }
            }
        }
    }

    /// Makes the lanes of an atomic read know what has been published at its bytes. The reader
    /// needs no fence, because NVIDIA's own example of `__threadfence` has none there.
    pub(super) fn observe(&mut self, run: Run) {
        if self.context.cluster.published.is_empty() && self.context.grid.published.is_empty() {
            return;
        }
        for (lane, words) in words_by_lane(run) {
            let mut knowledge = Knowledge::default();
            for word in words {
                if let Some(fenced) = self.context.cluster.published.get(&word) {
                    knowledge.fenced.join(fenced);
                }
                if let Some(clock) = self.context.grid.published.get(&word) {
                    knowledge.fenced.for_cluster.join(clock);
                    knowledge.fenced.for_device.join(clock);
                }
            }
            knowledge.all = knowledge.fenced.for_cluster.clone();
            if run.count == WARP_SIZE && run.stride == 0 {
                return self.context.acquire(self.warp, u32::MAX, &knowledge);
            }
            self.context.acquire(self.warp, 1 << lane, &knowledge);
        }
    }
}

/// Whether an atomic instruction may follow the read at `pc` before the next barrier, so that the
/// read can be a guess for it.
fn may_be_guess(code: &[Instruction], pc: usize) -> bool {
    let mut visited = FxHashSet::default();
    let mut to_visit = vec![pc];
    while let Some(pc) = to_visit.pop() {
        let Some(Instruction { operation, guard, .. }) = code.get(pc) else { continue };
        if !visited.insert(pc) {
            continue;
        }
        let goes_on = match operation {
            Operation::Atomic(_) | Operation::Call(_) => return true,
            Operation::Branch { targets, .. } => {
                to_visit.extend(targets);
                false
            }
            Operation::Barrier(_) | Operation::Return | Operation::Exit | Operation::Trap => false,
            _ => true,
        };
        if goes_on || guard.is_some() {
            to_visit.push(pc + 1);
        }
    }
    false
}

/// Iterates over the lanes of `run`, each with the addresses of the 4-byte words that it touches.
fn words_by_lane(run: Run) -> impl Iterator<Item = (usize, impl Iterator<Item = u64>)> {
    (0..run.count).map(move |index| {
        let address = run.address + (index * run.stride) as u64;
        (run.lane + index, (address & !3..address + run.size as u64).step_by(4))
    })
}

impl Context<'_> {
    /// Names the byte at `offset` in a block's shared memory.
    pub(super) fn describe_shared(&self, offset: usize) -> String {
        let variables = &self.launch.program.variables;
        let before = self.launch.kernel().shared.iter().filter(|&&(_, start)| start <= offset);
        match before.max_by_key(|&&(_, start)| start) {
            Some(&(index, start)) if variables[index].space != StateSpace::ReservedShared => {
                format!("byte {} of `{}`", offset - start, variables[index].name)
            }
            _ => format!("byte {offset} of shared memory"),
        }
    }

    /// Reports an access by another block to the memory of the running block, which has just
    /// exited, unless the access is ordered before that exit.
    pub(super) fn check_visitors(&mut self) {
        if self.block().visitors.is_empty() {
            return;
        }
        let order = &mut self.cluster.orders[self.rank];
        order.sync_block(&mut self.grid.time);
        let known = self.release(0, u32::MAX).all;
        let visitors =
            self.block().visitors.iter().map(|(&thread, &(time, pc))| (thread, time, pc));
        let late = visitors.filter(|&(thread, time, _)| !known.covers(thread, 0, time)).min();
        if let Some((thread, _, pc)) = late {
            self.report(HazardKind::SharedRace, |context| {
                format!(
                    "has a race in shared memory: {}, accesses the memory of block {:?}, which can \
                     exit first",
                    context.launch.describe(thread, pc),
                    context.block().coordinates,
                )
            });
        }
    }
}
