//! Works out which of a kernel's arguments each of its addresses derives from.
//!
//! The analysis ignores the order of the instructions: a register's origin covers every value that
//! it is ever given. Whatever is in doubt counts as unknown, and is not checked.

use crate::ptx::memory_operation::{AsyncCopy, Load};
use crate::ptx::operation::PointerFlow;
use crate::ptx::program::{Address, Instruction, Operation, Register, Slot, Source, window};

/// A set of a kernel's pointer arguments, with a bit for each.
pub(super) type ArgumentSet = u64;

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    /// No instruction has been found to write the register yet.
    Unset,
    /// The value does not derive from a pointer argument. It may be an index or another pointer.
    Unrelated,
    /// The value is this address in the kernel's parameters.
    Parameters(u64),
    /// The value is one of these arguments plus an unrelated offset.
    Arguments(ArgumentSet),
    Unknown,
}

use Origin::{Arguments, Parameters, Unknown, Unrelated, Unset};

impl Origin {
    /// The origin of a value that may be either of two.
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Unset, only) | (only, Unset) => only,
            (Arguments(a), Arguments(b)) => Arguments(a | b),
            (a, b) if a == b => a,
            _ => Unknown,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Arguments(set), Unrelated) | (Unrelated, Arguments(set)) => Arguments(set),
            _ => self.mixed_with(other),
        }
    }

    /// The origin of any other function of two values.
    fn mixed_with(self, other: Self) -> Self {
        match (self, other) {
            (Unset, _) | (_, Unset) => Unset,
            (Unrelated, Unrelated) => Unrelated,
            _ => Unknown,
        }
    }
}

/// The origin of each register of a kernel.
struct Origins {
    registers: Vec<Origin>,
    has_changed: bool,
}

/// Returns the arguments from which each instruction's address derives. The set is empty if that is
/// not known, or if the instruction has no address. `arguments_at` gives the set for the pointer at
/// an offset in the parameters.
pub(super) fn of_addresses(
    code: &[Instruction],
    registers: usize,
    arguments_at: impl Fn(usize) -> ArgumentSet,
) -> Vec<ArgumentSet> {
    let mut origins = Origins { registers: vec![Unset; registers], has_changed: true };
    while std::mem::take(&mut origins.has_changed) {
        for instruction in code {
            origins.follow(instruction, &arguments_at);
        }
    }
    let origin = |it: &Instruction| address_of(&it.operation).map(|at| origins.of(at.base));
    code.iter().map(|it| if let Some(Arguments(set)) = origin(it) { set } else { 0 }).collect()
}

fn address_of(operation: &Operation) -> Option<&Address> {
    match operation {
        Operation::Load(load) => Some(&load.address),
        Operation::Store(store) => Some(&store.address),
        Operation::Atomic(atomic) => Some(&atomic.address),
        Operation::AsyncCopy(AsyncCopy::Start(copy)) => Some(&copy.from),
        Operation::AsyncCopy(AsyncCopy::StartBulk { from, .. }) => Some(from),
        Operation::Compound(compound) => compound.address.as_ref(),
        _ => None,
    }
}

impl Origins {
    fn of(&self, source: Source) -> Origin {
        match source {
            Source::Register(register) | Source::Not(register) => self.registers[register],
            Source::Constant(value) if window::split(value).0 == window::PARAMETERS => {
                Parameters(window::split(value).1)
            }
            _ => Unrelated,
        }
    }

    fn assign(&mut self, registers: impl IntoIterator<Item = Register>, origin: Origin) {
        for register in registers {
            let merged = self.registers[register].either(origin);
            self.has_changed |= std::mem::replace(&mut self.registers[register], merged) != merged;
        }
    }

    /// Passes the origins of an instruction's sources on to its results.
    fn follow(&mut self, instruction: &Instruction, arguments_at: impl Fn(usize) -> ArgumentSet) {
        match &instruction.operation {
            Operation::Compute { sources, results } => {
                let flow = if results.len() == 1 { instruction.flow } else { PointerFlow::Other };
                self.assign(results.iter().map(|result| result.0), self.computed(flow, sources));
            }
            Operation::Load(load) => self.follow_load(load, arguments_at),
            Operation::Atomic(atomic) => self.assign(atomic.results.iter().copied(), Unrelated),
            Operation::Compound(it) => self.assign(it.results.iter().copied(), Unrelated),
            Operation::Collective(it) => self.assign(it.results.iter().map(|it| it.0), Unrelated),
            Operation::Barrier(barrier) => self.assign([barrier.result], Unrelated),
            Operation::Mbarrier(barrier) => self.assign([barrier.result], Unrelated),
            Operation::Call(call) => {
                for slot in &call.results {
                    if let &Slot::Value(Source::Register(register)) = slot {
                        self.assign([register], Unrelated);
                    }
                }
            }
            _ => {}
        }
    }

    fn computed(&self, flow: PointerFlow, sources: &[Source]) -> Origin {
        match (flow, sources) {
            (PointerFlow::Copy, &[a]) => self.of(a),
            (PointerFlow::Select, &[a, b, _]) => self.of(a).either(self.of(b)),
            (PointerFlow::Add, &[a, b, ..]) => self.of(a).plus(self.of(b)),
            (PointerFlow::MultiplyAdd, &[a, b, c, ..]) => {
                self.of(a).mixed_with(self.of(b)).plus(self.of(c))
            }
            _ => sources.iter().map(|&it| self.of(it)).fold(Unrelated, Origin::mixed_with),
        }
    }

    fn follow_load(&mut self, load: &Load, arguments_at: impl Fn(usize) -> ArgumentSet) {
        const POINTER_SIZE: usize = size_of::<u64>();
        for (index, &register) in load.results.iter().enumerate() {
            let origin = match self.of(load.address.base) {
                Unset => Unset,
                Parameters(base) if load.element.size() == POINTER_SIZE => {
                    let first = base.wrapping_add(load.address.offset) as usize;
                    match arguments_at(first.saturating_add(index * POINTER_SIZE)) {
                        0 => Unrelated,
                        set => Arguments(set),
                    }
                }
                _ => Unrelated,
            };
            self.assign([register], origin);
        }
    }
}
