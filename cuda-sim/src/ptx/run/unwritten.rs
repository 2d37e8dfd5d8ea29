//! Passes [marks](super::marks) from value to value, and reports a kernel whose effect on global
//! memory depends on a marked value.
//!
//! A mark is lost in local memory, and does not follow the choice between two branches. That can
//! hide a mistake, but never makes one appear.

use super::context::Context;
use super::marks::{Mark, Marks, Origin, first_origin, second_run};
use super::spaces::Spaces;
use super::warp::{Path, Warp};
use crate::ptx::error::HazardKind;
use crate::ptx::program::{
    Instruction, LaneFn, Lanes, Operation, Register, Source, each_lane, window,
};

impl Warp {
    #[inline]
    pub(super) fn marks_of(&self, source: Source, path: &Path) -> Option<&Marks> {
        let (Source::Register(register) | Source::Not(register)) = source else { return None };
        self.marks.get(path.frame.first_register + register)
    }

    /// Marks the results of a computation that is about to run.
    #[cold]
    pub(super) fn mark_results(
        &mut self,
        sources: &[Source],
        results: &[(Register, LaneFn)],
        lanes: u32,
        path: &Path,
        context: &Context,
    ) {
        let first_register = path.frame.first_register;
        if sources.iter().all(|&source| self.marks_of(source, path).is_none()) {
            for (register, _) in results {
                self.marks.unmark(first_register + register, lanes);
            }
            return;
        }
        let mut inputs = [[Lanes::default(); 4]; 2];
        let mut marks = Vec::new();
        for (index, &source) in sources.iter().enumerate() {
            inputs[0][index] = self.read(source, path, context);
            inputs[1][index] = second_run(&inputs[0][index], self.marks_of(source, path));
            marks.extend(self.marks_of(source, path).copied());
        }
        for (register, compute) in results {
            let [first, second] = inputs.each_ref().map(|inputs| {
                let mut result = Lanes::default();
                compute(inputs.each_ref(), lanes, &mut result);
                result
            });
            self.marks.set(first_register + register, lanes, |lane| Mark {
                difference: first[lane] ^ second[lane],
                origin: first_origin(marks.iter().map(|marks| &marks[lane])).unwrap_or_default(),
            });
        }
    }

    /// Makes a report if a marked `guard` decides whether a thread writes global memory, in the
    /// instruction that `path` is at or in the straight code that it may branch over.
    #[cold]
    pub(super) fn check_guard(&self, guard: Source, path: &Path, context: &mut Context) {
        let Some(marks) = self.marks_of(guard, path) else { return };
        let Some(lane) = each_lane(path.lanes).find(|&lane| marks[lane].difference & 1 == 1) else {
            return;
        };
        let code = &context.launch.program.code;
        let skipped = match &code[path.pc].operation {
            Operation::Branch { targets, .. } => code.get(path.pc + 1..targets[0]).unwrap_or(&[]),
            _ => &[],
        };
        let is_straight = |next: &&Instruction| !matches!(next.operation, Operation::Branch { .. });
        let writes_global = |next: &Instruction| match &next.operation {
            Operation::Store(store) => store.is_global,
            Operation::Atomic(atomic) => !atomic.address.is_shared,
            _ => false,
        };
        // An instruction with a guard of its own may do nothing either way.
        let unguarded = skipped.iter().take_while(is_straight).filter(|next| next.guard.is_none());
        if unguarded.chain([&code[path.pc]]).any(writes_global) {
            let thread = context.thread(self.number, lane);
            context.report_unwritten(marks[lane].origin, "whether to write", thread, path.pc);
        }
    }
}

impl Context<'_> {
    fn report_unwritten(&mut self, origin: Origin, what: &str, thread: u64, pc: usize) {
        self.report(HazardKind::UnwrittenRead, |context| {
            format!(
                "uses shared memory that was never written: {}, reads {}, and that decides {what} \
                 to global memory in {}",
                context.launch.describe(origin.thread, origin.pc as usize),
                context.describe_shared(origin.offset as usize),
                context.launch.describe(thread, pc),
            )
        });
    }
}

impl Spaces<'_, '_> {
    /// Returns the mark of up to 8 bytes that `lane` has read.
    pub(super) fn mark_at(&self, lane: usize, address: u64, size: usize) -> Mark {
        if window::split(address).0 != window::SHARED {
            return Mark::default();
        }
        let (rank, offset) = window::split_shared(address);
        let thread = self.context.thread(self.warp, lane);
        let read = Origin { thread, pc: self.pc as u32, offset: offset as u32 };
        let block = self.context.cluster.blocks.get(rank);
        block.map(|block| block.marks.get(offset..offset + size, read)).unwrap_or_default()
    }

    /// Notes that the `size` bytes which `lane` has written have this `mark`. `size` is at most 8.
    pub(super) fn write_mark(&mut self, lane: usize, address: u64, size: usize, mark: Mark) {
        if mark.difference << (64 - 8 * size) == 0 {
            return;
        }
        match window::split(address).0 {
            window::SHARED => {
                let (rank, offset) = window::split_shared(address);
                self.context.cluster.blocks[rank].marks.set(offset..offset + size, mark);
            }
            window::LOCAL => {}
            _ => self.report_write(lane, mark.origin, "what to write"),
        }
    }

    /// Makes a report if one of `lanes` has written to global memory at an address with a mark.
    pub(super) fn check_addresses(&mut self, lanes: u32, addresses: &Lanes, marks: &Marks) {
        let is_global = |&lane: &usize| addresses[lane] < window::SHARED;
        for lane in each_lane(lanes).filter(is_global).filter(|&lane| marks[lane].difference != 0) {
            self.report_write(lane, marks[lane].origin, "where to write");
        }
    }

    fn report_write(&mut self, lane: usize, origin: Origin, what: &str) {
        let thread = self.context.thread(self.warp, lane);
        self.context.report_unwritten(origin, what, thread, self.pc);
    }
}
