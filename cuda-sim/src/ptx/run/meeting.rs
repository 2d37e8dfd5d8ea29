//! Waiting for other threads: of the warp at a shuffle or a vote, and of the block at a barrier.

use super::Context;
use super::block::{Arrivals, Common};
use super::warp::{Path, READY, State, Stop, Warp, select};
use crate::ptx::Cause;
use crate::ptx::program::{Barrier, Collective, Meeting, Operation, each};

impl Warp {
    pub(super) fn come_to_meeting(
        &mut self,
        collective: &Collective,
        path: &mut Path,
        block: &Common,
        context: &Context,
    ) -> Result<(), Stop> {
        let [members, values] = [collective.members, collective.value]
            .map(|source| self.read(source, path, block, context));
        for lane in each(path.lanes) {
            if members[lane] >> lane & 1 == 0 {
                return Err((
                    lane,
                    Cause::Undefined("is not in the mask of its own shuffle or vote"),
                ));
            }
            (self.awaited[lane], self.brought[lane]) = (members[lane] as u32, values[lane]);
        }
        path.state = State::Meeting;
        Ok(())
    }

    /// Lets all lanes go on whose partners have come or exited. They may have come by other paths.
    pub(super) fn hold_meetings(&mut self, block: &Common, context: &Context) {
        let meeting = self.paths.iter().filter(|path| path.state == State::Meeting);
        let (mut left, mut complete) = (meeting.fold(0, |all, path| all | path.lanes), 0);
        while let Some(first) = each(left).next() {
            let mask = self.awaited[first];
            let group = each(left).filter(|&lane| self.awaited[lane] == mask).map(|lane| 1 << lane);
            let group: u32 = group.sum();
            complete |= if group == mask & self.alive { group } else { 0 };
            left &= !group;
        }

        for index in 0..self.paths.len() {
            let lanes = self.paths[index].lanes & complete;
            if lanes == 0 {
                continue;
            }
            let mut path = self.paths[index].split(lanes);
            let Operation::Collective(collective) = &context.launch.program.code[path.at].operation
            else {
                unreachable!("a path that is meeting is at a collective");
            };
            let [b, c] = collective.operands.map(|source| self.read(source, &path, block, context));
            for (row, conclude) in &collective.results {
                for lane in each(lanes) {
                    let (members, operands) = (self.awaited[lane] & self.alive, [b[lane], c[lane]]);
                    let value =
                        conclude(&Meeting { lane, members, values: &self.brought, operands });
                    self.row(&path, *row)[lane] = value;
                }
            }
            (path.at, path.state) = (path.at + 1, READY);
            self.paths.push(path);
        }
        self.paths.retain(|path| path.lanes != 0);
    }

    pub(super) fn come_to_barrier(
        &mut self,
        barrier: &Barrier,
        path: &mut Path,
        block: &mut Common,
        context: &Context,
    ) -> Result<(), Stop> {
        let first = path.lanes.trailing_zeros() as usize;
        let [number, threads, votes] = [barrier.number, barrier.threads, barrier.vote]
            .map(|source| self.read(source, path, block, context));
        let number = number[first] as u32 as usize;
        let unknown = (first, Cause::Undefined("names a barrier beyond the 16 that there are"));
        let arrivals = block.barriers.get_mut(number).ok_or(unknown)?;
        arrivals.threads += path.lanes.count_ones();
        arrivals.ayes += select(path.lanes, &votes, |vote| vote & 1 == 1).count_ones();
        arrivals.expected = threads[first] as u32;
        if barrier.waits {
            path.state = State::AtBarrier(number)
        } else {
            path.at += 1
        }
        Ok(())
    }

    pub(super) fn pass_barrier(&mut self, context: &Context, number: usize, arrivals: Arrivals) {
        for path in self.paths.iter_mut().filter(|path| path.state == State::AtBarrier(number)) {
            let Operation::Barrier(barrier) = &context.launch.program.code[path.at].operation
            else {
                unreachable!("a path that waits at a barrier is at one");
            };
            let row = &mut self.registers[path.frame.first_row + barrier.result];
            let tally = (barrier.tally)(arrivals.ayes, arrivals.threads);
            each(path.lanes).for_each(|lane| row[lane] = tally.into());
            (path.at, path.state) = (path.at + 1, READY);
        }
    }
}
