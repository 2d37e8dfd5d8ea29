//! Executes the instructions at which lanes of a warp wait for each other, such as shuffles and
//! votes.
//!
//! Each of them orders the memory accesses of its members. PTX promises that only for `__syncwarp`,
//! but a GPU makes a warp's accesses in order, and real kernels rely on it.

use super::context::Context;
use super::marks::{Mark, RegisterMarks, first_origin, second_run};
use super::warp::{LaneFault, Path, READY, State, Warp};
use crate::ptx::error::Cause;
use crate::ptx::program::{Collective, CollectiveInputs, Lanes, Operation, each_lane};

impl Warp {
    /// Records the mask and the value of each lane of `path`, and makes the path wait.
    pub(super) fn arrive_at_collective(
        &mut self,
        collective: &Collective,
        path: &mut Path,
        context: &Context,
    ) -> Result<(), LaneFault> {
        let [members, values] =
            [collective.members, collective.value].map(|source| self.read(source, path, context));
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
        match self.marks_of(collective.value, path) {
            Some(&marks) => {
                self.marks.set(RegisterMarks::CONTRIBUTIONS, path.lanes, |lane| marks[lane])
            }
            None => self.marks.unmark(RegisterMarks::CONTRIBUTIONS, path.lanes),
        }
        path.state = State::AtCollective;
        Ok(())
    }

    /// Completes each collective whose members have all arrived or exited. The members may have
    /// arrived on different paths.
    pub(super) fn complete_collectives(&mut self, context: &mut Context) {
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
                context.sync_lanes(self.number, self.widen(group));
            }
            unchecked &= !group;
        }
        if complete == 0 {
            return;
        }

        for index in 0..self.paths.len() {
            let lanes = self.paths[index].lanes & complete;
            if lanes != 0 {
                let mut path = self.paths[index].split(lanes);
                self.write_results(&path, context);
                path.pc += 1;
                path.state = READY;
                self.paths.push(path);
            }
        }
        self.paths.retain(|path| path.lanes != 0);
    }

    /// Gives the lanes of `path` the results of the collective at which they wait.
    fn write_results(&mut self, path: &Path, context: &Context) {
        let Operation::Collective(collective) = &context.launch.program.code[path.pc].operation
        else {
            unreachable!("a waiting path has not moved past its instruction");
        };
        let [b, c] = collective.operands.map(|source| self.read(source, path, context));
        for (register, compute) in &collective.results {
            let results_for = |values: &Lanes| {
                let mut results = Lanes::default();
                for lane in each_lane(path.lanes) {
                    let members = self.member_masks[lane] & self.alive;
                    let operands = [b[lane], c[lane]];
                    results[lane] = compute(&CollectiveInputs { lane, members, values, operands });
                }
                results
            };
            let results = results_for(&self.contributions);
            let second = self.marks.get(RegisterMarks::CONTRIBUTIONS).map(|marks| {
                (results_for(&second_run(&self.contributions, Some(marks))), first_origin(marks))
            });
            self.write(path.frame, *register, path.lanes, &results);
            if let Some((others, Some(origin))) = second {
                self.marks.set(path.frame.first_register + register, path.lanes, |lane| Mark {
                    difference: results[lane] ^ others[lane],
                    origin,
                });
            }
        }
    }
}
