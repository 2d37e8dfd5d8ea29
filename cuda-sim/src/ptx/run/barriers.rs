//! Executes the numbered barriers of a block, and the barrier of a cluster.

use std::mem;

use super::context::{Arrivals, Context};
use super::warp::{LaneFault, Path, READY, State, Warp};
use crate::ptx::error::Cause;
use crate::ptx::program::{Barrier, Operation, WARP_SIZE, each_lane};
use crate::ptx::races::Knowledge;

impl Warp {
    /// Counts the lanes of `path` as having arrived, and makes them wait unless the instruction is
    /// `bar.arrive`.
    pub(super) fn arrive_at_barrier(
        &mut self,
        barrier: &Barrier,
        path: &mut Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let first = path.first_lane();
        let [number, expected] = [barrier.number, barrier.threads]
            .map(|source| self.read(source, path, context)[first] as u32);
        let true_votes = self.true_lanes(barrier.vote, path, context).count_ones();
        let knowledge = match expected {
            0 => Knowledge::default(),
            _ => context.release(self.number, self.widen(path.lanes)),
        };
        let block = context.block_mut();
        let unknown = (first, Cause::Undefined("uses a barrier number above 15"));
        let arrivals = block.barriers.get_mut(number as usize).ok_or(unknown)?;
        arrivals.threads += path.lanes.count_ones();
        arrivals.true_votes += true_votes;
        arrivals.expected = expected;
        arrivals.knowledge.join(&knowledge);
        arrivals.has_waited |= !self.is_early;
        block.used_barriers |= 1 << number;
        if barrier.waits {
            path.state = State::AtBarrier(number as usize)
        } else {
            path.pc += 1
        }
        Ok(())
    }

    /// Lets the paths that wait at barrier `number` continue, with the result of the vote.
    fn pass_barrier(&mut self, context: &mut Context, number: usize, arrivals: &Arrivals) {
        let mut passed = 0;
        for index in 0..self.paths.len() {
            let Path { lanes, pc, frame, state, .. } = self.paths[index];
            if state != State::AtBarrier(number) {
                continue;
            }
            let Operation::Barrier(barrier) = &context.launch.program.code[pc].operation else {
                unreachable!("a waiting path has not moved past its instruction");
            };
            let tally = (barrier.tally)(arrivals.true_votes, arrivals.threads);
            self.write(frame, barrier.result, lanes, &[tally.into(); WARP_SIZE]);
            self.paths[index].pc += 1;
            self.paths[index].state = READY;
            passed |= lanes;
        }
        if passed != 0 {
            context.acquire(self.number, self.widen(passed), &arrivals.knowledge);
            self.is_early &= !arrivals.has_waited;
        }
    }

    pub(super) fn arrive_at_cluster_barrier(&mut self, lanes: u32, context: &mut Context) {
        let knowledge = context.release(self.number, self.widen(lanes));
        context.cluster.barrier.arrived.join(&knowledge);
        context.cluster.has_arrivals = true;
        self.at_cluster_barrier |= lanes;
    }

    /// Moves `path` on if the phase in which its lanes arrived is complete. Otherwise the path
    /// waits, and later executes the instruction again.
    pub(super) fn wait_at_cluster_barrier(&mut self, path: &mut Path, context: &mut Context) {
        if path.lanes & self.at_cluster_barrier != 0 {
            path.state = State::AtClusterBarrier;
            return;
        }
        let knowledge = context.cluster.barrier.completed.clone();
        context.acquire(self.number, self.widen(path.lanes), &knowledge);
        path.pc += 1;
    }
}

/// Releases the `warps` of the running block from each barrier where all expected threads have
/// arrived.
pub(super) fn release_barriers(warps: &mut [Warp], context: &mut Context) {
    for number in each_lane(context.block().used_barriers) {
        let block = context.block_mut();
        let Arrivals { threads, expected, .. } = block.barriers[number];
        if threads < if expected == 0 { block.alive } else { expected.min(block.alive) } {
            continue;
        }
        let arrivals = mem::take(&mut block.barriers[number]);
        block.used_barriers &= !(1 << number);
        if expected == 0 && context.grid.has_checks {
            context.cluster.orders[context.rank].sync_block(&mut context.grid.time);
            // All accesses so far are now known to every thread that can reach this memory.
            if let [only_block] = &mut context.cluster.blocks[..] {
                only_block.history.clear();
            }
        }
        for warp in &mut *warps {
            warp.pass_barrier(context, number, &arrivals);
        }
    }
}

/// Completes the phase of the cluster's barrier if every thread has arrived or exited. `blocks` has
/// the warps of each block.
pub(super) fn release_cluster_barrier(blocks: &mut [Vec<Warp>], context: &mut Context) {
    let has_arrived = |warp: &Warp| warp.alive & !warp.at_cluster_barrier == 0;
    if !context.cluster.has_arrivals || !blocks.iter().flatten().all(has_arrived) {
        return;
    }
    let is_early = blocks.iter().flatten().all(|warp| warp.is_early);
    for (rank, warps) in blocks.iter_mut().enumerate() {
        context.rank = rank;
        for warp in warps {
            // An exit counts as an arrival.
            if warp.alive != u32::MAX {
                let knowledge = context.release(warp.number, !warp.alive);
                context.cluster.barrier.arrived.join(&knowledge);
            }
            warp.at_cluster_barrier = 0;
            warp.is_early = is_early;
            for path in warp.paths.iter_mut().filter(|path| path.state == State::AtClusterBarrier) {
                path.state = READY;
            }
        }
    }
    context.cluster.has_arrivals = false;
    context.cluster.barrier.completed = context.cluster.barrier.arrived.clone();
}
