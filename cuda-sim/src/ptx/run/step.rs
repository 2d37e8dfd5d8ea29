//! Executes one instruction for the lanes of one path.

use super::context::Context;
use super::warp::{LaneFault, Path, State, Warp, select};
use crate::ptx::error::Cause;
use crate::ptx::program::{LaneFn, Lanes, Operation, Register, Source};

/// The longest time that `nanosleep` sleeps, in nanoseconds.
const MAX_SLEEP: u32 = 1_000_000;

impl Warp {
    /// Executes the instruction that `path` is at, and moves the path on.
    #[inline]
    pub(super) fn step(&mut self, path: &mut Path, context: &mut Context) -> Result<(), LaneFault> {
        let instruction = &context.launch.program.code[path.pc];
        let mut lanes = path.lanes;
        if let Some(guard) = instruction.guard {
            lanes = self.true_lanes(guard, path, context);
            if !self.marks.is_empty() {
                self.check_guard(guard, path, context);
            }
        }
        if lanes == 0 {
            path.pc += 1;
            return Ok(());
        }

        match &instruction.operation {
            Operation::Compute { sources, results } => {
                self.compute(sources, results, lanes, path, context);
            }
            Operation::Load(load) => self.load(load, lanes, path, context)?,
            Operation::Store(store) => self.store(store, lanes, path, context)?,
            Operation::Atomic(atomic) => self.atomic(atomic, lanes, path, context)?,
            &Operation::Fence(scope) => context.fence(self.number, self.widen(lanes), scope),
            Operation::AsyncCopy(copy) => self.async_copy(copy, lanes, path, context)?,
            Operation::Mbarrier(mbarrier) => self.mbarrier(mbarrier, lanes, path, context)?,
            Operation::Compound(compound) if !compound.is_warp_wide || lanes == u32::MAX => {
                self.compound(compound, lanes, path, context)?;
            }
            Operation::ArriveAtClusterBarrier => self.arrive_at_cluster_barrier(lanes, context),
            Operation::WaitForEarlierKernels => {
                self.is_early = false;
                context.grid.waits_before_later_kernels |= !self.has_started_later_kernels;
            }
            Operation::StartLaterKernels => self.has_started_later_kernels = true,
            Operation::NotModelled(what) => {
                return Err((lanes.trailing_zeros() as usize, Cause::NotModelled(what.clone())));
            }
            Operation::Nothing => {}
            operation => {
                // The lanes whose guard is false skip the instruction, on a path of their own.
                if lanes != path.lanes {
                    let mut skipping = path.split(path.lanes & !lanes);
                    skipping.pc += 1;
                    self.paths.push(skipping);
                }
                return self.control(operation, path, context);
            }
        }
        path.pc += 1;
        Ok(())
    }

    #[inline]
    fn compute(
        &mut self,
        sources: &[Source],
        results: &[(Register, LaneFn)],
        lanes: u32,
        path: &Path,
        context: &Context,
    ) {
        if !self.marks.is_empty() {
            self.mark_results(sources, results, lanes, path, context);
        }
        // A register is read in place, unless the instruction also writes it.
        let mut in_place = [None; 4];
        for (index, &source) in sources.iter().enumerate() {
            match source {
                Source::Register(register) if results.iter().all(|result| result.0 != register) => {
                    in_place[index] = Some(register);
                }
                Source::Constant(value) => self.inputs[index].fill(value),
                _ => self.inputs[index] = self.read(source, path, context),
            }
        }
        for &(target, ref compute) in results {
            let (before, rest) = self.registers[path.frame.first_register..].split_at_mut(target);
            let (result, after) = rest.split_first_mut().expect("the frame has the register");
            let input = |index: usize| match in_place[index] {
                Some(register) if register < target => &before[register],
                Some(register) => &after[register - target - 1],
                None => &self.inputs[index],
            };
            compute([input(0), input(1), input(2), input(3)], lanes, result);
        }
    }

    /// Executes an instruction that can jump, wait or end threads, for all of the path's lanes.
    fn control(
        &mut self,
        operation: &Operation,
        path: &mut Path,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let first = path.first_lane();
        let undefined = |what| (first, Cause::Undefined(what));
        match operation {
            Operation::Branch { index, targets } => {
                let index = match *index {
                    Source::Constant(index) => index,
                    _ => self.split_by_value(
                        &self.read(*index, path, context),
                        path,
                        u32::MAX.into(),
                    ),
                };
                let target = targets.get(index as usize);
                path.pc = *target.ok_or_else(|| {
                    undefined("branches with an index outside its table of targets")
                })?;
            }
            Operation::Call(call) => {
                let function = self.read(call.function, path, context);
                let function = self.split_by_value(&function, path, u64::MAX);
                self.call(call, function, path, context)?;
            }
            Operation::Return if !path.callers.is_empty() => self.return_to_caller(path, context),
            Operation::Return | Operation::Exit => {
                self.alive &= !path.lanes;
                context.block_mut().alive -= path.lanes.count_ones();
                path.lanes = 0;
                if context.block().alive == 0 {
                    context.check_visitors();
                }
            }
            Operation::Trap => return Err((first, Cause::Trap)),
            Operation::Sleep(time) => {
                let time = self.read(*time, path, context)[first] as u32;
                path.state = State::ReadyAt(*context.now + u64::from(time.min(MAX_SLEEP)));
                path.pc += 1;
            }
            Operation::Compound(_) if self.alive == u32::MAX => path.state = State::Converging,
            Operation::Compound(_) => {
                return Err(undefined("runs a warp-wide instruction without its whole warp"));
            }
            Operation::Collective(collective) => {
                self.arrive_at_collective(collective, path, context)?
            }
            Operation::Barrier(barrier) => self.arrive_at_barrier(barrier, path, context)?,
            Operation::WaitAtClusterBarrier => self.wait_at_cluster_barrier(path, context),
            _ => unreachable!("`step` executes the others"),
        }
        Ok(())
    }

    /// Returns the first lane's value, masked with `mask`. Lanes with a different value move to a
    /// new path, which executes the same instruction later.
    fn split_by_value(&mut self, values: &Lanes, path: &mut Path, mask: u64) -> u64 {
        let first = values[path.first_lane()] & mask;
        let others = select(path.lanes, values, |value| value & mask != first);
        if others != 0 {
            self.paths.push(path.split(others));
        }
        first
    }
}
