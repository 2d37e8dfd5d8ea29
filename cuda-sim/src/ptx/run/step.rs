//! Executing one instruction.

use super::Context;
use super::block::Common;
use super::spaces::{Spaces, load, store};
use super::warp::{Path, State, Stop, Warp, select};
use crate::ptx::program::{Address, Lanes, Operation, each, window};
use crate::ptx::{Access, Cause};

/// The longest that `nanosleep` sleeps.
const LONGEST_SLEEP: u32 = 1_000_000;

impl Warp {
    #[inline]
    pub(super) fn step(
        &mut self,
        path: &mut Path,
        block: &mut Common,
        context: &mut Context,
    ) -> Result<(), Stop> {
        let instruction = &context.launch.program.code[path.at];
        let lanes = match instruction.guard {
            Some(guard) => {
                select(path.lanes, &self.read(guard, path, block, context), |p| p & 1 == 1)
            }
            None => path.lanes,
        };
        if lanes == 0 {
            path.at += 1;
            return Ok(());
        }

        match &instruction.operation {
            Operation::Compute { sources, results } => {
                for (index, &source) in sources.iter().enumerate() {
                    self.inputs[index] = self.read(source, path, block, context);
                }
                for (row, compute) in results {
                    compute(&self.inputs, lanes, &mut self.registers[path.frame.first_row + row]);
                }
            }
            Operation::Load { address, element, access, results } => {
                let (addresses, size) =
                    (self.addresses(address, path, block, context), element.size());
                let mut spaces = Spaces::new(&mut self.local, path, block, context);
                for lane in each(lanes) {
                    let bytes =
                        spaces.reach(lane, addresses[lane], size * results.len(), *access)?;
                    for (index, row) in results.iter().enumerate() {
                        let value = element.extend(load(&bytes[index * size..][..size]));
                        self.registers[path.frame.first_row + row][lane] = value as u64;
                    }
                }
            }
            Operation::Store { address, element, access, values } => {
                let (addresses, size) =
                    (self.addresses(address, path, block, context), element.size());
                for (index, &value) in values.iter().enumerate() {
                    self.inputs[index] = self.read(value, path, block, context);
                }
                let mut spaces = Spaces::new(&mut self.local, path, block, context);
                for lane in each(lanes) {
                    let bytes =
                        spaces.reach(lane, addresses[lane], size * values.len(), *access)?;
                    for index in 0..values.len() {
                        store(&mut bytes[index * size..][..size], self.inputs[index][lane]);
                    }
                }
            }
            Operation::Atomic { address, element, operands, update, old } => {
                let addresses = self.addresses(address, path, block, context);
                let [b, c] = operands.map(|operand| self.read(operand, path, block, context));
                let mut spaces = Spaces::new(&mut self.local, path, block, context);
                for lane in each(lanes) {
                    let bytes =
                        spaces.reach(lane, addresses[lane], element.size(), Access::AtomicWrite)?;
                    let value = load(bytes);
                    store(bytes, update(value, b[lane], c[lane]));
                    self.registers[path.frame.first_row + old][lane] = value;
                }
            }
            Operation::Nothing => {}
            operation => {
                if lanes != path.lanes {
                    let mut passing = path.split(path.lanes & !lanes);
                    passing.at += 1;
                    self.paths.push(passing);
                }
                return self.control(operation, path, block, context);
            }
        }
        path.at += 1;
        Ok(())
    }

    /// Executes, for all of the path's lanes, an instruction after which it may not simply go on.
    fn control(
        &mut self,
        operation: &Operation,
        path: &mut Path,
        block: &mut Common,
        context: &mut Context,
    ) -> Result<(), Stop> {
        let first = path.lanes.trailing_zeros() as usize;
        match operation {
            Operation::Branch { index, targets } => {
                let index =
                    self.agree(&self.read(*index, path, block, context), path, u32::MAX.into());
                let beyond = (first, Cause::Undefined("branches beyond its table"));
                path.at = *targets.get(index as usize).ok_or(beyond)?;
            }
            Operation::Call(call) => {
                let function = self.read(call.function, path, block, context);
                let function = self.agree(&function, path, u64::MAX);
                self.call(call, function, path, block, context)?;
            }
            Operation::Return if !path.callers.is_empty() => self.leave(path, context),
            Operation::Return | Operation::Exit => self.alive &= !std::mem::take(&mut path.lanes),
            Operation::Trap => return Err((first, Cause::Trap)),
            Operation::Sleep(time) => {
                let time = self.read(*time, path, block, context)[first] as u32;
                path.state = State::ReadyAt(*context.now + u64::from(time.min(LONGEST_SLEEP)));
                path.at += 1;
            }
            Operation::Collective(collective) => {
                self.come_to_meeting(collective, path, block, context)?
            }
            Operation::Barrier(barrier) => self.come_to_barrier(barrier, path, block, context)?,
            _ => unreachable!("`step` executes the others"),
        }
        Ok(())
    }

    /// The first lane's value. Lanes with another leave the path, to execute the instruction later.
    fn agree(&mut self, values: &Lanes, path: &mut Path, mask: u64) -> u64 {
        let first = values[path.lanes.trailing_zeros() as usize] & mask;
        let others = select(path.lanes, values, |value| value & mask != first);
        if others != 0 {
            self.paths.push(path.split(others));
        }
        first
    }

    #[inline]
    fn addresses(
        &self,
        address: &Address,
        path: &Path,
        block: &Common,
        context: &Context,
    ) -> Lanes {
        let (window, mask) =
            if address.is_shared { (window::SHARED, 0xFFFF_FFFF) } else { (0, u64::MAX) };
        let mut addresses = self.read(address.base, path, block, context);
        addresses.iter_mut().for_each(|at| *at = window | at.wrapping_add(address.offset) & mask);
        addresses
    }
}
