//! How threads wait for each other: within a warp at a collective instruction, such as a shuffle or
//! a vote, and within a block at a barrier.

use super::context::{Arrivals, BlockState, Context};
use super::warp::{LaneFault, Path, READY, State, Warp, select};
use crate::ptx::error::Cause;
use crate::ptx::program::{Barrier, Collective, CollectiveInputs, Operation, each_lane};

impl Warp {
    /// Records the mask and the value of each lane of `path`, and makes the path wait.
    pub(super) fn arrive_at_collective(
        &mut self,
        collective: &Collective,
        path: &mut Path,
        block: &BlockState,
        context: &Context,
    ) -> Result<(), LaneFault> {
        let [members, values] = [collective.members, collective.value]
            .map(|source| self.read(source, path, block, context));
        for lane in each_lane(path.lanes) {
            if members[lane] >> lane & 1 == 0 {
                return Err((
                    lane,
                    Cause::Undefined("is not in the mask of its own shuffle or vote"),
                ));
            }
            self.member_masks[lane] = members[lane] as u32;
            self.contributions[lane] = values[lane];
        }
        path.state = State::AtCollective;
        Ok(())
    }

    /// Completes each collective whose members have all arrived or exited. The members may have
    /// arrived on different paths.
    pub(super) fn complete_collectives(&mut self, block: &BlockState, context: &Context) {
        let waiting = self.paths.iter().filter(|path| path.state == State::AtCollective);
        let mut unchecked = waiting.fold(0, |lanes, path| lanes | path.lanes);
        let mut complete = 0;
        while let Some(first) = each_lane(unchecked).next() {
            // Lanes that gave the same mask belong to the same collective.
            let mask = self.member_masks[first];
            let group = each_lane(unchecked).filter(|&lane| self.member_masks[lane] == mask);
            let group: u32 = group.map(|lane| 1 << lane).sum();
            if group == mask & self.alive {
                complete |= group;
            }
            unchecked &= !group;
        }

        for index in 0..self.paths.len() {
            let lanes = self.paths[index].lanes & complete;
            if lanes == 0 {
                continue;
            }
            let mut path = self.paths[index].split(lanes);
            let Operation::Collective(collective) = &context.launch.program.code[path.pc].operation
            else {
                unreachable!("a waiting path has not moved past its instruction");
            };
            let [b, c] = collective.operands.map(|source| self.read(source, &path, block, context));
            for (register, compute) in &collective.results {
                for lane in each_lane(lanes) {
                    let members = self.member_masks[lane] & self.alive;
                    let operands = [b[lane], c[lane]];
                    let value = compute(&CollectiveInputs {
                        lane,
                        members,
                        values: &self.contributions,
                        operands,
                    });
                    self.register_mut(&path, *register)[lane] = value;
                }
            }
            path.pc += 1;
            path.state = READY;
            self.paths.push(path);
        }
        self.paths.retain(|path| path.lanes != 0);
    }

    /// Counts the lanes of `path` as having arrived, and makes them wait unless the instruction is
    /// `bar.arrive`.
    pub(super) fn arrive_at_barrier(
        &mut self,
        barrier: &Barrier,
        path: &mut Path,
        block: &mut BlockState,
        context: &Context,
    ) -> Result<(), LaneFault> {
        let first = path.lanes.trailing_zeros() as usize;
        let [number, threads, votes] = [barrier.number, barrier.threads, barrier.vote]
            .map(|source| self.read(source, path, block, context));
        let number = number[first] as u32 as usize;
        let unknown = (first, Cause::Undefined("uses a barrier number above 15"));
        let arrivals = block.barriers.get_mut(number).ok_or(unknown)?;
        arrivals.threads += path.lanes.count_ones();
        arrivals.true_votes += select(path.lanes, &votes, |vote| vote & 1 == 1).count_ones();
        arrivals.expected = threads[first] as u32;
        if barrier.waits {
            path.state = State::AtBarrier(number)
        } else {
            path.pc += 1
        }
        Ok(())
    }

    /// Lets the paths that wait at barrier `number` continue, with the result of the vote.
    pub(super) fn pass_barrier(&mut self, context: &Context, number: usize, arrivals: Arrivals) {
        for path in self.paths.iter_mut().filter(|path| path.state == State::AtBarrier(number)) {
            let Operation::Barrier(barrier) = &context.launch.program.code[path.pc].operation
            else {
                unreachable!("a waiting path has not moved past its instruction");
            };
            let register = &mut self.registers[path.frame.first_register + barrier.result];
            let tally = (barrier.tally)(arrivals.true_votes, arrivals.threads);
            for lane in each_lane(path.lanes) {
                register[lane] = tally.into();
            }
            path.pc += 1;
            path.state = READY;
        }
    }
}
