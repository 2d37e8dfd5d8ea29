//! Executes one instruction for the lanes of one path.

use super::context::{BlockState, Context};
use super::spaces::{Spaces, load, store};
use super::warp::{LaneFault, Path, State, Warp, select};
use crate::ptx::access::Access;
use crate::ptx::compound::Execution;
use crate::ptx::error::Cause;
use crate::ptx::program::{Address, Compound, Lanes, Operation, each_lane, window};

/// The longest time that `nanosleep` sleeps, in nanoseconds.
const MAX_SLEEP: u32 = 1_000_000;

impl Warp {
    /// Executes the instruction that `path` is at, and moves the path on.
    #[inline]
    pub(super) fn step(
        &mut self,
        path: &mut Path,
        block: &mut BlockState,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let instruction = &context.launch.program.code[path.pc];
        let lanes = match instruction.guard {
            Some(guard) => {
                select(path.lanes, &self.read(guard, path, block, context), |predicate| {
                    predicate & 1 == 1
                })
            }
            None => path.lanes,
        };
        if lanes == 0 {
            path.pc += 1;
            return Ok(());
        }

        match &instruction.operation {
            Operation::Compute { sources, results } => {
                for (index, &source) in sources.iter().enumerate() {
                    self.inputs[index] = self.read(source, path, block, context);
                }
                for (register, compute) in results {
                    compute(
                        &self.inputs,
                        lanes,
                        &mut self.registers[path.frame.first_register + register],
                    );
                }
            }
            Operation::Load { address, element, access, results } => {
                let addresses = self.addresses(address, path, block, context);
                let size = element.size();
                let mut spaces = Spaces::new(&mut self.local, path, block, context);
                for lane in each_lane(lanes) {
                    let bytes =
                        spaces.bytes(lane, addresses[lane], size * results.len(), *access)?;
                    for (index, register) in results.iter().enumerate() {
                        let value = element.extend(load(&bytes[index * size..][..size]));
                        self.registers[path.frame.first_register + register][lane] = value as u64;
                    }
                }
            }
            Operation::Store { address, element, access, values } => {
                let addresses = self.addresses(address, path, block, context);
                let size = element.size();
                for (index, &value) in values.iter().enumerate() {
                    self.inputs[index] = self.read(value, path, block, context);
                }
                let mut spaces = Spaces::new(&mut self.local, path, block, context);
                for lane in each_lane(lanes) {
                    let bytes =
                        spaces.bytes(lane, addresses[lane], size * values.len(), *access)?;
                    for index in 0..values.len() {
                        store(&mut bytes[index * size..][..size], self.inputs[index][lane]);
                    }
                }
            }
            Operation::Atomic { address, element, operands, update, old } => {
                let addresses = self.addresses(address, path, block, context);
                let [b, c] = operands.map(|operand| self.read(operand, path, block, context));
                let mut spaces = Spaces::new(&mut self.local, path, block, context);
                for lane in each_lane(lanes) {
                    let bytes =
                        spaces.bytes(lane, addresses[lane], element.size(), Access::AtomicWrite)?;
                    let value = load(bytes);
                    store(bytes, update(value, b[lane], c[lane]));
                    self.registers[path.frame.first_register + old][lane] = value;
                }
            }
            Operation::Compound(compound) => {
                self.compound(compound, lanes, path, block, context)?
            }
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
                return self.control(operation, path, block, context);
            }
        }
        path.pc += 1;
        Ok(())
    }

    fn compound(
        &mut self,
        compound: &Compound,
        lanes: u32,
        path: &Path,
        block: &mut BlockState,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        if compound.is_warp_wide && lanes != u32::MAX {
            let cause = Cause::Undefined("runs a warp-wide instruction without its whole warp");
            return Err((lanes.trailing_zeros() as usize, cause));
        }
        let resolve = |address| self.addresses(address, path, block, context);
        let addresses = &compound.address.as_ref().map(resolve).unwrap_or_default();
        let read = |&source| self.read(source, path, block, context);
        let sources = &Vec::from_iter(compound.sources.iter().map(read));
        let results = &mut vec![Lanes::default(); compound.results.len()];
        let memory = &mut Spaces::new(&mut self.local, path, block, context);
        (compound.execute)(Execution { lanes, addresses, sources, results, memory })?;
        for (&register, values) in compound.results.iter().zip(results) {
            let register = self.register_mut(path, register);
            each_lane(lanes).for_each(|lane| register[lane] = values[lane]);
        }
        Ok(())
    }

    /// Executes an instruction that can jump, wait or end threads, for all of the path's lanes.
    fn control(
        &mut self,
        operation: &Operation,
        path: &mut Path,
        block: &mut BlockState,
        context: &mut Context,
    ) -> Result<(), LaneFault> {
        let first = path.lanes.trailing_zeros() as usize;
        match operation {
            Operation::Branch { index, targets } => {
                let index = self.split_by_value(
                    &self.read(*index, path, block, context),
                    path,
                    u32::MAX.into(),
                );
                let out_of_range = (
                    first,
                    Cause::Undefined("branches with an index outside its table of targets"),
                );
                path.pc = *targets.get(index as usize).ok_or(out_of_range)?;
            }
            Operation::Call(call) => {
                let function = self.read(call.function, path, block, context);
                let function = self.split_by_value(&function, path, u64::MAX);
                self.call(call, function, path, block, context)?;
            }
            Operation::Return if !path.callers.is_empty() => self.return_to_caller(path, context),
            Operation::Return | Operation::Exit => {
                self.alive &= !path.lanes;
                path.lanes = 0;
            }
            Operation::Trap => return Err((first, Cause::Trap)),
            Operation::Sleep(time) => {
                let time = self.read(*time, path, block, context)[first] as u32;
                path.state = State::ReadyAt(*context.now + u64::from(time.min(MAX_SLEEP)));
                path.pc += 1;
            }
            Operation::Collective(collective) => {
                self.arrive_at_collective(collective, path, block, context)?
            }
            Operation::Barrier(barrier) => self.arrive_at_barrier(barrier, path, block, context)?,
            _ => unreachable!("`step` executes the others"),
        }
        Ok(())
    }

    /// Returns the first lane's value, masked with `mask`. Lanes with a different value move to a
    /// new path, which executes the same instruction later.
    fn split_by_value(&mut self, values: &Lanes, path: &mut Path, mask: u64) -> u64 {
        let first = values[path.lanes.trailing_zeros() as usize] & mask;
        let others = select(path.lanes, values, |value| value & mask != first);
        if others != 0 {
            self.paths.push(path.split(others));
        }
        first
    }

    /// Computes each lane's generic address for a memory operand.
    #[inline]
    fn addresses(
        &self,
        address: &Address,
        path: &Path,
        block: &BlockState,
        context: &Context,
    ) -> Lanes {
        let (window, mask) =
            if address.is_shared { (window::SHARED, 0xFFFF_FFFF) } else { (0, u64::MAX) };
        let mut addresses = self.read(address.base, path, block, context);
        for base in &mut addresses {
            *base = window | base.wrapping_add(address.offset) & mask;
        }
        addresses
    }
}
